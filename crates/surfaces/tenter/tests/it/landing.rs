//! Landed datasets through the library: files as one run, SQL, checks and the declaration.

use tenter::{Commit, ErrorName, FileInput, LandOptions, Pick, ReadOptions, Result, RunOptions};

use crate::{Project, text};

impl Project {
    pub(crate) fn try_land(&self, id: &str, files: &[&str], delete: bool) -> Result<Commit> {
        let files =
            files.iter().map(|text| FileInput::from_reader("text", text.as_bytes()).unwrap());
        let mut options = LandOptions::default();
        options.delete = delete;
        Ok(self.store.land_files(&self.owner, id, files, &ReadOptions::default(), &options)?.commit)
    }

    pub(crate) fn land(&self, id: &str, text: &str) -> Commit {
        self.try_land(id, &[text], false).unwrap()
    }

    fn columns(&self, id: &str) -> String {
        self.sql(&format!("describe {id}")).unwrap().replace(",YES", "")
    }
}

#[test]
fn a_wildcard_leaves_the_injected_columns_out_and_naming_them_returns_them() {
    let project = Project::new("");
    project.land("a/t", "k,v\n1,x\n2,y\n");
    project.land("a/t", "k,v\n3,z\n");
    project.land("u", "k,w\n3,p\n");
    project.publish("p", "k,_commit_seq\n3,70\n");
    for (statement, expected) in [
        ("select * from a.t order by k", "1,x;2,y;3,z"),
        ("select * from a.t where _commit_seq > 1", "3,z"),
        (
            "select *, _COMMIT_SEQ, _row_seq from a.t order by _commit_seq desc, _row_seq",
            "3,z,2,0;1,x,1,0;2,y,1,1",
        ),
        ("select t.* from a.t where 1 < _commit_seq", "3,z"),
        ("select * exclude (v) from a.t x where x._commit_seq = 2", "3"),
        ("select * except (v, _row_seq) from a.t where _commit_seq between 2 and 5", "3"),
        ("select * from a.t x join u on x.k = u.k where u._row_seq = 0", "3,z,3,p"),
        ("select * from a.t natural join u where t._commit_seq > 0", "3,z,p"),
        ("select u.*, p.* from u join p using (k) where u._commit_seq = 1", "3,p,3,70"),
        ("select * from u, p where p._commit_seq = 70", "3,p,3,70"),
        ("select * from (select k, _commit_seq from u)", "3,1"),
        ("with u as (select _row_seq from a.t where k = 2) select * from u", "1"),
        (
            "select * from u where _commit_seq = 1 union all select * from a.t where k = 1 order by 1",
            "1,x;3,p",
        ),
        ("select count(distinct _ingested_at), count(*) from a.t where _commit_seq <= 2", "2,3"),
        ("select count(*) from a.t where _commit_seq > 2 or _commit_seq < -1", "0"),
        ("select count(*) from a.t where _commit_seq > 2", "0"),
    ] {
        assert_eq!(project.sql(statement).as_deref(), Ok(expected), "{statement}");
    }
    assert_eq!(
        text(project.store.load(&project.owner, "u", Pick::Latest).unwrap().unwrap().rows).unwrap(),
        "3,p"
    );
}

#[test]
fn a_keys_newest_row_is_chosen_before_any_filter() {
    let project = Project::new("[dataset.t]\nkey = ['k']");
    let first = project.land("t", "k,v\n1,old\n2,gone\n3,kept\n").revision.output_version;
    project.land("t", "k,v\n1,new\n");
    let last = project.try_land("t", &["k,ignored\n2,x\n"], true).unwrap().revision.output_version;
    for (statement, expected) in [
        ("select * from t where v = 'old'", ""),
        ("select * from t where _commit_seq = 1", "3,kept"),
        ("select count(*) from t", "2"),
        ("select v from t limit 1", "kept"),
    ] {
        assert_eq!(project.sql(statement).unwrap(), expected, "{statement}");
    }
    let difference = project.store.diff(&project.owner, "t", first, last).unwrap();
    assert_eq!(text(difference.rows).unwrap(), "added,1,1,new;removed,1,1,old;removed,1,2,gone");
    project.store.retract(&project.owner, "t", 3).unwrap();
    assert_eq!(project.store.datasets(&project.owner).unwrap()[0].size.as_ref().unwrap().rows, 3);
}

#[test]
fn columns_that_come_late_or_start_empty_are_read_through_every_run() {
    let project = Project::new("");
    project.land("t", r#"{"id": 1, "closed": null, "who": {"name": "a"}, "tags": []}"#);
    project.land(
        "t",
        r#"{"id": 2, "closed": "2026-01-02", "who": {"age": 3}, "tags": [{"x": 1}], "late": 1.5}"#,
    );
    project.land("t", r#"{"id": 3, "tags": [{"y": "z"}]}"#);
    assert_eq!(
        project.sql("select * from t order by id").unwrap(),
        "1,∅,{name: a, age: ∅},[],∅;2,2026-01-02,{name: ∅, age: 3},[{x: 1, y: ∅}],1.5;3,∅,∅,[{x: ∅, y: z}],∅"
    );
    for (filter, expected) in [
        ("closed is null", "1;3"),
        ("closed > '2026-01-01'", "2"),
        ("late is null", "1;3"),
        ("who.age = 3", "2"),
    ] {
        assert_eq!(
            project.sql(&format!("select id from t where {filter} order by id")).unwrap(),
            expected,
            "{filter}"
        );
    }
}

#[test]
fn the_files_of_one_run_get_the_types_that_one_file_would() {
    let project = Project::new("");
    let many = vec!["n,code\n2,5\n"; 40];
    let files = [
        &["n,code,at\n1,7,2026-01-02\n"],
        &many[..],
        &["code;n;at;more\n007;1,5;2026-01-02 10:00;\n"],
    ]
    .concat();
    assert_eq!(project.try_land("t", &files, false).unwrap().revision.commit_seq, Some(1));
    assert_eq!(project.columns("t"), "n,Float64;code,Utf8;at,Timestamp(µs);more,Null");
    assert_eq!(
        project.sql("select sum(n), min(code), max(code), max(_row_seq) from t").unwrap(),
        "82.5,007,7,41"
    );

    // One bad file, and nothing of the run is there.
    let error = project.try_land("t", &["n\n3\n", "n\nmany\n"], false).unwrap_err();
    assert!(
        error.message().contains(r#"line 2: "many" does not fit: column "n" is float64"#),
        "{error}"
    );
    assert_eq!(project.sql("select count(*) from t").unwrap(), "42");
}

#[test]
fn no_digit_is_lost_however_late_it_comes() {
    let project =
        Project::new("[dataset.typed]\ntypes = { zip = 'string', price = 'decimal(9, 2)' }");
    let late = format!(
        "code,big,x,country\n{}001,9223372036854775808,0.5,NA\n",
        "1,1,1,FR\n".repeat(200_000)
    );
    project.land("t", &late);
    project.land("t", "code,big,x,country\n12,NA,3,NA\n");
    let last = project.sql("select * from t where country = 'NA' order by _commit_seq").unwrap();
    assert_eq!(last, "001,9223372036854775808,0.5,NA;12,∅,3.0,NA");

    project.land("typed", "zip,price\n10001,3\n");
    project.land("typed", "zip,price\n01234,3.25\n");
    assert_eq!(project.sql("select * from typed order by zip").unwrap(), "01234,3.25;10001,3.00");
}

#[test]
fn a_header_that_is_likely_a_slip_adds_no_column() {
    let project = Project::new("[dataset.t]\nkey = ['id']");
    project.land("t", "id,n\n1,1\n");
    for (text, name) in [
        ("id,N\n2,2\n", ErrorName::SchemaMismatch),
        ("2,b\n3,c\n", ErrorName::InputAmbiguous),
        (r#"{"id": 2, "n": "1,500"}"#, ErrorName::SchemaMismatch),
    ] {
        assert_eq!(project.try_land("t", &[text], false).unwrap_err().name(), name, "{text}");
    }
    project.try_land("t", &["id,n\n1,gone\n"], true).unwrap();
    assert_eq!(project.sql("select count(*) from t").unwrap(), "0");
}

#[test]
fn taking_back_the_only_run_frees_the_columns() {
    let project = Project::new("");
    project.land("t", "a\n1\n");
    project.store.retract(&project.owner, "t", 1).unwrap();
    assert_eq!(project.sql("select count(a) from t").unwrap(), "0");
    project.land("t", "a\nx\n");
    assert_eq!(project.sql("select a, _commit_seq from t").unwrap(), "x,2");
}

#[test]
fn checks_hold_for_the_whole_table_and_a_landing_is_a_source_of_lineage() {
    let project = Project::new(
        "[dataset.t]\nchecks = { unique = ['k'], not_null = ['v'] }\n[dataset.sum]\nsql = 'select sum(k) as k from t'",
    );
    project.land("t", "k,v\n1,a\n");
    for bad in ["k,v\n1,b\n", "k,v\n2,\n", "k\n2\n"] {
        assert_eq!(
            project.try_land("t", &[bad], false).unwrap_err().name(),
            ErrorName::CheckFailed,
            "{bad}"
        );
    }
    let run = || project.store.run_once(&project.owner, &RunOptions::default(), |_| {}).unwrap();
    let both = || project.sql("select count(*), max(sum.k) from t, sum").unwrap();
    run();
    project.land("t", "k,v\n2,b\n");
    assert_eq!(both(), "1,1");
    run();
    assert_eq!(both(), "2,3");
    assert_eq!(
        project.try_land("sum", &["k\n1\n"], false).unwrap_err().name(),
        ErrorName::DatasetKindMismatch
    );
}

#[test]
fn a_bad_pipeline_fails_the_declaration_without_showing_a_secret() {
    let project = Project::new("");
    for (block, words) in [
        ("source = { files = '*' }\ndestination = 's3://elsewhere'", "PipelineUnknownDestination"),
        ("source = { files = '*' }\ndestination = { kafka = 'x' }", "PipelineUnknownDestination"),
        ("source = { files = '*', http = 'http://a' }", "exactly one of"),
        ("source = { files = '*', cursor = 'a' }", "`cursor` does not apply"),
        ("source = { sqlite = 'a.db' }", "either `table` or `query`"),
        ("source = { http = 'http://a', records = 'data.items' }", r#"write "/data/items""#),
        ("source = { http = 'http://a', paging = { cursor = 'after' } }", "`paging` has"),
        ("source = { http = 'http://a', token = 'hunter2' }", "`token` holds a secret"),
        ("source = { http = 'http://a', tokn = 'hunter2' }", "unknown key `tokn`"),
        ("source = { http = 'http://me:hunter2@a' }", "`http` holds a secret"),
        (
            "source = { http = 'http://a', headers = { X-Api-Key = 'hunter2' } }",
            "`X-Api-Key` holds a secret",
        ),
        (
            "source = { postgres = 'host=a password = hunter2', table = 't' }",
            "`postgres` holds a secret",
        ),
        ("source = { http = 'http://a?access_token=hunter2' }", "`http` holds a secret"),
        ("source = { http = 'http://a', headers = { X = 'Token env:K' } }", "the whole value"),
        ("every = '5m'", "`every` needs `source`"),
        ("history = 'vintage'", "needs `key`"),
        ("key = ['a']\nsql = 'select 1'", "`key` is for a landed dataset"),
    ] {
        std::fs::write(project.folder.path().join("tenter.toml"), format!("[dataset.t]\n{block}"))
            .unwrap();
        let error = tenter::open(project.folder.path()).unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("hunter2"), "{block}: {error}");
    }
}
