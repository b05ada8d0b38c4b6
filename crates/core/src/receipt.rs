use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Serialize, Serializer};

use crate::{DataId, Error, ErrorName, Result, Revision, text::excerpt};

const PREFIX: &str = "t1.";

/// Names the revisions that a read used, so that it can be repeated. It grants nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    consistent: bool,
    entries: Vec<ReceiptEntry>,
}

/// One dataset in a [`Receipt`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReceiptEntry {
    /// The dataset.
    pub data_id: DataId,
    /// The revision that was read.
    pub revision: u64,
    /// Its version, which tells this store's revision from another store's of the same number.
    pub version: u64,
}

impl Receipt {
    #[doc(hidden)]
    pub fn new<'a>(consistent: bool, roots: impl IntoIterator<Item = &'a Revision>) -> Self {
        let entry = |root: &Revision| ReceiptEntry {
            data_id: root.data_id.clone(),
            revision: root.revision,
            version: root.output_version,
        };
        let mut entries: Vec<_> = roots.into_iter().map(entry).collect();
        entries.sort_by(|a, b| a.data_id.cmp(&b.data_id));
        Self { consistent, entries }
    }

    /// Whether the read was of a cut, and not of each dataset's head.
    pub fn is_consistent(&self) -> bool {
        self.consistent
    }

    /// The datasets that were read, sorted by id.
    pub fn entries(&self) -> &[ReceiptEntry] {
        &self.entries
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk()?;
        if crc32fast::hash(body) != u32::from_be_bytes(*checksum) {
            return None;
        }
        let (&flag @ (0 | 1), mut rest) = body.split_first()? else { return None };
        let mut entries = Vec::new();
        while !rest.is_empty() {
            let length = usize::try_from(take_varint(&mut rest)?).ok()?;
            let name = std::str::from_utf8(rest.split_off(..length)?).ok()?;
            entries.push(ReceiptEntry {
                data_id: DataId::new(name).ok()?,
                revision: take_varint(&mut rest).filter(|&revision| revision > 0)?,
                version: take_varint(&mut rest)?,
            });
        }
        let sorted = entries.is_sorted_by(|a, b| a.data_id < b.data_id);
        sorted.then_some(Self { consistent: flag == 1, entries })
    }
}

fn put_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..63).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = vec![u8::from(self.consistent)];
        for entry in &self.entries {
            let name = entry.data_id.as_str().as_bytes();
            put_varint(&mut bytes, name.len() as u64);
            bytes.extend(name);
            put_varint(&mut bytes, entry.revision);
            put_varint(&mut bytes, entry.version);
        }
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Receipt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let format = text.split_once('.').and_then(|(tag, _)| tag.strip_prefix('t')?.parse().ok());
        if let Some(newer @ 2u32..) = format {
            return Err(ErrorName::FormatNewer.with(format!("the receipt is in format {newer}")));
        }
        let bytes = text.strip_prefix(PREFIX).and_then(|body| URL_SAFE_NO_PAD.decode(body).ok());
        bytes.as_deref().and_then(Self::from_bytes).ok_or_else(|| {
            ErrorName::ReceiptInvalid.with(format!("{} is not a whole receipt", excerpt(text)))
        })
    }
}

impl Serialize for Receipt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
