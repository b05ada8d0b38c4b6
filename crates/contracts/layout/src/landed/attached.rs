//! Documents beside a manifest, which it names with their checksums.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenter_core::{
    ErrorName, Result,
    codec::{self, Document},
    keys::DatasetKeys,
    ports::Objects,
};

use crate::manifest::is_plain_name;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attached {
    /// Relative to the dataset's `data/` folder.
    pub name: String,
    pub crc32: u32,
}

impl Attached {
    pub(super) fn fault(&self) -> Option<String> {
        (!is_plain_name(&self.name)).then(|| format!("the name {:?} is malformed", self.name))
    }
}

/// One dataset's `data/` folder.
#[derive(Clone, Debug)]
pub struct Folder {
    pub objects: Arc<dyn Objects>,
    pub keys: DatasetKeys,
}

impl Folder {
    pub(super) fn attached<D: Document>(&self, attached: &Attached) -> Result<D> {
        self.document(&self.keys.data(&attached.name), Some(attached.crc32))
    }

    /// A document that an accepted revision leads to, and that must therefore be there and whole.
    pub fn document<D: Document>(&self, key: &str, crc32: Option<u32>) -> Result<D> {
        let corrupt = |fault| ErrorName::StoreCorrupt.with(format!("the manifest {key} {fault}"));
        let bytes = self.objects.get(key)?.ok_or_else(|| corrupt("is missing"))?;
        if crc32.is_some_and(|sum| sum != crc32fast::hash(&bytes)) {
            return Err(corrupt("fails its checksum"));
        }
        codec::decode(&bytes).map_err(|error| error.at(key))
    }
}
