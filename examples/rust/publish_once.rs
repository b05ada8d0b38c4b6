//! Publish one Frame from a graph.

use std::time::Duration;

use tenter::{
    Pick, Store,
    graph::{self, Frame, Graph},
};

use crate::{Outcome, integers};

pub(crate) fn run() -> Outcome {
    let store = Store::memory()?;
    let owner = store.owner()?;

    let mut host = Graph::new();
    host.register(store.config(&owner)?)?;
    let prices = host.constant(Frame::from(integers("price", &[10, 20])?), Duration::ZERO)?;
    host.publish_data("prices/raw", prices)?;
    host.run(&graph::simulation())?;

    let head = store.revision(&owner, "prices/raw", Pick::Latest)?;
    println!("{} is at revision {}", head.data_id, head.revision);
    Ok(())
}
