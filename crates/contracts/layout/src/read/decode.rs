//! Decodes some columns of a part, one row group at a time.

use std::{
    collections::HashSet,
    io::{self, Read, Seek, SeekFrom},
    sync::Arc,
};

use arrow::{
    array::RecordBatch,
    datatypes::{Schema, SchemaRef},
    ipc::reader::FileReader,
};
use bytes::{Buf, Bytes};
use parquet::{
    arrow::ProjectionMask,
    arrow::arrow_reader::{
        ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
    },
    errors::ParquetError,
    file::reader::{ChunkReader, Length},
};
use tenter_core::{Result, declaration::PartFormat};

use super::{Part, flatten};
use crate::{Rows, parallel, schema::fit_batch};

impl Part {
    /// Its rows in `columns`, of which it may lack some or hold older forms.
    pub(crate) fn rows(self: &Arc<Self>, columns: &SchemaRef) -> Rows {
        let rows = match self.entry().format() {
            PartFormat::Parquet => parquet(Arc::clone(self), columns),
            PartFormat::Arrow => arrow(Arc::clone(self)),
        };
        let (part, wanted) = (Arc::clone(self), Arc::clone(columns));
        let fit = move |batch: Result<RecordBatch>| {
            fit_batch(&batch?, &wanted).map_err(|error| {
                part.corrupt(format!("has other columns than its manifest: {}", error.message()))
            })
        };
        match rows {
            Ok(rows) => Rows::new(Arc::clone(columns), rows.map(fit)),
            Err(error) => Rows::failing(columns, error),
        }
    }
}

fn parquet(part: Arc<Part>, columns: &Schema) -> Result<Rows> {
    let metadata =
        ArrowReaderMetadata::try_new(part.parquet_metadata()?, ArrowReaderOptions::new())
            .map_err(|cause| part.undecodable(cause))?;
    let (held, wanted) = (
        metadata.schema(),
        HashSet::<&String>::from_iter(columns.fields().iter().map(|field| field.name())),
    );
    let places: Vec<usize> = (0..held.fields().len())
        .filter(|&place| wanted.contains(held.field(place).name()))
        .collect();
    let schema = Arc::new(held.project(&places).map_err(|cause| part.undecodable(cause))?);
    let mask = ProjectionMask::roots(metadata.parquet_schema(), places);
    let groups = metadata.metadata().num_row_groups();
    let wave = if groups > 1 { parallel::workers() } else { 1 };
    let decoded =
        parallel::map_stream(0..groups, wave, move |n| row_group(&part, &metadata, &mask, n));
    Ok(Rows::new(schema, decoded.flat_map(flatten)))
}

fn row_group(
    part: &Part,
    metadata: &ArrowReaderMetadata,
    mask: &ProjectionMask,
    place: usize,
) -> Result<Vec<RecordBatch>> {
    let group = metadata.metadata().row_group(place);
    let wanted = (0..group.num_columns()).filter(|&leaf| mask.leaf_included(leaf));
    let ranges = wanted.map(|leaf| group.column(leaf).byte_range());
    let start = ranges.clone().map(|(start, _)| start).min().unwrap_or(0);
    let end = ranges.map(|(start, length)| start + length).max().unwrap_or(0);
    let window =
        Window { start, bytes: if start < end { part.read(start..end)? } else { Bytes::new() } };
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(window, metadata.clone())
        .with_row_groups(vec![place])
        .with_projection(mask.clone())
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

fn arrow(part: Arc<Part>) -> Result<Rows> {
    let reader = FileReader::try_new(PartCursor { part: Arc::clone(&part), offset: 0 }, None)
        .map_err(|cause| part.undecodable(cause))?;
    let schema = reader.schema();
    let batches = reader.map(move |batch| batch.map_err(|cause| part.undecodable(cause)));
    Ok(Rows::new(schema, batches))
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
