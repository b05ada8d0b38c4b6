//! A scheduled program needs no graph: read a cut, then publish or acknowledge.

use tenter::{
    Admission, Lineage, Pick, Store,
    graph::{Cell, Frame},
};

use crate::{Outcome, integers};

fn job(store: &Store, owner: &Admission) -> Outcome<&'static str> {
    let cut = store.cut(owner, &["prices/raw"], None)?;
    let prices = Frame::collect(store.rows(owner, &cut.roots()?[0].revision)?)?;
    let dear: Vec<_> =
        i64::read(&prices, "price")?.into_iter().filter(|&price| price > 100).collect();
    let alerts = integers("price", &dear)?;

    let previous =
        store.load(owner, "alerts", Pick::Latest)?.map(|loaded| loaded.rows.into_batch());
    if previous.transpose()?.as_ref() == Some(&alerts) {
        store.ack(owner, "alerts", cut.lineage()?)?;
        return Ok("acknowledged");
    }
    store.publish(owner, "alerts", alerts, cut.lineage()?)?;
    Ok("published")
}

pub(crate) fn run() -> Outcome {
    let project = tempfile::tempdir()?;
    let store = tenter::init(project.path())?;
    let owner = store.owner()?;
    for prices in [[90, 120], [95, 120], [105, 120]] {
        store.publish(&owner, "prices/raw", integers("price", &prices)?, Lineage::new())?;
        println!("{}", job(&store, &owner)?);
    }
    Ok(())
}
