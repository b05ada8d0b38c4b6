//! One component follows the present, and then replays the same history.

use std::sync::mpsc;

use tenter::{
    Lineage, Store,
    graph::{self, Cell, Graph, Port},
};

use crate::{Outcome, integers};

fn component(graph: &mut Graph) -> tenter::Result<Port<i64>> {
    let prices = graph.subscribe_data("prices/raw")?;
    graph.node("total", [prices.into()], move |tick| {
        Ok(Some(i64::read(tick.value(prices)?, "price")?.iter().sum()))
    })
}

pub(crate) fn run() -> Outcome {
    let store = Store::memory()?;
    let owner = store.owner()?;
    store.publish(&owner, "prices/raw", integers("price", &[10])?, Lineage::new())?;

    for (label, run) in [("live", graph::real_time()), ("replayed", graph::simulation())] {
        let mut host = Graph::new();
        host.register(store.config(&owner)?)?;
        let totals = component(&mut host)?;

        let ((record, recorded), store, owner) = (mpsc::channel(), store.clone(), owner.clone());
        host.sink("record", [totals.into()], move |tick| {
            let total = *tick.value(totals)?;
            let _ = record.send(total);
            // Stands in for another job: it publishes again each time that the component has ticked.
            match total {
                30.. => tick.stop(),
                _ if label == "live" => drop(store.publish(
                    &owner,
                    "prices/raw",
                    integers("price", &[total, 10])?,
                    Lineage::new(),
                )?),
                _ => {}
            }
            Ok(())
        })?;
        host.run(&run)?;
        println!("{label}: {:?}", Vec::from_iter(recorded));
    }
    Ok(())
}
