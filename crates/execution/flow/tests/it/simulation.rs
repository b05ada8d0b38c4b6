use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tenter_core::{
    Revision,
    history::History,
    resolver::{Bounds, Forest, Resolver},
};

use crate::rig::{Rig, at, diagnose, id, simulation, watch};

#[test]
fn it_starts_from_the_known_cut_and_never_sees_the_end_or_beyond() {
    let rig = Rig::new();
    (1..=5).for_each(|n| drop(rig.publish(n * 10, "a", n, &[])));
    let between = |start, end| rig.replay(&["a"], &simulation().start(at(start)).end(at(end)));
    assert_eq!(between(25, 50), ["25 a=2", "30 a=3", "40 a=4"]);
    assert_eq!(between(30, 31), ["30 a=3"]);
    assert_eq!(between(1, 10), [""; 0]);
}

#[test]
fn entries_at_one_instant_are_applied_together() {
    let rig = Rig::new();
    for n in 1..=2 {
        let raw = rig.publish(n * 10, "raw", n, &[]);
        rig.publish(n * 10, "made", n, &[&raw]);
        rig.publish(n * 10, "apart", n, &[]);
    }
    assert_eq!(
        rig.replay(&["apart", "made", "raw"], &simulation()),
        ["10 apart=1 made=1 raw=1", "20 apart=2 made=2 raw=2"]
    );
}

#[test]
fn a_held_root_ticks_at_the_acknowledgement_that_frees_it() {
    let rig = Rig::new();
    let raw = rig.publish(10, "raw", 1, &[]);
    let clean = rig.publish(10, "clean", 1, &[&raw]);
    rig.publish(10, "report", 1, &[&clean]);
    let raw = rig.publish(20, "raw", 2, &[]);
    rig.commit(35, "clean", None, &[&raw]);
    let raw = rig.publish(40, "raw", 3, &[]);
    let clean = rig.publish(41, "clean", 3, &[&raw]);
    rig.commit(57, "report", None, &[&clean]);
    assert_eq!(
        rig.replay(&["raw", "report"], &simulation()),
        ["10 raw=1 report=1", "35 raw=2", "57 raw=3"]
    );
}

#[test]
fn forests_merge_and_split_as_dependencies_change() {
    let rig = Rig::new();
    rig.publish(10, "a", 1, &[]);
    let a = rig.publish(20, "a", 2, &[]);
    rig.publish(30, "b", 1, &[&a]);
    rig.publish(40, "a", 3, &[]);
    rig.publish(50, "b", 2, &[]);
    rig.publish(60, "a", 4, &[]);
    assert_eq!(
        rig.replay(&["a", "b"], &simulation()),
        ["10 a=1", "20 a=2", "30 b=1", "50 a=3 b=2", "60 a=4"]
    );
}

#[test]
fn a_damaged_forest_stops_by_itself_and_is_reported() {
    let rig = Rig::new();
    for n in 1..=3 {
        rig.publish(n * 10, "sound", n, &[]);
        rig.publish(n * 10, "damaged", n, &[]);
    }
    rig.env.objects.delete("damaged/revision/0000000000000000002").unwrap();
    let mut graph = rig.graph();
    let (ticks, diagnostics) =
        (watch(&mut graph, &["damaged", "sound"], |_| false), diagnose(&mut graph));
    graph.run(&simulation()).unwrap();
    assert_eq!(ticks.take(), ["10 damaged=1 sound=1", "20 sound=2", "30 sound=3"]);
    let event = &diagnostics().events["resolution.corrupt"];
    assert!(event.message.contains("damaged has a gap") && !event.fatal, "{event:?}");
}

#[test]
fn an_aligned_replay_takes_only_the_cuts_at_boundaries() {
    let rig = Rig::new();
    [1_000, 9_000, 20_000, 20_001].iter().for_each(|&time| drop(rig.publish(time, "a", time, &[])));
    let aligned = simulation().start(at(5_000)).align(Duration::from_millis(10));
    assert_eq!(rig.replay(&["a"], &aligned), ["10000 a=9000", "20000 a=20000", "30000 a=20001"]);
}

/// Lag, acknowledgements, changed and falling inputs, and equal times. Each value is its version.
fn generate(rng: &mut fastrand::Rng, names: &[&str]) -> (Rig, i64) {
    let (rig, mut time) = (Rig::new(), 1);
    let mut logs: Vec<Vec<Arc<Revision>>> = vec![Vec::new(); names.len()];
    let mut wiring: Vec<Vec<usize>> =
        (0..names.len()).map(|n| (0..n).filter(|_| rng.bool()).collect()).collect();
    for _ in 0..rng.usize(5..40) {
        let writer = rng.usize(..names.len());
        if rng.u8(..12) == 0 {
            wiring[writer] = (0..writer).filter(|_| rng.bool()).collect();
        }
        let read = |&input: &usize| {
            logs[input].iter().rev().take(if rng.u8(..6) == 0 { 3 } else { 1 }).next_back().cloned()
        };
        let inputs: Vec<_> = wiring[writer].iter().filter_map(read).collect();
        let version = logs[writer].last().map_or(1, |head| head.output_version as i64 + 1);
        time += rng.i64(0..3);
        let value = (version == 1 || rng.u8(..4) > 0).then_some(version);
        let revision = rig.commit(
            time,
            names[writer],
            value,
            &inputs.iter().map(Arc::as_ref).collect::<Vec<_>>(),
        );
        logs[writer].push(revision);
    }
    (rig, logs.iter().flatten().map(|revision| revision.as_of.micros()).max().unwrap())
}

#[test]
fn each_tick_is_the_one_shot_cut_of_its_time_and_two_replays_are_identical() {
    let (names, mut total) = (["a", "b", "c", "d", "e"], 0);
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (rig, last) = generate(&mut rng, &names);
        let roots: Vec<_> = names.into_iter().filter(|_| rng.u8(..3) > 0).collect();
        let (start, end) = (rng.i64(1..=last / 2 + 1), last + rng.i64(1..3));

        let (mut floors, mut expected) = (BTreeMap::new(), Vec::new());
        let is_event = |time| {
            let is_then = |name: &&str| {
                let head = rig.store.head(&id(name)).unwrap().map_or(0, |head| head.revision);
                (1..=head).any(|n| rig.store.revision(&id(name), n).unwrap().as_of == at(time))
            };
            time == start || names.iter().any(is_then)
        };
        for time in (start..end).filter(|&time| is_event(time)) {
            let bounds =
                Bounds { as_of: Some(at(time)), floors: floors.clone(), ..Bounds::default() };
            let forests = Resolver::new(&*rig.store, &bounds)
                .resolve(&Vec::from_iter(roots.iter().map(|root| id(root))))
                .unwrap();
            let chosen: BTreeMap<_, _> = forests
                .iter()
                .flat_map(Forest::root_entries)
                .map(|root| (root.data_id().clone(), root.version()))
                .collect();
            let moved = chosen
                .into_iter()
                .filter(|(root, version)| floors.insert(root.clone(), *version) != Some(*version));
            let moved: Vec<_> = moved.map(|(root, version)| format!("{root}={version}")).collect();
            expected.extend((!moved.is_empty()).then(|| format!("{time} {}", moved.join(" "))));
        }
        if !roots.is_empty() {
            let run = simulation().start(at(start)).end(at(end));
            assert_eq!(
                [rig.replay(&roots, &run), rig.replay(&roots, &run)],
                [expected.clone(), expected.clone()],
                "seed {seed}"
            );
        }
        total += expected.len();
    }
    assert!(total > 500, "only {total} ticks were compared");
}
