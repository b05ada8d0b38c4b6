//! Decodes a whole part, one row group at a time.

use std::{
    io::{self, Read, Seek, SeekFrom},
    sync::Arc,
};

use arrow::{array::RecordBatch, datatypes::SchemaRef, ipc::reader::FileReader};
use bytes::{Buf, Bytes};
use parquet::{
    arrow::arrow_reader::{
        ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
    },
    errors::ParquetError,
    file::reader::{ChunkReader, Length},
};
use tenter_core::Result;

use super::{Part, flatten};
use crate::{Rows, parallel};

pub(super) fn parquet(part: Arc<Part>, schema: &SchemaRef) -> Result<Rows> {
    let options = ArrowReaderOptions::new().with_schema(Arc::clone(schema));
    let metadata = ArrowReaderMetadata::try_new(part.parquet_metadata()?, options)
        .map_err(|cause| part.undecodable(cause))?;
    let groups = metadata.metadata().num_row_groups();
    let wave = if groups > 1 { parallel::workers() } else { 1 };
    let decoded = parallel::map_stream(0..groups, wave, move |n| row_group(&part, &metadata, n));
    Ok(Rows::new(Arc::clone(schema), decoded.flat_map(flatten)))
}

fn row_group(
    part: &Part,
    metadata: &ArrowReaderMetadata,
    place: usize,
) -> Result<Vec<RecordBatch>> {
    let group = metadata.metadata().row_group(place);
    let ranges = group.columns().iter().map(|column| column.byte_range());
    let start = ranges.clone().map(|(start, _)| start).min().unwrap_or(0);
    let end = ranges.map(|(start, length)| start + length).max().unwrap_or(0);
    let window = Window { start, bytes: part.read(start..end)? };
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(window, metadata.clone())
        .with_row_groups(vec![place])
        .with_batch_size(group.num_rows().max(1) as usize)
        .build()
        .map_err(|cause| part.undecodable(cause))?;
    reader.map(|batch| batch.map_err(|cause| part.undecodable(cause))).collect()
}

/// One row group's bytes, addressed by their offsets in the file.
struct Window {
    start: u64,
    bytes: Bytes,
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Window {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let before = || ParquetError::EOF("a page is outside its row group".to_owned());
        self.bytes.get_bytes(start.checked_sub(self.start).ok_or_else(before)?, length)
    }
}

pub(super) fn arrow(part: Arc<Part>, schema: &SchemaRef) -> Result<Rows> {
    let reader = FileReader::try_new(PartCursor { part: Arc::clone(&part), offset: 0 }, None)
        .map_err(|cause| part.undecodable(cause))?;
    if reader.schema() != *schema {
        return Err(part.corrupt("has other columns than its manifest"));
    }
    let batches = reader.map(move |batch| batch.map_err(|cause| part.undecodable(cause)));
    Ok(Rows::new(Arc::clone(schema), batches))
}

struct PartCursor {
    part: Arc<Part>,
    offset: u64,
}

impl Read for PartCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let end = (self.offset + buffer.len() as u64).min(self.part.entry().bytes);
        let bytes = self.part.read(self.offset..end).map_err(io::Error::other)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.offset = end;
        Ok(bytes.len())
    }
}

impl Seek for PartCursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(step) => self.part.entry().bytes.checked_add_signed(step),
            SeekFrom::Current(step) => self.offset.checked_add_signed(step),
        };
        self.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}
