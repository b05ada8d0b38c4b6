//! Encodes one row group in memory, apart from any file.

use std::{io, sync::Arc};

use arrow::{
    array::{ArrayData, AsArray, RecordBatch, make_array},
    compute::concat_batches,
    datatypes::{DataType, Float16Type, Float32Type, Float64Type, SchemaRef},
};
use parquet::{
    arrow::{
        ArrowSchemaConverter,
        arrow_writer::{
            ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
        },
    },
    errors::ParquetError,
    file::writer::SerializedFileWriter,
};
use tenter_core::{Result, declaration::PartFormat};

use super::{PartSettings, encoding_failed, encodings, groups::Group};
use crate::parallel;

/// Below this, starting threads costs more than they save.
const PARALLEL_BYTES: usize = 1 << 20;

pub(super) struct Encoded {
    pub(super) columns: Columns,
    pub(super) rows: usize,
    pub(super) is_last: bool,
}

pub(super) enum Columns {
    None,
    Parquet(Vec<ArrowColumnChunk>),
    Arrow(RecordBatch),
}

pub(super) fn encode(group: Group, schema: &SchemaRef, settings: PartSettings) -> Result<Encoded> {
    let columns = match settings.format {
        _ if group.rows == 0 => Columns::None,
        PartFormat::Parquet => {
            Columns::Parquet(chunks(&group, schema, settings).map_err(encoding_failed)?)
        }
        PartFormat::Arrow => {
            Columns::Arrow(concat_batches(schema, &group.batches).map_err(encoding_failed)?)
        }
    };
    Ok(Encoded { columns, rows: group.rows, is_last: group.is_last })
}

fn chunks(
    group: &Group,
    schema: &SchemaRef,
    settings: PartSettings,
) -> Result<Vec<ArrowColumnChunk>, ParquetError> {
    let properties = Arc::new(encodings::properties(group, schema, settings.compression));
    // Column writers take their properties from a file, and each group has its own.
    let root = ArrowSchemaConverter::new().convert(schema)?.root_schema_ptr();
    let file = SerializedFileWriter::new(io::sink(), root, properties)?;
    let writers =
        ArrowRowGroupWriterFactory::new(&file, Arc::clone(schema)).create_column_writers(0)?;

    // A nested column has a writer for each of its leaves.
    let mut columns: Vec<(usize, Vec<ArrowColumnWriter>)> =
        (0..schema.fields().len()).map(|place| (place, Vec::new())).collect();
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
    let threads = if group.bytes < PARALLEL_BYTES { 1 } else { parallel::workers() };
    let encoded = parallel::map_on(threads, columns, encode).into_iter();
    Ok(encoded.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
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
