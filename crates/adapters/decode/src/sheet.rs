//! Excel workbooks. A sheet is written out as CSV, a line for each row, and then read as any other.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use chrono::Timelike;
use tenter_core::{Error, ErrorName, Result, text::listed};

use crate::{
    DecimalMark, MAX_COLUMNS, ReadOptions, Source, columnar::guarded, csv::LINE_END_STAND_INS,
};

/// Empty ones count, so that one cell in a far corner cannot fill the disk with commas.
const MAX_CELLS: u64 = 1 << 28;

type Workbook = Xlsx<BufReader<File>>;

pub(crate) fn as_csv(source: &Source, options: &ReadOptions) -> Result<Source> {
    let file = BufReader::new(source.file()?);
    let mut workbook: Workbook = guarded("Excel", || Xlsx::new(file))?;
    let name = choose(&mut workbook, options.sheet.as_deref())?;
    let mut lines = Lines::new(options.decimal.unwrap_or_default()).map_err(spooling)?;
    let mut cells = guarded("Excel", || workbook.worksheet_cells_reader(&name))?;
    let rows = u64::from(cells.dimensions().end.0) + 1;
    while let Some(cell) = guarded("Excel", || cells.next_cell_with_formula_metadata())? {
        let (row, column) = cell.pos;
        let refuse = |fault: &str| {
            ErrorName::InputMalformed.with(format!(
                "line {}, column {}: {fault}",
                u64::from(row) + 1,
                u64::from(column) + 1
            ))
        };
        if cell.value == DataRef::Empty && cell.formula.is_some() {
            return Err(refuse("a formula has never been calculated")
                .with_hint("open the workbook in a spreadsheet program, and save it"));
        }
        if row > lines.row {
            source.report("unpacking", u64::from(row).min(rows), rows)?;
        }
        if let Some(text) = lines.spell(&cell.value).map_err(refuse)? {
            lines.move_to(row, column).map_err(refuse)?;
            lines.write(&text).map_err(spooling)?;
        }
    }
    if lines.columns.is_none() {
        return Err(ErrorName::InputMalformed.with(format!("the sheet {name:?} is empty")));
    }
    Ok(Source::of_file(source.name(), lines.squared().map_err(spooling)?)?
        .reporting(options.progress.clone()))
}

fn spooling(cause: io::Error) -> Error {
    Error::from_io(&cause, "cannot use the temporary directory")
}

fn choose(workbook: &mut Workbook, wanted: Option<&str>) -> Result<String> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let quoted = |names: &[String]| listed(names.iter().map(|name| format!("{name:?}")));
    if let Some(wanted) = wanted {
        let names: Vec<_> = sheets.into_iter().map(|sheet| sheet.name).collect();
        let found = names.iter().find(|name| name.to_lowercase() == wanted.to_lowercase());
        return found.cloned().ok_or_else(|| {
            ErrorName::InvalidArgument
                .with(format!("no sheet is named {wanted:?}"))
                .with_hint(format!("there are {}", quoted(&names)))
        });
    }
    let mut filled = Vec::new();
    for sheet in sheets.into_iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        let mut cells = guarded("Excel", || workbook.worksheet_cells_reader(&sheet.name))?;
        while let Some(cell) = guarded("Excel", || cells.next_cell())? {
            if *cell.get_value() != DataRef::Empty {
                filled.push(sheet.name.clone());
                break;
            }
        }
    }
    match &filled[..] {
        [only] => Ok(only.clone()),
        [] => Err(ErrorName::InputMalformed.with("no visible sheet has anything in it")),
        _ => Err(ErrorName::InputAmbiguous
            .with(format!("the sheets {} all have cells", quoted(&filled)))
            .with_hint("pass --sheet NAME")),
    }
}

/// Rows as lines that end at their last cell. Text is quoted, and nothing else is.
struct Lines {
    file: BufWriter<File>,
    decimal: DecimalMark,
    row: u32,
    /// The column of the row's last cell.
    column: Option<u32>,
    /// The first and the last column that any row uses.
    columns: Option<(u32, u32)>,
    /// The line ends and commas that lead to the next cell.
    gap: (u32, u32),
    commas_by_line: Vec<u32>,
}

impl Lines {
    fn new(decimal: DecimalMark) -> io::Result<Self> {
        let file = BufWriter::new(tempfile::tempfile()?);
        Ok(Self {
            file,
            decimal,
            row: 0,
            column: None,
            columns: None,
            gap: (0, 0),
            commas_by_line: vec![0],
        })
    }

    fn spell(&self, value: &DataRef<'_>) -> Result<Option<String>, &'static str> {
        let quoted = |text: &str| {
            if text.contains(LINE_END_STAND_INS.map(|(_, stand_in)| stand_in)) {
                return Err("the text holds a Unicode noncharacter");
            }
            let hide = |text: String, (end, stand_in): (char, char)| {
                text.replace(end, stand_in.encode_utf8(&mut [0; 4]))
            };
            Ok(format!(
                "\"{}\"",
                LINE_END_STAND_INS.into_iter().fold(text.replace('"', "\"\""), hide)
            ))
        };
        Ok(Some(match value {
            DataRef::Empty | DataRef::SharedString("") => return Ok(None),
            DataRef::String(text) if text.is_empty() => return Ok(None),
            DataRef::SharedString(text) => quoted(text)?,
            DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
                quoted(text)?
            }
            DataRef::Error(error) => quoted(&error.to_string())?,
            DataRef::Bool(truth) => truth.to_string(),
            DataRef::Int(number) => number.to_string(),
            DataRef::DateTime(moment) => spell_moment(moment).ok_or("a date is out of range")?,
            DataRef::Float(number) => {
                let is_plain = *number == 0.0 || (1e-15..1e18).contains(&number.abs());
                let text = if is_plain { number.to_string() } else { format!("{number:e}") };
                if self.decimal == DecimalMark::Comma {
                    quoted(&text.replace('.', ","))?
                } else {
                    text
                }
            }
        }))
    }

    fn move_to(&mut self, row: u32, column: u32) -> Result<(), &'static str> {
        if (row, Some(column)) <= (self.row, self.column) {
            return Err("the cells are out of order");
        }
        let (first, last) = self
            .columns
            .map_or((column, column), |(first, last)| (first.min(column), last.max(column)));
        if last as usize >= MAX_COLUMNS
            || row >= 1 << 24
            || (u64::from(row) + 1) * u64::from(last + 1) > MAX_CELLS
        {
            return Err(
                "the sheet spans over 268 million cells; is there a stray one far from the table?",
            );
        }
        self.gap = (row - self.row, column - self.column.filter(|_| row == self.row).unwrap_or(0));
        (self.row, self.column, self.columns) = (row, Some(column), Some((first, last)));
        self.commas_by_line.resize(row as usize + 1, 0);
        self.commas_by_line[row as usize] = column;
        Ok(())
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        let (line_ends, commas) = self.gap;
        write!(
            self.file,
            "{}{}{text}",
            "\n".repeat(line_ends as usize),
            ",".repeat(commas as usize)
        )
    }

    /// The same lines, all as wide as the table, and without the empty columns to its left.
    fn squared(self) -> io::Result<File> {
        let (first, last) = self.columns.unwrap_or_default();
        let (mut ragged, mut square) =
            (self.file.into_inner()?, BufWriter::new(tempfile::tempfile()?));
        ragged.rewind()?;
        for (line, commas) in BufReader::new(ragged).split(b'\n').zip(self.commas_by_line) {
            square.write_all(line?.get(first as usize..).unwrap_or_default())?;
            writeln!(square, "{}", ",".repeat((last - commas.max(first)) as usize))?;
        }
        Ok(square.into_inner()?)
    }
}

/// A time of day and a duration become text, as they are in a CSV file.
fn spell_moment(moment: &ExcelDateTime) -> Option<String> {
    if moment.is_duration() || moment.as_f64() < 1.0 {
        let millis = (moment.as_f64() * 86_400_000.0).round() as i64;
        let (sign, seconds) = (if millis < 0 { "-" } else { "" }, millis.unsigned_abs() / 1_000);
        let fraction = Some(millis.unsigned_abs() % 1_000).filter(|&millis| millis > 0);
        let fraction = fraction.map(|millis| format!(".{millis:03}")).unwrap_or_default();
        return Some(format!(
            "{sign}{:02}:{:02}:{:02}{fraction}",
            seconds / 3_600,
            seconds / 60 % 60,
            seconds % 60
        ));
    }
    let time = moment.as_datetime()?;
    let is_midnight = (time.num_seconds_from_midnight(), time.nanosecond()) == (0, 0);
    Some(if is_midnight { time.date().to_string() } else { time.to_string() })
}
