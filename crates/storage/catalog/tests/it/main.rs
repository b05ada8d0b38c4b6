#![allow(clippy::unwrap_used)]

mod conformance;

use tenter_catalog::SqliteCatalog;
use tenter_core::{ErrorName, declaration::Durability};

fn with_sqlite(test: fn(conformance::Connect<'_>)) {
    let folder = tempfile::tempdir().unwrap();
    test(&|| {
        Box::new(SqliteCatalog::open(&folder.path().join("a b?.sqlite"), Durability::Os).unwrap())
    });
}

conformance::suite!(sqlite, with_sqlite);

#[test]
fn a_newer_catalog_and_other_files_are_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let [newer, foreign, text] = ["newer", "foreign", "text"].map(|name| folder.path().join(name));
    SqliteCatalog::open(&newer, Durability::Os).unwrap();
    rusqlite::Connection::open(&newer).unwrap().execute_batch("pragma user_version = 2").unwrap();
    rusqlite::Connection::open(&foreign).unwrap().execute_batch("create table t (a)").unwrap();
    std::fs::write(&text, "not a database, whatever its name says").unwrap();
    for (path, name) in [
        (newer, ErrorName::FormatNewer),
        (foreign, ErrorName::DeclarationInvalid),
        (text, ErrorName::StoreCorrupt),
    ] {
        let before = std::fs::read(&path).unwrap();
        assert_eq!(SqliteCatalog::open(&path, Durability::Os).unwrap_err().name(), name);
        assert!(std::fs::read(&path).unwrap() == before);
    }
}
