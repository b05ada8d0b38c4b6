//! The conformance suite of the notifier port, driven through a real follower.
#![allow(clippy::unwrap_used)]

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use tenter_core::{
    DataId, Result, Revision, Timestamp, codec,
    declaration::Durability,
    follow::{Feed, Live, Notifier},
    history::History,
    keys::{StoreKeys, parse_ordinal},
    ports::{Clock, Objects, Persistence},
};
use tenter_notices::{FileWatch, MemoryNotices};
use tenter_objects::Directory;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Bare revision slots, with no `latest`: as a writer leaves them if it dies at its commit.
struct Slots(Directory);

impl Slots {
    fn keys(id: &DataId) -> tenter_core::keys::DatasetKeys {
        StoreKeys::new("", 255).unwrap().dataset(id).unwrap()
    }
}

impl History for Slots {
    fn head(&self, id: &DataId) -> Result<Option<Arc<Revision>>> {
        let last = self
            .0
            .list(&Self::keys(id).revisions())?
            .iter()
            .filter_map(|name| parse_ordinal(name))
            .max();
        last.map(|number| self.revision(id, number)).transpose()
    }

    fn revision(&self, id: &DataId, number: u64) -> Result<Arc<Revision>> {
        codec::decode(&self.0.get(&Self::keys(id).revision(number))?.unwrap()).map(Arc::new)
    }
}

impl Clock for Slots {
    fn now(&self) -> Timestamp {
        Timestamp::from_micros(1)
    }
}

struct Rig {
    slots: Arc<Slots>,
    notifier: Box<dyn Notifier>,
    _folder: tempfile::TempDir,
}

fn each_notifier() -> [Rig; 2] {
    [false, true].map(|watches| {
        let folder = tempfile::tempdir().unwrap();
        let slots = Arc::new(Slots(Directory::new(folder.path(), Durability::Os)));
        let notifier: Box<dyn Notifier> = match watches {
            true => Box::new(FileWatch { root: folder.path().to_owned(), store: slots.clone() }),
            false => Box::new(MemoryNotices::default()),
        };
        Rig { slots, notifier, _folder: folder }
    })
}

impl Rig {
    fn commit(&self, id: &DataId, n: u64) {
        let revision = Revision::new(id.clone(), n, n, vec![], Timestamp::from_micros(n as i64));
        let body = codec::encode(&revision).unwrap();
        let _ =
            self.slots.0.create(&Slots::keys(id).revision(n), &body, Persistence::Durable).unwrap();
        self.notifier.send(&Arc::new(revision)).unwrap();
    }

    /// Starts following, and gives a function that waits until version `n` is delivered.
    fn follow(&self, id: &DataId) -> impl FnMut(u64) + use<> {
        let (wake, woken) = mpsc::channel();
        let feed = Arc::new(
            Feed::open(&*self.notifier, self.slots.clone(), move || wake.send(()).unwrap_or(()))
                .unwrap(),
        );
        let mut live =
            Live::new(self.slots.clone(), Some(feed.clone()), vec![id.clone()], Default::default());
        live.advance(&feed.take()).unwrap();
        let id = id.clone();
        move |wanted| {
            let mut delivered = 0;
            while delivered < wanted {
                woken.recv_timeout(PATIENCE).unwrap();
                let notices = feed.take();
                assert!(notices.newest.keys().all(|noticed| *noticed == id));
                for root in
                    live.advance(&notices).unwrap().into_iter().flat_map(|update| update.changed)
                {
                    assert!(root.output_version > delivered);
                    delivered = root.output_version;
                }
            }
        }
    }
}

#[test]
fn the_first_commit_of_a_dataset_with_no_folder_reaches_every_listener() {
    for rig in each_notifier() {
        for name in 0..30 {
            let id = DataId::new(format!("New/{name}")).unwrap();
            let listeners = [rig.follow(&id), rig.follow(&id)];
            rig.commit(&id, 1);
            listeners.into_iter().for_each(|mut wait_for| wait_for(1));
        }
    }
}

#[test]
fn a_burst_ends_at_its_last_commit_and_other_datasets_are_not_heard() {
    for rig in each_notifier() {
        let [ours, other] = ["ours", "other"].map(|name| DataId::new(name).unwrap());
        rig.commit(&ours, 1);
        let mut wait_for = rig.follow(&ours);
        for n in 2..=300 {
            rig.commit(&other, n - 1);
            rig.commit(&ours, n);
        }
        wait_for(300);
        rig.commit(&ours, 301);
        wait_for(301);
    }
}

#[test]
fn a_folder_that_is_removed_and_made_again_is_still_watched() {
    for rig in each_notifier() {
        let id = DataId::new("a").unwrap();
        let mut wait_for = rig.follow(&id);
        for _ in 0..20 {
            let _ = rig.slots.0.create("a/data/part", b"", Persistence::Durable).unwrap();
            rig.slots.0.delete("a/data/part").unwrap();
        }
        for n in 1..=3 {
            rig.commit(&id, n);
            wait_for(n);
        }
    }
}
