//! Publish three versions from a graph, then look them up with no graph and no cut.

use std::time::Duration;

use tenter::{
    Pick, Store,
    graph::{self, Cell, Frame, Graph},
};

use crate::{Outcome, integers};

pub(crate) fn run() -> Outcome {
    let store = Store::memory()?;
    let owner = store.owner()?;

    let mut host = Graph::new();
    host.register(store.config(&owner)?)?;
    let minute = Duration::from_secs(60);
    let minutes = host.schedule(minute, minute, Some(3))?;
    let counts = host.node_with_state("count", [minutes.into()], |ticks: &mut i64, _| {
        *ticks += 1;
        Ok(Some(Frame::from(integers("count", &[*ticks])?)))
    })?;
    host.publish_data("counter", counts)?;
    host.run(&graph::simulation())?;

    let first = store.log(&owner, "counter", None)?[0].as_of;
    let before = first.minus(Duration::from_micros(1));
    for (label, pick) in
        [("latest", Pick::Latest), ("first", Pick::AsOf(first)), ("before", Pick::AsOf(before))]
    {
        match store.load(&owner, "counter", pick)? {
            Some(loaded) => {
                println!("{label}: {}", i64::read(&Frame::collect(loaded.rows)?, "count")?[0])
            }
            None => println!("{label}: None"),
        }
    }
    Ok(())
}
