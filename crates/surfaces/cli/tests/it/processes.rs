use std::{collections::BTreeMap, thread};

use serde_json::Value;

use crate::Project;

#[test]
fn of_eight_racing_processes_each_success_is_in_the_history_and_no_loss_is() {
    let project = Project::new("");
    let race = |writer: u64| -> Vec<(u64, Option<Value>)> {
        let attempt = |round| {
            let mark = writer * 100 + round;
            let ran =
                project.feed(&["publish", "t", "-", "--format", "json"], &format!("mark\n{mark}"));
            assert!(
                ran.code == 0
                    || (ran.code == 75 && ran.stderr.starts_with("error[PublicationLost]")),
                "{ran:?}"
            );
            (mark, serde_json::from_str(&ran.stdout).ok())
        };
        (0..25).map(attempt).collect()
    };
    let attempts: Vec<_> = thread::scope(|scope| {
        let writers: Vec<_> = (0..8).map(|writer| scope.spawn(move || race(writer))).collect();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    let wins = attempts.iter().filter_map(|(mark, revision)| Some((revision.as_ref()?, *mark)));
    let wins: BTreeMap<_, _> = wins
        .map(|(revision, mark)| (revision["revision"].as_u64().unwrap(), (revision, mark)))
        .collect();
    let losses = attempts.iter().filter(|(_, revision)| revision.is_none()).count();
    println!("{} wins and {losses} losses", wins.len());
    assert!(losses > 0, "the writers never raced");
    assert_eq!(wins.len() + losses, attempts.len(), "two writers reported one revision");

    let log = project.json(&["log", "t"]);
    assert!(wins.keys().copied().eq(1..=log.as_array().unwrap().len() as u64));
    for (logged, (reported, mark)) in log.as_array().unwrap().iter().zip(wins.values()) {
        assert_eq!(logged, *reported);
        assert_eq!(
            project.json(&["load", "t", "--version", &logged["output_version"].to_string()])["rows"]
                [0][0],
            *mark
        );
    }
    assert_eq!(project.path(".tenter/store/t/data").read_dir().unwrap().count(), wins.len() * 2);
}
