//! Reads files as rows. `docs/input.md` gives the rules.
//!
//! Text is read twice: once to learn each column's type from the whole file, and once to build the
//! columns. Neither pass holds more than a few chunks.

mod cells;
mod chunks;
mod columnar;
mod csv;
mod json;
mod legacy_parquet;
mod options;
mod source;

use arrow::datatypes::Schema;
pub use options::{DateOrder, DecimalMark, FileFormat, Progress, ReadOptions};
pub use source::Source;
use tenter_core::Result;
use tenter_layout::Rows;

/// The most columns in a text file.
const MAX_COLUMNS: usize = 16_384;

pub struct Decoded {
    pub rows: Rows,
    /// What was assumed or skipped. Nothing is dropped or changed without one.
    pub notes: Vec<String>,
}

/// Reads `source`. A text file's columns take their types from `known` where it has them.
pub fn decode(source: Source, options: &ReadOptions, known: Option<&Schema>) -> Result<Decoded> {
    let name = source.name().to_owned();
    let source = source.reporting(options.progress.clone());
    let decoded = source.format(options).and_then(|format| match format {
        FileFormat::Csv => csv::decode(source, options, None, known),
        FileFormat::Tsv => csv::decode(source, options, Some(b'\t'), known),
        FileFormat::Json => json::decode(source, options, known),
        FileFormat::Parquet => columnar::parquet(source),
        FileFormat::Arrow => columnar::arrow(source),
    });
    let Decoded { rows, notes } = decoded.map_err(|error| error.at(&name))?;
    let notes = notes.iter().map(|note| format!("{name}: {note}")).collect();
    let schema = rows.schema().clone();
    let batches = rows.map(move |batch| batch.map_err(|error| error.at(&name)));
    Ok(Decoded { rows: Rows::new(schema, batches), notes })
}
