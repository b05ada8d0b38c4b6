//! Encodes row groups as one Parquet or Arrow IPC file.

use std::sync::Arc;

use arrow::{
    array::{ArrayData, AsArray, make_array},
    compute::concat_batches,
    datatypes::{DataType, Float16Type, Float32Type, Float64Type, SchemaRef},
    error::ArrowError,
    ipc::{
        CompressionType,
        writer::{FileWriter, IpcWriteOptions},
    },
};
use bytes::Bytes;
use parquet::{
    arrow::{
        ArrowWriter,
        arrow_writer::{
            ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
        },
    },
    basic::{self, ZstdLevel},
    errors::ParquetError,
    file::{properties::WriterProperties, writer::SerializedFileWriter},
};
use tenter_core::{
    Result,
    declaration::{Compression, PartFormat},
};

use super::{PartSettings, encoding_failed, groups::Group, sink::PartSink};
use crate::{PartEntry, landed::ROW_SEQ, parallel};

/// Below this, starting threads costs more than they save.
const PARALLEL_BYTES: usize = 1 << 20;

pub(super) struct PartEncoder {
    schema: SchemaRef,
    file: File,
    rows: u64,
}

enum File {
    Parquet(Box<SerializedFileWriter<PartSink>>, ArrowRowGroupWriterFactory),
    Arrow(Box<FileWriter<PartSink>>),
}

impl PartEncoder {
    pub(super) fn new(sink: PartSink, schema: &SchemaRef, settings: PartSettings) -> Result<Self> {
        let file = match settings.format {
            PartFormat::Parquet => {
                start_parquet(sink, schema, settings).map_err(encoding_failed)?
            }
            PartFormat::Arrow => start_arrow(sink, schema, settings).map_err(encoding_failed)?,
        };
        Ok(Self { schema: Arc::clone(schema), file, rows: 0 })
    }

    pub(super) fn write(&mut self, group: &Group) -> Result<()> {
        self.rows += group.rows as u64;
        match &mut self.file {
            _ if group.rows == 0 => Ok(()),
            File::Parquet(file, columns) => {
                write_row_group(file, columns, &self.schema, group).map_err(encoding_failed)
            }
            File::Arrow(file) => concat_batches(&self.schema, &group.batches)
                .and_then(|batch| file.write(&batch))
                .map_err(encoding_failed),
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        match &self.file {
            File::Parquet(file, _) => file.bytes_written() as u64,
            File::Arrow(file) => file.get_ref().bytes(),
        }
    }

    pub(super) fn finish(self) -> Result<(PartEntry, Option<Bytes>)> {
        let sink = match self.file {
            File::Parquet(mut file, _) => {
                // `into_inner` would turn a failed flush into text, and lose the error's name.
                file.flush().map_err(encoding_failed)?;
                file.into_inner().map_err(encoding_failed)?
            }
            File::Arrow(file) => file.into_inner().map_err(encoding_failed)?,
        };
        sink.finish(self.rows)
    }
}

fn start_parquet(
    sink: PartSink,
    schema: &SchemaRef,
    settings: PartSettings,
) -> Result<File, ParquetError> {
    let compression = match settings.compression {
        Compression::Zstd => basic::Compression::ZSTD(ZstdLevel::default()),
        Compression::Lz4 => basic::Compression::LZ4_RAW,
        Compression::None => basic::Compression::UNCOMPRESSED,
    };
    let mut properties = WriterProperties::builder().set_compression(compression);
    if schema.field_with_name(ROW_SEQ).is_ok_and(|field| field.data_type() == &DataType::Int64) {
        // It counts up, so its steps take almost no room, where a dictionary would take the most.
        properties = properties
            .set_column_dictionary_enabled(ROW_SEQ.into(), false)
            .set_column_encoding(ROW_SEQ.into(), basic::Encoding::DELTA_BINARY_PACKED);
    }
    let writer = ArrowWriter::try_new(sink, Arc::clone(schema), Some(properties.build()))?;
    let (file, columns) = writer.into_serialized_writer()?;
    Ok(File::Parquet(Box::new(file), columns))
}

fn start_arrow(
    sink: PartSink,
    schema: &SchemaRef,
    settings: PartSettings,
) -> Result<File, ArrowError> {
    let options = IpcWriteOptions::default().try_with_compression(match settings.compression {
        Compression::Zstd => Some(CompressionType::ZSTD),
        Compression::Lz4 => Some(CompressionType::LZ4_FRAME),
        Compression::None => None,
    })?;
    Ok(File::Arrow(Box::new(FileWriter::try_new_with_options(sink, schema, options)?)))
}

fn write_row_group(
    file: &mut SerializedFileWriter<PartSink>,
    factory: &ArrowRowGroupWriterFactory,
    schema: &SchemaRef,
    group: &Group,
) -> Result<(), ParquetError> {
    // A nested column has a writer for each of its leaves.
    let mut columns: Vec<(usize, Vec<ArrowColumnWriter>)> =
        (0..schema.fields().len()).map(|place| (place, Vec::new())).collect();
    let writers = factory.create_column_writers(file.flushed_row_groups().len())?;
    for (leaf, writer) in writers.into_iter().enumerate() {
        columns[file.schema_descr().get_column_root_idx(leaf)].1.push(writer);
    }
    let encode = |(place, mut writers): (usize, Vec<ArrowColumnWriter>)| {
        for batch in &group.batches {
            let leaves = compute_leaves(schema.field(place), batch.column(place))?;
            writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
        }
        let has_nan = group.batches.iter().any(|batch| holds_nan(&batch.column(place).to_data()));
        let close = |writer: ArrowColumnWriter| {
            if has_nan { without_bounds(writer.close()?) } else { writer.close() }
        };
        writers.into_iter().map(close).collect::<Result<Vec<_>, _>>()
    };
    let encoded = if group.bytes < PARALLEL_BYTES {
        columns.into_iter().map(encode).collect()
    } else {
        parallel::map(columns, encode)
    };
    let mut row_group = file.next_row_group()?;
    for chunks in encoded {
        chunks?.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut row_group))?;
    }
    row_group.close().map(drop)
}

fn holds_nan(data: &ArrayData) -> bool {
    let column = || make_array(data.clone());
    match data.data_type() {
        DataType::Float16 => {
            column().as_primitive::<Float16Type>().values().iter().any(|v| v.is_nan())
        }
        DataType::Float32 => {
            column().as_primitive::<Float32Type>().values().iter().any(|v| v.is_nan())
        }
        DataType::Float64 => {
            column().as_primitive::<Float64Type>().values().iter().any(|v| v.is_nan())
        }
        _ => data.child_data().iter().any(holds_nan),
    }
}

/// Parquet leaves NaN out of a column's bounds, so a reader that trusts them would skip its rows.
fn without_bounds(mut chunk: ArrowColumnChunk) -> Result<ArrowColumnChunk, ParquetError> {
    let closed = chunk.close_mut();
    closed.metadata = closed.metadata.clone().into_builder().clear_statistics().build()?;
    closed.column_index = None;
    Ok(chunk)
}
