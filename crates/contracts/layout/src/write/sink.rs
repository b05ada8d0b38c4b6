use std::io;

use tenter_core::{
    ErrorName, Result,
    ports::{Upload, Written},
};

use crate::PartEntry;

const BLOCK_BYTES: usize = 256 << 10;

/// Checksums a part on its way to the store.
pub(super) struct PartSink {
    name: String,
    upload: Box<dyn Upload>,
    block: Vec<u8>,
    crc32: Vec<u32>,
    bytes: u64,
}

impl PartSink {
    pub(super) fn new(name: String, upload: Box<dyn Upload>) -> Self {
        Self { name, upload, block: Vec::new(), crc32: Vec::new(), bytes: 0 }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    fn send_block(&mut self) -> Result<()> {
        self.upload.write(&self.block)?;
        self.crc32.push(crc32fast::hash(&self.block));
        self.block.clear();
        Ok(())
    }

    pub(super) fn finish(mut self, rows: u64) -> Result<PartEntry> {
        if !self.block.is_empty() {
            self.send_block()?;
        }
        let Self { name, upload, crc32, bytes, .. } = self;
        match upload.finish()? {
            Written::Yes => {
                Ok(PartEntry { name, rows, bytes, block_bytes: BLOCK_BYTES as u64, crc32 })
            }
            Written::Conflict => {
                Err(ErrorName::StoreUnavailable.with(format!("the part {name} already exists")))
            }
        }
    }
}

impl io::Write for PartSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == BLOCK_BYTES {
            self.send_block().map_err(io::Error::other)?;
        }
        let taken = bytes.len().min(BLOCK_BYTES - self.block.len());
        self.block.extend_from_slice(&bytes[..taken]);
        self.bytes += taken as u64;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
