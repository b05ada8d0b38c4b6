//! A lease, and the state that it guards. They are one entry, so a single conditional write both
//! proves that the lease is still held and changes the state.

use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Catalog, text_of};
use crate::{ErrorName, Result};

#[derive(Clone, Default, Serialize, Deserialize)]
struct Record<T> {
    fence: u64,
    holder: Option<String>,
    term_ms: u64,
    state: T,
}

/// Who asks for a lease.
pub struct Claim<'a> {
    pub holder: &'a str,
    /// How long it lasts after each write.
    pub term: Duration,
    /// Whether another holder is known to be dead, so that its term need not be waited out.
    pub is_dead: &'a dyn Fn(&str) -> bool,
}

/// A lease as anyone may see it.
pub struct Leased<T> {
    pub state: T,
    pub is_held: bool,
    fence: u64,
    version: u64,
}

impl<T: Default + DeserializeOwned> Leased<T> {
    pub fn read(catalog: &dyn Catalog, key: &str, is_dead: &dyn Fn(&str) -> bool) -> Result<Self> {
        let Some(entry) = catalog.get(key)? else {
            return Ok(Self { state: T::default(), is_held: false, fence: 0, version: 0 });
        };
        let Record { fence, holder, term_ms, state } = entry.parse(key)?;
        let is_held = holder
            .is_some_and(|holder| entry.age < Duration::from_millis(term_ms) && !is_dead(&holder));
        Ok(Self { state, is_held, fence, version: entry.version })
    }
}

/// Dropping it gives it up.
pub struct Lease<'a, T: Clone + Serialize> {
    catalog: &'a dyn Catalog,
    key: String,
    /// The entry as we last wrote it, and its version.
    written: Mutex<(Record<T>, u64)>,
}

impl<'a, T: Clone + Default + Serialize + DeserializeOwned> Lease<'a, T> {
    /// `None` if another holds it.
    pub fn acquire(catalog: &'a dyn Catalog, key: &str, claim: &Claim<'_>) -> Result<Option<Self>> {
        let Leased { state, is_held: false, fence, version } =
            Leased::read(catalog, key, claim.is_dead)?
        else {
            return Ok(None);
        };
        let (holder, term_ms) = (Some(claim.holder.to_owned()), claim.term.as_millis() as u64);
        let record = Record { fence: fence + 1, holder, term_ms, state };
        let is_ours = catalog.put(key, version, &text_of(&record)?)?;
        Ok(is_ours.then(|| Self {
            catalog,
            key: key.to_owned(),
            written: Mutex::new((record, version + 1)),
        }))
    }
}

impl<T: Clone + Serialize> Lease<'_, T> {
    /// Above that of every earlier holder.
    pub fn fence(&self) -> u64 {
        self.written.lock().0.fence
    }

    pub fn state(&self) -> T {
        self.written.lock().0.state.clone()
    }

    /// Changes the state and renews the term, or fails with `LeaseLost`.
    pub fn write(&self, change: impl FnOnce(&mut T)) -> Result<()> {
        self.rewrite(|record| change(&mut record.state))
    }

    fn rewrite(&self, change: impl FnOnce(&mut Record<T>)) -> Result<()> {
        let mut written = self.written.lock();
        let (mut record, version) = written.clone();
        change(&mut record);
        if !self.catalog.put(&self.key, version, &text_of(&record)?)? {
            return Err(
                ErrorName::LeaseLost.with(format!("another process holds the lease {}", self.key))
            );
        }
        *written = (record, version + 1);
        Ok(())
    }
}

impl<T: Clone + Serialize> Drop for Lease<'_, T> {
    /// If this fails, the term runs out instead.
    fn drop(&mut self) {
        let _ = self.rewrite(|record| record.holder = None);
    }
}
