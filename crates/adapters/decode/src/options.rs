use std::{fmt, str::FromStr, sync::Arc};

use tenter_core::{Error, ErrorName, Result, text::excerpt};

/// How to read a file. Whatever is left unset is worked out from the file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The kind of file.
    pub format: Option<FileFormat>,
    /// The ASCII character between cells.
    pub delimiter: Option<char>,
    /// The character before a number's fraction.
    pub decimal: Option<DecimalMark>,
    /// Whether 03/04/2026 is in April or in March.
    pub date_order: Option<DateOrder>,
    /// The line that names the columns, counted from 1. Zero means that none does.
    pub header_line: Option<u64>,
    /// A WHATWG encoding label, such as `shift_jis`.
    pub encoding: Option<String>,
    /// Told how far reading has got.
    pub progress: Option<Progress>,
}

/// A callback that is given a stage's name, the work done and the work in all.
#[derive(Clone)]
pub struct Progress(Arc<ProgressFn>);

type ProgressFn = dyn Fn(&'static str, u64, u64) -> Result<()> + Send + Sync;

impl Progress {
    /// An error from `report` stops the read.
    pub fn new(
        report: impl Fn(&'static str, u64, u64) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(report))
    }

    pub(crate) fn report(&self, stage: &'static str, done: u64, total: u64) -> Result<()> {
        self.0(stage, done, total)
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Progress")
    }
}

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileFormat {
    /// Cells between commas, semicolons, tabs or pipes.
    Csv,
    /// Cells between tabs.
    Tsv,
    /// An array of objects, or one object after another.
    Json,
    /// Apache Parquet.
    Parquet,
    /// Arrow IPC, as a file or a stream.
    Arrow,
}

/// The character before a number's fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DecimalMark {
    /// 1,234.5
    #[default]
    Point,
    /// 1.234,5
    Comma,
}

/// The order of day and month in a date that ends with its year.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DateOrder {
    /// 31/12/2026
    #[default]
    DayFirst,
    /// 12/31/2026
    MonthFirst,
}

fn not_one_of(text: &str, choices: &str) -> Error {
    ErrorName::InvalidArgument.with(format!("{} is not one of {choices}", excerpt(text)))
}

impl FromStr for FileFormat {
    type Err = Error;

    /// Reads a format's name or a file's extension.
    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "tsv" | "tab" => Ok(Self::Tsv),
            "json" | "jsonl" | "ndjson" => Ok(Self::Json),
            "parquet" | "pq" => Ok(Self::Parquet),
            "arrow" | "arrows" | "feather" | "ipc" => Ok(Self::Arrow),
            _ => Err(not_one_of(name, "csv, tsv, json, jsonl, parquet and arrow")),
        }
    }
}

impl FromStr for DecimalMark {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err(not_one_of(name, "point and comma")),
        }
    }
}

impl FromStr for DateOrder {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "dmy" => Ok(Self::DayFirst),
            "mdy" => Ok(Self::MonthFirst),
            _ => Err(not_one_of(name, "dmy and mdy")),
        }
    }
}
