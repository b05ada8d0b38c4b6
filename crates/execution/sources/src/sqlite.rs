//! Rows from a SQLite table or query.

use std::{cmp::Ordering, time::Duration};

use arrow::datatypes::{DataType, Field};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, Row, params_from_iter,
    types::{Value as Sql, ValueRef},
};
use serde_json::{Map, Value};
use tenter_connector::{Intake, Source};
use tenter_core::{Error, ErrorName, Result, declaration::SourceDeclaration, text::hex};

use crate::{
    Context, quoted, subquery,
    sweep::{Promises, Standing, Sweep},
};

const BUSY_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Sqlite {
    pub(crate) path: String,
    pub(crate) declared: SourceDeclaration,
    pub(crate) context: Context,
}

impl Source for Sqlite {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        self.sweep(intake).map_err(|error| error.at(&self.path))
    }
}

impl Sqlite {
    fn sweep(&self, intake: &mut dyn Intake) -> Result<()> {
        let path = self.context.secrets.directory.join(&self.path);
        let connection =
            Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(named)?;
        connection.busy_timeout(BUSY_PATIENCE).map_err(named)?;
        let relation = self
            .declared
            .query
            .as_deref()
            .map_or_else(|| quoted(self.declared.table.as_deref().unwrap_or_default()), subquery);
        let all = connection.prepare(&format!("select * from {relation}")).map_err(named)?;
        let names: Vec<String> = all.column_names().map(str::to_owned).collect();

        let stop = intake.stop().clone();
        let mut sweep = Sweep::new(
            intake,
            &self.declared,
            &self.context.options,
            Promises { is_sorted: true, is_complete: true },
        )?;
        let hint = |column: rusqlite::Column<'_>| {
            Some(Field::new(column.name(), type_of(column.decl_type()?)?, true))
        };
        sweep.hints = all.columns().filter_map(hint).collect();
        let start = match sweep.start() {
            Value::String(text) => Sql::Text(text.clone()),
            Value::Object(real) => real
                .get("real")
                .and_then(|text| text.as_str()?.parse().ok())
                .map_or(Sql::Null, Sql::Real),
            other => other.as_i64().map_or(Sql::Null, Sql::Integer),
        };
        let text = match self.declared.cursor.as_deref().map(|name| format!("t.{}", quoted(name))) {
            None => format!("select * from {relation}"),
            Some(cursor) => {
                let wanted = if start == Sql::Null {
                    String::new()
                } else {
                    format!("where {cursor} >= ?1 or {cursor} is null")
                };
                format!(
                    "select t.*, {cursor}, {cursor} is ?1, dense_rank() over (order by {cursor}) from {relation} as t {wanted} order by {cursor}"
                )
            }
        };
        let mut statement = connection.prepare(&text).map_err(named)?;
        let mut rows = statement
            .query(params_from_iter(self.declared.cursor.as_ref().map(|_| start)))
            .map_err(named)?;
        let (width, mut last_rank) = (names.len(), 0);
        while let Some(row) = rows.next().map_err(named)? {
            stop.check()?;
            let cell = |(place, name): (usize, &String)| {
                Ok((
                    name.clone(),
                    json_of(row, place)
                        .map_err(|error| error.at(format_args!("column {name:?}")))?,
                ))
            };
            let record =
                Value::Object(names.iter().enumerate().map(cell).collect::<Result<Map<_, _>>>()?)
                    .to_string();
            let mut standing = Standing::NO_CURSOR;
            if self.declared.cursor.is_some() {
                let value = match row.get_ref(width).map_err(named)? {
                    ValueRef::Null | ValueRef::Blob(_) => return Err(sweep.no_value()),
                    // As text, since JSON readers may be a bit out, and the tie would then be lost.
                    ValueRef::Real(number) => serde_json::json!({"real": format!("{number:e}")}),
                    _ => json_of(row, width)?,
                };
                let (is_at_start, rank): (bool, i64) =
                    (row.get(width + 1).map_err(named)?, row.get(width + 2).map_err(named)?);
                let rises = std::mem::replace(&mut last_rank, rank) != rank && !is_at_start;
                standing = Standing {
                    is_at_start,
                    rank: if rises { Ordering::Greater } else { Ordering::Equal },
                    value,
                };
            }
            sweep.push(&record, standing)?;
        }
        sweep.land()
    }
}

/// By SQLite's own rules of affinity. Dates are left to their text, which has no one form.
fn type_of(declared: &str) -> Option<DataType> {
    let kinds = [
        ("INT", DataType::Int64),
        ("CHAR CLOB TEXT JSON", DataType::Utf8),
        ("BLOB", DataType::Binary),
        ("REAL FLOA DOUB DEC NUM", DataType::Float64),
        ("BOOL", DataType::Boolean),
    ];
    let declared = declared.to_ascii_uppercase();
    kinds
        .into_iter()
        .find(|(words, _)| words.split(' ').any(|word| declared.contains(word)))
        .map(|(_, kind)| kind)
}

fn json_of(row: &Row<'_>, place: usize) -> Result<Value> {
    Ok(match row.get_ref(place).map_err(named)? {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) if number.is_finite() => number.into(),
        ValueRef::Real(number) => number.to_string().into(),
        ValueRef::Text(bytes) => std::str::from_utf8(bytes)
            .map_err(|_| {
                ErrorName::InputMalformed
                    .with("some text is not UTF-8")
                    .with_hint("cast it to a blob in a `query`")
            })?
            .into(),
        ValueRef::Blob(bytes) => Value::String(format!("\\x{}", hex(bytes))),
    })
}

fn named(cause: rusqlite::Error) -> Error {
    let message = match &cause {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        other => other.to_string(),
    };
    match cause.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            ErrorName::SourceUnavailable.with(message)
        }
        Some(ErrorCode::CannotOpen) => ErrorName::FileUnavailable.with(message),
        _ => ErrorName::SourceRefused.with(message),
    }
}
