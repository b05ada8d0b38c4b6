//! One pass over a source's records, from a watermark.
//!
//! A watermark is the greatest cursor value landed, with a hash of each record that had that value.
//! The next pass starts at the same value and skips those records, so a tie loses none and repeats
//! none. With no cursor, every record ties.

use std::{
    borrow::Cow,
    cmp::Ordering,
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, BufWriter, Write},
};

use arrow::datatypes::{Field, Schema};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use tenter_connector::{Batch, Intake, Progress};
use tenter_core::{Error, ErrorName, Result, declaration::SourceDeclaration};
use tenter_decode::{FileFormat, Input, ReadOptions, Source, decode_run};
use twox_hash::XxHash3_128;

use crate::in_source_terms;

const BATCH_ROWS: u64 = 100_000;

#[derive(Serialize, Deserialize)]
struct Watermark {
    field: Option<String>,
    value: Value,
    /// Eight little-endian bytes for each record, in base64.
    seen: String,
}

/// What a source can promise about its records.
#[derive(Clone, Copy)]
pub(crate) struct Promises {
    /// They come in the cursor's order, so a long pass can land as it goes.
    pub(crate) is_sorted: bool,
    /// All that have the watermark's value come again, so one that does not has gone or changed.
    pub(crate) is_complete: bool,
}

/// How a record's cursor value compares.
pub(crate) struct Standing {
    pub(crate) is_at_start: bool,
    /// With the greatest so far. `Greater` brings the value that takes its place.
    pub(crate) rank: Ordering,
    pub(crate) value: Value,
}

impl Standing {
    pub(crate) const NO_CURSOR: Self =
        Self { is_at_start: true, rank: Ordering::Equal, value: Value::Null };
}

pub(crate) struct Sweep<'a> {
    intake: &'a mut dyn Intake,
    field: Option<String>,
    batch_rows: u64,
    promises: Promises,
    options: ReadOptions,
    /// The types that the source gives its columns.
    pub(crate) hints: Vec<Field>,
    start: Value,
    /// The hashes at `start` that this pass has not met yet.
    unmet: HashMap<u64, u32>,
    top: Value,
    top_hashes: Vec<u64>,
    is_past_start: bool,
    /// New records, a line each.
    pending: Option<(BufWriter<File>, u64)>,
}

fn spooling(cause: io::Error) -> Error {
    Error::from_io(&cause, "cannot use the temporary directory")
}

impl<'a> Sweep<'a> {
    pub(crate) fn new(
        intake: &'a mut dyn Intake,
        declared: &SourceDeclaration,
        options: &ReadOptions,
        promises: Promises,
    ) -> Result<Self> {
        let (start, hashes) = Self::resume(intake, declared.cursor.as_deref())?;
        let mut unmet = HashMap::new();
        hashes
            .as_chunks()
            .0
            .iter()
            .for_each(|&hash| *unmet.entry(u64::from_le_bytes(hash)).or_default() += 1);
        let mut options = options.clone();
        options.format = Some(FileFormat::Json);
        Ok(Self {
            intake,
            field: declared.cursor.clone(),
            batch_rows: declared.batch_rows.map_or(BATCH_ROWS, u64::from),
            promises,
            options,
            hints: Vec::new(),
            top: start.clone(),
            start,
            unmet,
            top_hashes: Vec::new(),
            is_past_start: false,
            pending: None,
        })
    }

    fn resume(intake: &mut dyn Intake, field: Option<&str>) -> Result<(Value, Vec<u8>)> {
        let Some(cursor) = intake.cursor() else { return Ok(Default::default()) };
        let saved =
            Watermark::deserialize(cursor).ok().filter(|saved| saved.field.as_deref() == field);
        if let Some((Ok(hashes), value)) =
            saved.map(|saved| (STANDARD.decode(saved.seen), saved.value))
        {
            return Ok((value, hashes));
        }
        let fault = "the `cursor` is not the one that the rows so far were landed by";
        if !intake.is_keyed() {
            return Err(ErrorName::CursorInvalid
                .with(format!("{fault}, and starting again would repeat them"))
                .with_hint("restore the `cursor`, declare a `key`, or land under a new id"));
        }
        intake.note(format!("{fault}, so the source is read from its start"));
        Ok(Default::default())
    }

    /// The watermark's value. It is null at first, and where there is no cursor.
    pub(crate) fn start(&self) -> &Value {
        &self.start
    }

    /// The greatest value so far.
    pub(crate) fn top(&self) -> &Value {
        &self.top
    }

    pub(crate) fn note(&mut self, note: String) {
        self.intake.note(note);
    }

    pub(crate) fn no_value(&self) -> Error {
        let field = self.field.as_deref().unwrap_or_default();
        ErrorName::CursorInvalid
            .with(format!("a record has no number or text in its cursor {field:?}"))
    }

    /// `record` is a JSON object whose cursor value is not below the start.
    pub(crate) fn push(&mut self, record: &str, standing: Standing) -> Result<()> {
        if standing.rank == Ordering::Greater {
            // A batch ends only between two values, so that each tie's hashes are stored once.
            if self.promises.is_sorted
                && self.pending.as_ref().is_some_and(|(_, rows)| *rows >= self.batch_rows)
            {
                self.land()?;
            }
            (self.top, self.is_past_start) = (standing.value, true);
            self.top_hashes.clear();
        }
        let hash = hash(record)?;
        if standing.rank != Ordering::Less {
            self.top_hashes.push(hash);
        }
        if let Some(count @ 1..) = self.unmet.get_mut(&hash).filter(|_| standing.is_at_start) {
            *count -= 1;
            return Ok(());
        }
        let (file, rows) = match &mut self.pending {
            Some(pending) => pending,
            none => none.insert((BufWriter::new(tempfile::tempfile().map_err(spooling)?), 0)),
        };
        *rows += 1;
        // In JSON a line end can only be layout.
        let mut line = record.split(['\n', '\r']).chain(["\n"]);
        line.try_for_each(|piece| file.write_all(piece.as_bytes())).map_err(spooling)
    }

    /// Lands what is pending.
    pub(crate) fn land(&mut self) -> Result<()> {
        let Some((file, _)) = self.pending.take() else { return Ok(()) };
        let file = file.into_inner().map_err(|cause| spooling(cause.into_error()))?;
        let stored = self.intake.schema()?;
        let typed = stored
            .iter()
            .flat_map(|stored| stored.fields())
            .filter(|field| !field.data_type().is_null());
        let known = Schema::new(
            typed.map(|field| (**field).clone()).chain(self.hints.clone()).collect::<Vec<_>>(),
        );
        let input = Input::Opened(Source::of_file("the batch (a line for each record)", file)?);
        let decoded = decode_run(&[input], &self.options, Some(&known)).map_err(in_source_terms)?;
        decoded.notes.into_iter().for_each(|note| self.intake.note(note));

        let may_return = !self.promises.is_complete && !self.is_past_start;
        let unmet = self
            .unmet
            .iter()
            .filter(|_| may_return)
            .flat_map(|(&hash, &count)| std::iter::repeat_n(hash, count as usize));
        let mut hashes: Vec<u64> = unmet.chain(self.top_hashes.iter().copied()).collect();
        hashes.sort_unstable();
        let seen =
            STANDARD.encode(hashes.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>());
        let cursor = serde_json::json!(Watermark {
            field: self.field.clone(),
            value: self.top.clone(),
            seen
        });
        self.intake.accept(Batch { rows: decoded.rows, progress: Progress::Cursor(cursor) })
    }
}

/// The order of members does not count, nor do null ones, so a new column repeats no record.
fn hash(record: &str) -> Result<u64> {
    let members: BTreeMap<Cow<'_, str>, &RawValue> =
        serde_json::from_str(record).map_err(|_| {
            ErrorName::SourceRefused
                .with("a record is not a JSON object")
                .with_hint("check the source's `records`")
        })?;
    let member = |(name, value): (&Cow<'_, str>, &&RawValue)| {
        XxHash3_128::oneshot_with_seed(
            XxHash3_128::oneshot(name.as_bytes()) as u64,
            value.get().as_bytes(),
        ) as u64
    };
    Ok(members
        .iter()
        .filter(|(_, value)| value.get() != "null")
        .map(member)
        .fold(0, u64::wrapping_add))
}
