use std::time::Duration;

use tenter_core::{ErrorName, Result};
use tenter_flow::{DEFAULT_PATH, DependencySelection, Graph};

use crate::rig::{Rig, counter, diagnose, frame, simulation, sum, value};

fn sources(names: &[&str]) -> Rig {
    let rig = Rig::new();
    names.iter().for_each(|name| drop(rig.publish(1, name, 1, &[])));
    rig
}

#[test]
fn inputs_are_what_is_upstream_through_nested_graphs_and_untaken_branches() {
    let rig = sources(&["key", "taken", "untaken", "nested", "elsewhere"]);
    let mut graph = rig.graph();
    let [key, elsewhere] = ["key", "elsewhere"].map(|name| graph.subscribe_data(name).unwrap());
    let number =
        graph.node("number", [key.into()], move |tick| Ok(Some(value(tick.value(key)?)))).unwrap();
    let chosen = graph
        .switch(number, vec![1, 2], |graph, &case| {
            graph.subscribe_data(if case == 1 { "taken" } else { "untaken" })
        })
        .unwrap();
    let nested = graph
        .nested("inner", |graph| {
            graph.subscribe_data("nested").map(|port| sum(graph, &[port, chosen]))
        })
        .unwrap();
    graph.publish_data("wide", nested).unwrap();
    let shared = sum(&mut graph, &[key, elsewhere]);
    graph.publish_data("narrow", shared).unwrap();
    graph.run(&simulation()).unwrap();
    assert_eq!(rig.log("wide"), ["2<key:1 nested:1 taken:1 untaken:1"]);
    assert_eq!(rig.log("narrow"), ["2<elsewhere:1 key:1"]);
}

#[test]
fn a_value_that_does_not_tick_is_acknowledged_once_there_is_a_first() {
    let rig = Rig::new();
    (1..=4).for_each(|n| drop(rig.publish(n, "raw", n, &[])));
    let mut graph = rig.graph();
    let raw = graph.subscribe_data("raw").unwrap();
    let even = graph
        .node("even", [raw.into()], move |tick| {
            Ok(Some(value(tick.value(raw)?)).filter(|n| n % 2 == 0).map(frame))
        })
        .unwrap();
    graph.publish_data("even", even).unwrap();
    graph.run(&simulation()).unwrap();
    assert_eq!(rig.log("even"), ["2<raw:2", "2<raw:3", "4<raw:4"]);
}

#[test]
fn a_publisher_in_a_branch_publishes_only_while_it_is_taken() {
    let rig = Rig::new();
    (1..=3).for_each(|n| drop(rig.publish(n, "raw", n, &[])));
    let mut graph = rig.graph();
    let raw = graph.subscribe_data("raw").unwrap();
    let is_two = graph
        .node("key", [raw.into()], move |tick| Ok(Some(value(tick.value(raw)?) == 2)))
        .unwrap();
    graph
        .switch(is_two, vec![true, false], |graph, &is_two| {
            if is_two { graph.publish_data("two", raw).map(|()| raw) } else { Ok(raw) }
        })
        .unwrap();
    graph.run(&simulation()).unwrap();
    assert_eq!(rig.log("two"), ["2<raw:2", "2<raw:3"]);
}

#[test]
fn an_explicit_selection_replaces_the_automatic_one_and_waits_for_its_inputs() {
    let rig = sources(&["used"]);
    rig.publish(9, "named", 5, &[]);
    let mut graph = rig.graph();
    let [used, named] = ["used", "named"].map(|name| graph.subscribe_data(name).unwrap());
    let selection =
        DependencySelection::explicit([graph.dependency_handle(named).unwrap()]).unwrap();
    graph.service(DEFAULT_PATH).publish_data("out", used, selection).unwrap();
    graph.run(&simulation()).unwrap();
    assert_eq!(rig.log("out"), ["1<named:1"]);
}

#[test]
fn lineage_crosses_paths_within_a_store_and_stops_between_stores() {
    let (here, there) = (sources(&["a"]), sources(&["b"]));
    let mut graph = here.graph();
    graph.service("same").register(here.config()).unwrap();
    graph.service("other").register(there.config()).unwrap();
    let ports = [("same", "a"), ("other", "b")]
        .map(|(path, name)| graph.service(path).subscribe_data(name).unwrap());
    let total = sum(&mut graph, &ports);
    graph.publish_data("total", total).unwrap();
    graph.run(&simulation()).unwrap();
    assert_eq!(here.log("total"), ["2<a:1"]);
}

#[test]
fn what_could_not_run_is_refused_before_anything_is_written() {
    use ErrorName::*;
    type Wire = fn(&mut Graph) -> Result<()>;
    let cases: [(Wire, ErrorName, &str); 11] = [
        (
            |g| {
                g.subscribe_data("a")
                    .and_then(|a| g.publish_data("b", a).and_then(|()| g.publish_data("b", a)))
            },
            WiringInvalid,
            "two publishers",
        ),
        (
            |g| g.subscribe_data("a").and_then(|a| g.publish_data("a", a)),
            WiringInvalid,
            "its own subscription",
        ),
        (
            |g| {
                g.subscribe_data("b")
                    .and_then(|_| g.subscribe_data("a"))
                    .and_then(|a| g.publish_data("b", a))
            },
            SelfWait,
            "b from a",
        ),
        (|g| g.subscribe_data("").map(drop), InvalidDataId, "empty"),
        (
            |g| g.subscribe_data("a").and_then(|a| g.publish_data("b\n", a)),
            InvalidDataId,
            "control",
        ),
        (|g| g.register(Rig::new().config()), WiringInvalid, "registered twice"),
        (|g| g.service("unknown").subscribe_data("a").map(drop), ServiceUnconfigured, "unknown"),
        (|_| DependencySelection::explicit([]).map(drop), WiringInvalid, "at least one"),
        (
            |g| {
                g.subscribe_data("a")
                    .map(|a| sum(g, &[a]))
                    .and_then(|made| g.dependency_handle(made))
                    .map(drop)
            },
            WiringInvalid,
            "subscription itself",
        ),
        (
            |g| {
                Graph::new()
                    .subscribe_data("a")
                    .and_then(|foreign| g.dependency_handle(foreign))
                    .map(drop)
            },
            WiringInvalid,
            "another graph",
        ),
        (
            |g| {
                let diagnostics = g.diagnostics();
                let frames = g.node("metrics", [diagnostics.into()], |_| Ok(Some(frame(1))))?;
                g.publish_data("metrics", frames)
            },
            WiringInvalid,
            "loop",
        ),
    ];
    for (wire, name, words) in cases {
        let rig = sources(&["a"]);
        let mut graph = rig.graph();
        graph.register(rig.config()).unwrap();
        let bystander = counter(&mut graph, 1);
        graph.publish_data("bystander", bystander).unwrap();
        let error = wire(&mut graph).and_then(|()| graph.run(&simulation())).unwrap_err();
        assert!(error.name() == name && error.message().contains(words), "{error}");
        assert_eq!(rig.log("bystander"), [""; 0]);
    }
}

#[test]
fn a_run_may_subscribe_to_its_own_source_or_to_its_output_at_another_path() {
    let rig = sources(&["a"]);
    let mut graph = rig.graph();
    graph.service("reader").register(rig.config()).unwrap();
    let (a, constant) =
        (graph.subscribe_data("a").unwrap(), graph.constant(frame(7), Duration::ZERO).unwrap());
    graph.publish_data("b", a).and_then(|()| graph.publish_data("source", constant)).unwrap();
    graph
        .service("reader")
        .subscribe_data("b")
        .and_then(|_| graph.subscribe_data("source"))
        .unwrap();
    graph.run(&simulation()).unwrap();
    assert_eq!(
        (rig.log("b"), rig.log("source")),
        (vec!["1<a:1".to_owned()], vec!["7<".to_owned()])
    );
}

#[test]
fn a_value_made_before_an_input_existed_is_never_stamped_with_it_if_a_newer_follows() {
    let rig = sources(&["a"]);
    rig.publish(2, "a", 2, &[]);
    rig.publish(9, "late", 100, &[]);
    let mut graph = rig.graph();
    let [a, late] = ["a", "late"].map(|name| graph.subscribe_data(name).unwrap());
    let total = graph
        .node("total", [a.into(), late.optional()], move |tick| {
            Ok(Some(frame(value(tick.value(a)?) + tick.get(late).map_or(0, value))))
        })
        .unwrap();
    graph.publish_data("total", total).unwrap();
    let diagnostics = diagnose(&mut graph);
    graph.run(&simulation()).unwrap();
    assert_eq!(rig.log("total"), ["102<a:2 late:1"]);
    assert_eq!(diagnostics().metrics["publication.superseded"], "2");
}

#[test]
fn an_output_never_goes_back_in_real_time_and_is_reported_if_a_simulation_takes_it_back() {
    let rig = sources(&["a"]);
    let newer = rig.publish(15_000, "a", 2, &[]);
    rig.publish(15_000, "b", 2, &[&newer]);
    let copy = |run| {
        let mut graph = rig.graph();
        let (a, diagnostics) = (graph.subscribe_data("a").unwrap(), diagnose(&mut graph));
        graph.publish_data("b", a).unwrap();
        let stop = |tick: &mut tenter_flow::Tick<'_>| {
            tick.stop();
            Ok(())
        };
        graph.sink("one cycle", [], stop).unwrap();
        graph.run(&run).unwrap();
        (rig.log("b").len(), diagnostics().events.contains_key("publication.regressed"))
    };
    assert_eq!(copy(rig.real_time().align(Duration::from_millis(10))), (1, false));
    assert_eq!(copy(rig.real_time()), (2, false));
    assert_eq!(copy(simulation()), (3, true));
}
