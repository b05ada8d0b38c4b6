use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenter_core::{
    DataId,
    codec::{Document, ordinal_fault},
    declaration::PartFormat,
    keys::RESERVED_KEY_BYTES,
};

/// Lists the parts of one version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub data_id: DataId,
    pub version: u64,
    /// The slot that its writer aimed at. Once another holds it, this attempt can never win.
    pub revision: u64,
    /// Random, so that a writer can recognise its own manifest.
    pub attempt: String,
    #[serde(flatten)]
    pub contents: Contents,
}

/// The rows of a version, apart from its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub format: PartFormat,
    pub rows: u64,
    /// Roughly the size of the rows once decoded.
    pub memory_bytes: u64,
    /// An Arrow IPC stream with no batches, in base64.
    pub schema: String,
    /// Each dictionary column's values in order, as an Arrow IPC stream in base64.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub categories: BTreeMap<String, String>,
    pub parts: Vec<PartEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartEntry {
    /// Relative to the dataset's `data/` folder.
    pub name: String,
    pub rows: u64,
    pub bytes: u64,
    /// Parts are checksummed in blocks, so that reading one column verifies only that column.
    pub block_bytes: u64,
    pub crc32: Vec<u32>,
}

impl PartEntry {
    fn is_sound(&self) -> bool {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        self.name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && self.name.bytes().all(plain)
            && "/data/".len() + self.name.len() <= RESERVED_KEY_BYTES
            && self.block_bytes > 0
            && self.bytes.div_ceil(self.block_bytes) == self.crc32.len() as u64
    }
}

impl Document for Manifest {
    const KIND: Option<&'static str> = Some("manifest");

    fn fault(&self) -> Option<String> {
        let Contents { parts, rows, .. } = &self.contents;
        if let Some(part) = parts.iter().find(|part| !part.is_sound()) {
            return Some(format!("the entry for part {:?} is malformed", part.name));
        }
        if parts.iter().try_fold(0u64, |sum, part| sum.checked_add(part.rows)) != Some(*rows) {
            return Some("`rows` is not the sum over its parts".to_owned());
        }
        ordinal_fault("version", self.version).or_else(|| ordinal_fault("revision", self.revision))
    }
}
