//! The project as `tenter.toml` now describes it.

use std::fs;

use parking_lot::Mutex;
use tenter::{ErrorKind, Store};

use crate::service::Log;

pub(crate) struct Project {
    /// The store, and the declaration as it was last seen, be it sound or not.
    seen: Mutex<(Store, Option<Vec<u8>>)>,
    log: Log,
}

impl Project {
    pub(crate) fn new(store: Store, log: Log) -> Self {
        let project = Self { seen: Mutex::new((store, None)), log };
        project.current();
        project
    }

    /// Opening it again is what applies an edited policy.
    pub(crate) fn current(&self) -> Store {
        let (store, declaration) = &mut *self.seen.lock();
        let Some(directory) = store.directory().map(ToOwned::to_owned) else {
            return store.clone();
        };
        if let Ok(text) = fs::read(directory.join("tenter.toml"))
            && declaration.as_ref() != Some(&text)
        {
            *declaration = Some(text);
            match tenter::open(directory) {
                Ok(reopened) => *store = reopened,
                // It may open next time, and an edited policy must not be forgotten.
                Err(error) if error.name().kind() == ErrorKind::Transient => *declaration = None,
                Err(error) => {
                    (self.log)(&format!("the last sound tenter.toml stays in force: {error}"))
                }
            }
        }
        store.clone()
    }
}
