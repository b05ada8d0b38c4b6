#![allow(clippy::unwrap_used)]

mod conformance;

use std::{
    io::Read,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use conformance::{batch, send};
use tenter_core::{
    Error, ErrorName, Result, Timestamp,
    declaration::Durability,
    ports::{Clock, Entropy},
    queue::Queue,
};
use tenter_objects::{Directory, FileLocks};
use tenter_queue::Spool;

struct Ticking;

impl Clock for Ticking {
    fn now(&self) -> Timestamp {
        static MICROS: AtomicI64 = AtomicI64::new(1);
        Timestamp::from_micros(MICROS.fetch_add(1, Ordering::SeqCst))
    }
}

impl Entropy for Ticking {
    fn fill(&self, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(7);
        Ok(())
    }
}

fn spool(folder: &Path) -> Box<dyn Queue> {
    let objects = Arc::new(Directory::new(folder, Durability::Os));
    Box::new(Spool::new(
        objects,
        Arc::new(FileLocks::new(folder)),
        Arc::new(Ticking),
        Arc::new(Ticking),
    ))
}

#[test]
fn the_spool_conforms() {
    for test in conformance::TESTS {
        let folder = tempfile::tempdir().unwrap();
        test(&|| spool(folder.path()));
    }
}

#[test]
fn the_spool_keeps_its_order_and_never_gives_a_damaged_body() {
    let folder = tempfile::tempdir().unwrap();
    let queue = spool(folder.path());
    for (id, damage) in [&b"rows"[..], b"rows"]
        .map(|body| send(&*queue, &batch(), body))
        .iter()
        .zip(["r0ws", "row"])
    {
        std::fs::write(folder.path().join(format!("body/{id}.arrows")), damage).unwrap();
        let delivery = queue.receive().unwrap().unwrap();
        assert_eq!(delivery.id(), id);
        let error = Error::find_in(&delivery.body().read_exact(&mut [0]).unwrap_err()).unwrap();
        assert_eq!(error.name(), ErrorName::StoreCorrupt);
        assert!(Path::new(&delivery.set_aside(&error).unwrap()).exists());
    }
}
