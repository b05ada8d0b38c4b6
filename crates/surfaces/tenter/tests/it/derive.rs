use std::fs;

use tenter::{CommitKind, ErrorName, Health, Lineage, Outcome, Pick, Report, RunOptions};

use crate::Project;

const CHAIN: &str = "
[dataset.a_total]
sql = 'select sum(n) as total from positive'
[dataset.positive]
sql = 'select n from raw where n > 0'
";

fn words(reports: &[Report]) -> String {
    let word = |report: &Report| match &report.outcome {
        Outcome::Computed(commit) if commit.kind == CommitKind::Acknowledged => {
            "acknowledged".to_owned()
        }
        Outcome::Computed(commit) if commit.kind == CommitKind::Unchanged => "unchanged".to_owned(),
        Outcome::Computed(_) => "published".to_owned(),
        Outcome::Failed(error) => error.name().to_string(),
        Outcome::Held(upstream) => format!("held by {upstream}"),
        _ => "current".to_owned(),
    };
    reports
        .iter()
        .map(|report| format!("{} {}", report.data_id, word(report)))
        .collect::<Vec<_>>()
        .join(", ")
}

impl Project {
    fn run_with(&self, change: impl FnOnce(&mut RunOptions)) -> String {
        let mut options = RunOptions::default();
        change(&mut options);
        let mut reports = Vec::new();
        self.store.run_once(&self.owner, &options, |report| reports.push(report.clone())).unwrap();
        words(&reports)
    }

    fn run(&self) -> String {
        self.run_with(|_| {})
    }

    fn states(&self) -> Vec<(Health, bool)> {
        self.store
            .status(&self.owner)
            .unwrap()
            .iter()
            .map(|status| (status.state, status.alert))
            .collect()
    }
}

#[test]
fn the_same_rows_are_acknowledged_and_nothing_downstream_recomputes() {
    let project = Project::new(CHAIN);
    project.publish("raw", "n\n1\n2\n-5");
    assert_eq!(project.run(), "positive published, a_total published");
    assert_eq!(project.run(), "positive current, a_total current");
    assert_eq!(
        project.run_with(|options| options.force = true),
        "positive unchanged, a_total unchanged"
    );

    project.publish("raw", "n\n-9\n2\n1");
    assert_eq!(project.run(), "positive acknowledged, a_total current");
    assert_eq!(project.sql("select min(n), max(total) from raw, a_total").unwrap(), "-9,3");
    assert_eq!(
        project.folder.path().join(".tenter/store/positive/data").read_dir().unwrap().count(),
        2
    );

    project.publish("raw", "n\n3\n3\n-1");
    project.run();
    project.publish("raw", "n\n4\n4\n-1");
    assert_eq!(project.run(), "positive published, a_total published");
}

#[test]
fn unchanged_inputs_and_sql_read_no_data() {
    let mut project = Project::new(CHAIN);
    project.publish("raw", "n\n1");
    project.run();
    for id in ["raw", "positive", "a_total"] {
        fs::remove_dir_all(project.folder.path().join(".tenter/store").join(id).join("data"))
            .unwrap();
    }
    project.declare(&CHAIN.replace("n from raw", "n   /* a comment */ from raw"));
    assert_eq!(project.run(), "positive current, a_total current");
}

#[test]
fn order_counts_only_where_the_query_sorts() {
    let project = Project::new("[dataset.t]\nsql = 'select name from raw order by place'");
    project.publish("raw", "name,place\na,1\nb,2");
    project.run();
    project.publish("raw", "name,place\nb,20\na,10");
    assert_eq!(project.run(), "t acknowledged");
    project.publish("raw", "name,place\na,2\nb,1");
    assert_eq!(project.run(), "t published");
}

#[test]
fn editing_the_sql_just_works() {
    let mut project = Project::new(CHAIN);
    project.publish("raw", "n\n1\n2");
    project.run();
    project.declare(&CHAIN.replace("n > 0", "n >= 1"));
    assert_eq!(
        project.states(),
        [(Health::Current, false), (Health::Outdated, true), (Health::Current, false)]
    );
    assert_eq!(project.run(), "positive acknowledged, a_total current");
    project.declare(&CHAIN.replace("as total", "as renamed"));
    assert_eq!(project.run(), "positive acknowledged, a_total published");
}

#[test]
fn a_source_that_moves_during_a_pass_is_the_same_for_siblings() {
    let project = Project::new(
        "[dataset.a]\nsql = 'select n from raw'\n[dataset.b]\nsql = 'select n from raw'",
    );
    project.publish("raw", "n\n1");
    let publish_between = |_: &Report| drop(project.publish("raw", "n\n2"));
    project.store.run_once(&project.owner, &RunOptions::default(), publish_between).unwrap();
    assert_eq!(project.sql("select a.n, b.n, raw.n from a, b, raw").unwrap(), "1,1,1");
}

#[test]
fn a_failure_holds_only_its_descendants_and_is_remembered() {
    let checked = format!(
        "{CHAIN}checks = {{ min_rows = 2 }}\n[dataset.other]\nsql = 'select count(*) as rows from raw'"
    );
    let project = Project::new(&checked);
    project.publish("raw", "n\n1\n2");
    project.run();
    project.publish("raw", "n\n1\n-1\n-2");
    assert_eq!(project.run(), "positive CheckFailed, a_total held by positive, other published");
    assert_eq!(
        project.states().iter().filter(|state| state.1).collect::<Vec<_>>(),
        [&(Health::Failed, true)]
    );
    assert_eq!(project.sql("select count(*), max(total) from raw, a_total").unwrap(), "2,3");
    project.publish("raw", "n\n5\n6");
    project.run();
    assert_eq!(project.states(), [(Health::Current, false); 4]);
}

#[test]
fn each_bad_definition_fails_by_itself_and_a_cycle_stops_everything() {
    let blocks = [
        ("a", "selec"),
        ("b", "select * from absent"),
        ("c", "select 1 / 0"),
        ("d", "drop table e"),
        ("e", "select 1 as n"),
    ];
    let declaration: String =
        blocks.iter().map(|(id, sql)| format!("[dataset.{id}]\nsql = '{sql}'\n")).collect();
    let mut project = Project::new(&declaration);
    assert_eq!(
        project.run(),
        "a QueryInvalid, b DatasetNotFound, c QueryFailed, d QueryNotReadOnly, e published"
    );
    project.declare("[dataset.x]\nsql = 'select * from y'\n[dataset.y]\nsql = 'select * from x'\n[dataset.z]\nsql = 'select 1'");
    let error = project
        .store
        .run_once(&project.owner, &RunOptions::default(), |report| panic!("{report:?}"))
        .unwrap_err();
    assert_eq!(error.to_string(), "DeclarationCycle: tenter.toml: x reads y reads x");
}

#[test]
fn checks_guard_every_writer_and_report_together() {
    let project = Project::new(
        "[dataset.t]\nchecks = { min_rows = 2, unique = ['a', 'b'], not_null = ['b'] }",
    );
    project.publish("t", "a,b\n1,x\n1,y\n,y\n,y");
    let error = project.try_publish("t", "a,b\n1,x\n1,x\n2,", Lineage::new()).unwrap_err();
    assert_eq!(
        error.message(),
        r#"t: not_null: "b" is null in 1 row; unique: 1 value of "a" and "b" in more than one row"#
    );
    assert_eq!(
        project.try_publish("t", "a,b\n1,x", Lineage::new()).unwrap_err().name(),
        ErrorName::CheckFailed
    );
    assert_eq!(project.store.log(&project.owner, "t", None).unwrap().len(), 1);
}

#[test]
fn only_the_named_datasets_run_and_forcing_mends_lost_data() {
    let project = Project::new(CHAIN);
    project.publish("raw", "n\n1");
    assert_eq!(
        project.run_with(|options| options.only = vec!["positive".parse().unwrap()]),
        "positive published"
    );
    fs::remove_file(
        project.store.files(&project.owner, "positive", Pick::Latest).unwrap().remove(0),
    )
    .unwrap();
    assert_eq!(project.states()[..2], [(Health::Unbuilt, true), (Health::Corrupt, true)]);
    assert_eq!(
        project.run_with(|options| options.force = true),
        "positive published, a_total published"
    );
}

#[test]
fn lag_within_its_allowance_is_no_alert() {
    let project = Project::new(&format!("{CHAIN}max_lag = '1h'\n[dataset.old]\nmax_lag = '1d'"));
    project
        .try_publish("old", "n\n1", Lineage::new().backdate("2020-01-01".parse().unwrap()))
        .unwrap();
    project.publish("raw", "n\n1");
    project.run();
    project.publish("raw", "n\n2");
    assert_eq!(project.states()[1..3], [(Health::Stale, true), (Health::Behind, false)]);
    project.run_with(|options| options.only = vec!["positive".parse().unwrap()]);
    assert_eq!(project.states()[0], (Health::Behind, true));
}
