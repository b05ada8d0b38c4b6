//! Delimited text.

mod header;
mod records;

use std::sync::Arc;

use arrow::{
    array::RecordBatch,
    datatypes::{Field, Schema, SchemaRef},
};
use header::Header;
pub(crate) use records::LINE_END_STAND_INS;
use records::{Cell, Records};
use tenter_core::{ErrorName, Result, text::counted};
use tenter_layout::Rows;

use crate::{
    Decoded, FileFormat, ReadOptions, Source,
    cells::{ColumnBuilder, Conventions, Evidence, Reading, misfit_error},
    chunks::{Boundary, Chunk, Text, line_ends, malformed},
};

/// What the first pass learns.
#[derive(Default)]
struct Survey {
    columns: Vec<Evidence>,
    /// Where every cell is quoted, `""` is the only way to write null.
    has_unquoted_cells: bool,
    skipped: Skipped,
}

#[derive(Clone, Copy, Default)]
struct Skipped {
    empty_rows: u64,
    headers: u64,
}

struct Column {
    place: usize,
    name: String,
    reading: Reading,
}

pub(crate) fn decode(
    source: Source,
    options: &ReadOptions,
    format: FileFormat,
    known: Option<&Schema>,
) -> Result<Decoded> {
    let mut notes = Vec::new();
    let (text, (header, survey)) = Text::survey(source, options, &mut notes, |text| {
        let (sample, is_whole) = text.sample()?;
        let header = header::find(&sample, is_whole, options, format)?;
        let survey = survey(text, &header)?;
        Ok((header, survey))
    })?;
    notes.extend_from_slice(&header.notes);
    let Skipped { empty_rows, headers } = survey.skipped;
    for (count, what) in [(empty_rows, "empty row"), (headers, "repeated header line")] {
        notes.extend((count > 0).then(|| format!("skipped {}", counted(count, what))));
    }

    let columns = choose_columns(&header, &survey, options, known, &mut notes)?;
    let field = |column: &Column| Field::new(&column.name, column.reading.data_type.clone(), true);
    let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
    let (preamble, boundary, batch_schema) =
        (header.preamble.clone(), boundary(&header), Arc::clone(&schema));
    let build =
        move |chunk| build(&chunk, &header, &columns, survey.has_unquoted_cells, &batch_schema);
    let batches = text.map_chunks("reading", &preamble, boundary, build);
    Ok(Decoded { rows: Rows::new(schema, batches), notes })
}

fn boundary(header: &Header) -> Boundary {
    let dialect = header.dialect;
    Arc::new(move |bytes| records::boundary(bytes, dialect))
}

fn survey(text: &Text, header: &Header) -> Result<Survey> {
    let blank = || Survey { columns: vec![Evidence::default(); header.width], ..Survey::default() };
    let survey_chunk = |chunk: Chunk| {
        let mut survey = blank();
        survey.skipped = each_row(&chunk, header, |offset, cells| {
            for (cell, column) in cells.iter().zip(&mut survey.columns) {
                survey.has_unquoted_cells |= !cell.is_quoted;
                if cell.is_quoted {
                    column.has_quoted_cells = true;
                } else if header.dialect.is_sheet && !cell.is_empty() {
                    column.observe_literal(&cell.text());
                    continue;
                }
                column.observe(&cell.text(), || chunk.line_at(offset));
            }
            Ok(())
        })?;
        Ok(survey)
    };
    let mut whole = blank();
    for part in text.map_chunks("scanning", &header.preamble, boundary(header), survey_chunk) {
        let part = part?;
        whole.has_unquoted_cells |= part.has_unquoted_cells;
        whole.skipped.empty_rows += part.skipped.empty_rows;
        whole.skipped.headers += part.skipped.headers;
        whole.columns.iter_mut().zip(part.columns).for_each(|(all, some)| all.merge(some));
    }
    whole.columns.iter_mut().for_each(|column| column.has_quoted_cells &= whole.has_unquoted_cells);
    Ok(whole)
}

fn choose_columns(
    header: &Header,
    survey: &Survey,
    options: &ReadOptions,
    known: Option<&Schema>,
    notes: &mut Vec<String>,
) -> Result<Vec<Column>> {
    // A delimiter at the end of each line makes a column with no name and nothing in it.
    let is_real = |&place: &usize| {
        header.cells.get(place).is_none_or(|name| !name.is_empty())
            || !survey.columns[place].is_blank()
    };
    let places: Vec<usize> = (0..header.width).filter(is_real).collect();
    // With no header, a dataset of the same width supplies the names.
    let by_position = known.filter(|known| known.fields().len() == header.width);
    let written = |&place: &usize| match header.cells.get(place) {
        Some(name) => name.as_str(),
        None => by_position.map_or("", |known| known.field(place).name()),
    };
    let names = header::distinct_names(&places.iter().map(written).collect::<Vec<_>>(), notes);

    let evidence: Vec<&Evidence> = survey.columns.iter().collect();
    let conventions = Conventions::of(&evidence, options, header.dialect.delimiter == b';');
    let column = |(place, name): (usize, String)| {
        let known = known.and_then(|known| known.field_with_name(&name).ok());
        let known = options.type_of(&name).or(known.map(Field::data_type));
        let reading = conventions.read(&name, evidence[place], known)?;
        notes.extend(reading.note(&name, evidence[place]));
        Ok(Column { place, name, reading })
    };
    places.into_iter().zip(names).map(column).collect()
}

fn build(
    chunk: &Chunk,
    header: &Header,
    columns: &[Column],
    quotes_mean_text: bool,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let rows =
        line_ends(chunk.text.as_bytes()).min((chunk.text.len() / header.width) as u64) as usize + 1;
    let mut builders: Vec<_> =
        columns.iter().map(|c| ColumnBuilder::new(&c.reading, rows)).collect();
    each_row(chunk, header, |offset, cells| {
        for (column, builder) in columns.iter().zip(&mut builders) {
            let cell = &cells[column.place];
            if cell.is_empty() && !(cell.is_quoted && quotes_mean_text) {
                builder.push_null();
            } else if builder.push(&cell.text()).is_none() {
                let all = columns.iter().map(|column| (column.name.as_str(), &column.reading));
                return Err(misfit_error(
                    chunk.line_at(offset),
                    &cell.text(),
                    (&column.name, &column.reading),
                    all,
                ));
            }
        }
        Ok(())
    })?;
    let arrays = builders.into_iter().map(ColumnBuilder::finish).collect::<Result<_>>()?;
    RecordBatch::try_new(Arc::clone(schema), arrays)
        .map_err(|cause| ErrorName::Internal.with(cause.to_string()))
}

/// Calls `visit` with the offset and the cells of each row of data.
#[inline]
fn each_row(
    chunk: &Chunk,
    header: &Header,
    mut visit: impl FnMut(usize, &[Cell<'_>]) -> Result<()>,
) -> Result<Skipped> {
    let (mut records, mut cells) = (Records::new(&chunk.text, header.dialect), Vec::new());
    let mut skipped = Skipped::default();
    while let Some(offset) =
        records.read(&mut cells).map_err(|(at, fault)| chunk.malformed_at(at, fault))?
    {
        // In a file of one column, `""` is how a row with no value is written.
        if cells.iter().all(Cell::is_blank) && !(header.width == 1 && cells[0].is_quoted) {
            skipped.empty_rows += u64::from(cells.len() > 1 || header.width == 1);
        } else if cells.len() < header.width || !cells[header.width..].iter().all(Cell::is_blank) {
            let (width, count) = (header.width, counted(cells.len() as u64, "cell"));
            let fault = match header.cells.get(cells.len()) {
                Some(name) => {
                    format!("{count}, where the header has {width}: column {name:?} is missing")
                }
                None if cells.len() < width => format!("{count}, where the first row has {width}"),
                None => format!(
                    "{count}, where the header has {width}: column {} has no name",
                    width + 1
                ),
            };
            let hint =
                "quote a cell that holds the delimiter; see also --delimiter and --header-line";
            return Err(malformed(chunk.line_at(offset), fault).with_hint(hint));
        } else if header.cells.len() > 1
            && cells.iter().zip(&header.cells).all(|(cell, name)| cell.text().trim() == name)
        {
            skipped.headers += 1;
        } else {
            visit(offset, &cells)?;
        }
    }
    Ok(skipped)
}
