//! Trade a signal over imported history. A price is never paired with a signal from its future.

use tenter::{
    Lineage, Store,
    graph::{self, Cell, Graph},
};

use crate::{Outcome, integers};

#[derive(Default)]
struct Book {
    position: i64,
    cash: i64,
}

pub(crate) fn run() -> Outcome {
    let store = Store::memory()?;
    let owner = store.owner()?;
    for (day, price, position) in [(5, 100, 1), (6, 103, 1), (7, 101, -1), (8, 97, 0)] {
        let at = |hour| {
            format!("2020-01-0{day}T{hour}:00Z").parse().map(|time| Lineage::new().backdate(time))
        };
        let close = store.publish(&owner, "price", integers("price", &[price])?, at(16)?)?.revision;
        store.publish(
            &owner,
            "signal",
            integers("position", &[position])?,
            at(18)?.inputs([close.as_input()]),
        )?;
    }

    let mut host = Graph::new();
    host.register(store.config(&owner)?)?;
    let (prices, signal) = (host.subscribe_data("price")?, host.subscribe_data("signal")?);
    let profit = host.node_with_state(
        "trade",
        [prices.into(), signal.into()],
        move |book: &mut Book, tick| {
            let price = i64::read(tick.value(prices)?, "price")?[0];
            let wanted = i64::read(tick.value(signal)?, "position")?[0];
            book.cash -= (wanted - book.position) * price;
            book.position = wanted;
            Ok(Some(book.cash + book.position * price))
        },
    )?;
    host.sink("print", [profit.into()], move |tick| {
        println!("{} {}", tick.time(), tick.value(profit)?);
        Ok(())
    })?;
    Ok(host.run(&graph::simulation().start("2020-01-01".parse()?).end("2020-02-01".parse()?))?)
}
