//! Parquet and Arrow files, which bring their own types.

use std::{
    io::BufReader,
    panic::{AssertUnwindSafe, catch_unwind},
};

use arrow::{
    array::RecordBatchReader,
    ipc::reader::{FileReader, StreamReader},
};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use tenter_core::{Error, ErrorName, Result};
use tenter_layout::Rows;

use crate::{Decoded, Source, legacy_parquet};

const BATCH_BYTES: i64 = 8 << 20;
const MAX_BATCH_ROWS: i64 = 16_384;

pub(crate) fn parquet(source: Source) -> Result<Decoded> {
    let open = |options| {
        let file = source.file()?;
        guarded("Parquet", || ParquetRecordBatchReaderBuilder::try_new_with_options(file, options))
    };
    let (mut builder, file) = (open(ArrowReaderOptions::new())?, source.file()?);
    if let Some(schema) =
        guarded("Parquet", || legacy_parquet::exact_schema(file, builder.schema()))?
    {
        builder = open(ArrowReaderOptions::new().with_schema(schema))?;
    }
    let groups = builder.metadata().row_groups().iter();
    let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
    let batch_rows = (BATCH_BYTES / row_bytes.unwrap_or(1).max(1)).clamp(1, MAX_BATCH_ROWS);
    let total = builder.metadata().file_metadata().num_rows().unsigned_abs();
    let schema = builder.schema().clone();
    let reader = guarded("Parquet", || builder.with_batch_size(batch_rows as usize).build())?;
    let mut done = 0;
    let batches = batches_of("Parquet", reader).map(move |batch| {
        let batch = batch?;
        done += batch.num_rows() as u64;
        source.report("reading", done, total).map(|()| batch)
    });
    Ok(Decoded { rows: Rows::new(schema, batches), notes: Vec::new() })
}

pub(crate) fn arrow(source: Source) -> Result<Decoded> {
    let rows = if source.start()?.starts_with(b"ARROW1") {
        let file = source.file()?;
        let reader = guarded("Arrow", || FileReader::try_new_buffered(file, None))?;
        let (total, mut done) = (reader.num_batches() as u64, 0);
        let schema = reader.schema();
        let batches = batches_of("Arrow", reader).map(move |batch| {
            done += 1;
            source.report("reading", done, total).and(batch)
        });
        Rows::new(schema, batches)
    } else {
        let stream = BufReader::new(source.pass("reading"));
        batches_of("Arrow", guarded("Arrow", || StreamReader::try_new(stream, None))?)
    };
    Ok(Decoded { rows, notes: Vec::new() })
}

fn batches_of(format: &'static str, mut reader: impl RecordBatchReader + Send + 'static) -> Rows {
    let schema = reader.schema();
    let next = move || guarded(format, || reader.next().transpose()).transpose();
    Rows::new(schema, std::iter::from_fn(next))
}

/// These readers panic on some damaged files, and a bad file deserves a named error.
pub(crate) fn guarded<T, E: std::error::Error + 'static>(
    format: &str,
    read: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    let malformed =
        |why: String| ErrorName::InputMalformed.with(format!("not valid {format}: {why}"));
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(read) => {
            read.map_err(|e| Error::find_in(&e).unwrap_or_else(|| malformed(e.to_string())))
        }
        Err(_) => Err(malformed("it is damaged, or has a type outside the standard".to_owned())),
    }
}
