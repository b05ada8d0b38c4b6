//! Join two datasets through typed views, with lineage that is found and lineage that is stated.

use tenter::{
    FileInput, Lineage, Pick, ReadOptions, Store,
    graph::{self, DEFAULT_PATH, DependencySelection, Frame, Graph, Join, Row},
};

use crate::Outcome;

graph::row! {
    struct Enriched {
        price: f64,
        sector: String,
    }
}

pub(crate) fn run() -> Outcome {
    let store = Store::memory()?;
    let owner = store.owner()?;
    for (id, text) in
        [("instruments", "symbol,sector\nAAA,energy"), ("prices/raw", "symbol,price\nAAA,10.0")]
    {
        let file = FileInput::from_reader(id, text.as_bytes())?;
        store.publish_file(&owner, id, file, &ReadOptions::default(), Lineage::new())?;
    }

    let mut host = Graph::new();
    host.register(store.config(&owner)?)?;
    let (prices, instruments) =
        (host.subscribe_data("prices/raw")?, host.subscribe_data("instruments")?);
    let joined = graph::join(&mut host, prices, instruments, Join::on(["symbol"]))?;
    let typed = host.convert::<Enriched>(joined)?;
    let enriched = host.node("priced", [typed.into()], move |tick| {
        let view = tick.value(typed)?;
        Ok(view.rows.iter().all(|row| row.price > 0.0).then(|| view.frame.clone()))
    })?;
    host.publish_data("automatic", enriched)?;

    // Readers of this one are not held back by a change of instruments.
    let only_prices = DependencySelection::explicit([host.dependency_handle(prices)?])?;
    host.service(DEFAULT_PATH).publish_data("explicit", enriched, only_prices)?;
    host.run(&graph::simulation())?;

    for name in ["automatic", "explicit"] {
        let head = store.revision(&owner, name, Pick::Latest)?;
        let rows = Enriched::read(&Frame::collect(store.rows(&owner, &head)?)?)?;
        let inputs: Vec<_> = head.dependencies.iter().map(|input| input.data_id.as_str()).collect();
        println!("{name}: {}, from {}", rows[0].sector, inputs.join(", "));
    }
    Ok(())
}
