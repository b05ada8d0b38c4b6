//! Documents beside a manifest, which it names with their checksums.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tenter_core::{
    Error, ErrorName, Result,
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
    /// The key and the bytes of a small part that its writer has not stored yet.
    pub(crate) held_back: Option<(String, Bytes)>,
}

impl Folder {
    pub fn new(objects: Arc<dyn Objects>, keys: DatasetKeys) -> Self {
        Self { objects, keys, held_back: None }
    }

    pub(super) fn attached<D: Document>(&self, attached: &Attached) -> Result<D> {
        self.document(&self.keys.data(&attached.name), Some(attached.crc32))
    }

    /// A document that an accepted revision leads to, and that must therefore be there and whole.
    pub fn document<D: Document>(&self, key: &str, crc32: Option<u32>) -> Result<D> {
        codec::decode(&self.document_bytes(key, crc32)?).map_err(|error| error.at(key))
    }

    pub fn document_bytes(&self, key: &str, crc32: Option<u32>) -> Result<Bytes> {
        let corrupt = |fault| ErrorName::StoreCorrupt.with(format!("the manifest {key} {fault}"));
        let read = || {
            let bytes = self.objects.get(key)?.ok_or_else(|| corrupt("is missing"))?;
            let is_whole = crc32.is_none_or(|sum| sum == crc32fast::hash(&bytes));
            Ok::<_, Error>(is_whole.then_some(bytes))
        };
        let whole = match read()? {
            None if self.objects.forget(key, 0..0) => read()?,
            whole => whole,
        };
        whole.ok_or_else(|| corrupt("fails its checksum"))
    }
}
