//! Reading one dataset, with no cut.

use std::sync::Arc;

use tenter_core::{
    DataId, ErrorName, Result, Revision, Timestamp,
    history::{History, revision_as_of, revision_of_version},
};
use tenter_layout::{Rows, Scan, StoredVersion, Versions};
use tenter_sql::Difference;
use tenter_token::Admission;

use crate::Store;

/// Which version of one dataset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pick {
    /// The newest.
    #[default]
    Latest,
    /// The newest that was known at this time.
    AsOf(Timestamp),
    /// This one. It is an error if there is none.
    Version(u64),
}

/// One version's rows.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded {
    /// The revision that was picked.
    pub revision: Arc<Revision>,
    /// Its rows, in the order and the schema in which they were written.
    pub rows: Rows,
}

impl Store {
    /// Reads one dataset by itself. `None` when it has no version, or had none at that time.
    pub fn load(
        &self,
        admission: &Admission,
        id: impl AsRef<str>,
        pick: Pick,
    ) -> Result<Option<Loaded>> {
        let load = |revision: Arc<Revision>| {
            Ok(Loaded { rows: self.rows(admission, &revision)?, revision })
        };
        self.pick(&self.id(admission, id)?, pick)?.map(load).transpose()
    }

    /// The rows that a revision carries, such as one from a [`Cut`](crate::Cut).
    pub fn rows(&self, admission: &Admission, revision: &Revision) -> Result<Rows> {
        self.versions.open(admission, revision)?.rows()
    }

    /// The revision that `pick` names. Unlike [`Store::load`], this says why when there is none.
    pub fn revision(
        &self,
        admission: &Admission,
        id: impl AsRef<str>,
        pick: Pick,
    ) -> Result<Arc<Revision>> {
        let id = self.id(admission, id)?;
        match self.pick(&id, pick) {
            Ok(Some(revision)) => Ok(revision),
            _ if self.versions.head(&id)?.is_none() => Err(self.not_found(&id)),
            Ok(None) => {
                let first = self.versions.revision(&id, 1)?.as_of;
                Err(ErrorName::VersionNotFound
                    .with(format!("{id} had no version then: its first is of {first}")))
            }
            Err(error) => Err(error),
        }
    }

    /// The paths of a version's parts, in order, for other tools to read. Those of a landed dataset
    /// have the injected columns and, under a key, rows that have since been replaced or removed.
    pub fn files(
        &self,
        admission: &Admission,
        id: impl AsRef<str>,
        pick: Pick,
    ) -> Result<Vec<String>> {
        let version = self.open(admission, id, pick)?;
        version
            .parts(&Scan::EVERY_RUN)?
            .iter()
            .map(|part| part.check_present().map(|()| part.location()))
            .collect()
    }

    /// The columns of which a reader gets each value's newest row. Only a landed dataset has any.
    pub fn key(
        &self,
        admission: &Admission,
        id: impl AsRef<str>,
        pick: Pick,
    ) -> Result<Vec<String>> {
        Ok(self.open(admission, id, pick)?.key().to_vec())
    }

    /// The rows that differ between two versions of a dataset.
    pub fn diff(
        &self,
        admission: &Admission,
        id: impl AsRef<str>,
        old: u64,
        new: u64,
    ) -> Result<Difference> {
        let open = |version| self.open(admission, &id, Pick::Version(version));
        self.engine().diff(open(old)?, open(new)?)
    }

    fn open(
        &self,
        admission: &Admission,
        id: impl AsRef<str>,
        pick: Pick,
    ) -> Result<StoredVersion> {
        self.versions.open(admission, &*self.revision(admission, id, pick)?)
    }

    fn pick(&self, id: &DataId, pick: Pick) -> Result<Option<Arc<Revision>>> {
        match pick {
            Pick::Latest => self.versions.head(id),
            Pick::AsOf(time) => revision_as_of(&*self.versions, id, time),
            Pick::Version(version) => revision_of_version(&*self.versions, id, version).map(Some),
        }
    }
}
