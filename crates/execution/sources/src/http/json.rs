//! Looks into a reply without rebuilding it, so that numbers keep their digits.

use std::{cmp::Ordering, collections::HashMap};

use chrono::DateTime;
use serde_json::value::RawValue;
use tenter_core::{
    ErrorName, Result, Timestamp,
    text::{excerpt, listed},
};

fn members(object: &str) -> Option<HashMap<String, &RawValue>> {
    serde_json::from_str(object).ok()
}

fn items(array: &str) -> Option<Vec<&str>> {
    Some(
        serde_json::from_str::<Vec<&RawValue>>(array)
            .ok()?
            .into_iter()
            .map(RawValue::get)
            .collect(),
    )
}

pub(super) fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    members(object)?.remove(name).map(RawValue::get)
}

/// The value at a JSON pointer (RFC 6901).
pub(super) fn at<'a>(document: &'a str, pointer: &str) -> Option<&'a str> {
    pointer.split('/').skip(1).try_fold(document, |value, step| {
        member(value, &step.replace("~1", "/").replace("~0", "~"))
            .or_else(|| items(value)?.get(step.parse::<usize>().ok()?).copied())
    })
}

/// The text of a string or of a number.
pub(super) fn scalar(value: &str) -> Option<String> {
    let is_number = value.starts_with(|first: char| first.is_ascii_digit() || first == '-');
    if is_number {
        Some(value.to_owned())
    } else {
        serde_json::from_str(value).ok().filter(|text: &String| !text.is_empty())
    }
}

/// The array at `pointer`. With none, the reply is an array or JSON Lines, or one record alone.
pub(super) fn records<'a>(body: &'a str, pointer: Option<&str>) -> Result<Vec<&'a str>> {
    let values = serde_json::Deserializer::from_str(body)
        .into_iter::<&RawValue>()
        .map(|value| value.map(RawValue::get));
    let values: Vec<&str> = values.collect::<Result<_, _>>().map_err(|cause| {
        ErrorName::SourceRefused.with(format!(
            "the answer is not JSON, at line {}, column {}",
            cause.line(),
            cause.column()
        ))
    })?;
    let absent = |fault: String| {
        let mut lists: Vec<_> = members(body)
            .into_iter()
            .flatten()
            .filter(|(_, value)| holds_records(value.get()))
            .map(|(name, _)| excerpt(&format!("/{name}")))
            .collect();
        lists.sort();
        let choices = if lists.is_empty() {
            String::new()
        } else {
            format!("; this answer has {}", listed(lists))
        };
        Err(ErrorName::SourceRefused.with(fault).with_hint(format!(
            "set `records` to a JSON pointer, or to \"\" for one record{choices}"
        )))
    };
    match (pointer, &values[..]) {
        (None, [only])
            if members(only).is_some_and(|members| {
                members.values().any(|value| holds_records(value.get()))
            }) =>
        {
            absent("the answer is an object that has an array in it".to_owned())
        }
        (None | Some(""), [only]) => Ok(items(only).unwrap_or(values)),
        (None | Some(""), _) => Ok(values),
        (Some(pointer), _) => match at(body, pointer) {
            Some("null") => Ok(Vec::new()),
            Some(found) => Ok(items(found).unwrap_or_else(|| vec![found])),
            None => absent(format!("the answer has nothing at {pointer}")),
        },
    }
}

fn holds_records(value: &str) -> bool {
    value.strip_prefix('[').is_some_and(|inside| inside.trim_start().starts_with(['{', ']']))
}

/// As numbers if both are, as instants if both are, and otherwise by their bytes.
pub(super) fn compare(a: &str, b: &str) -> Ordering {
    fn both<T: PartialOrd>(
        a: &str,
        b: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<Ordering> {
        parse(a)?.partial_cmp(&parse(b)?)
    }
    both(a, b, |text| text.parse::<i128>().ok())
        .or_else(|| both(a, b, |text| text.parse::<f64>().ok().filter(|number| number.is_finite())))
        .or_else(|| both(a, b, |text| DateTime::parse_from_rfc3339(text).ok()))
        .or_else(|| both(a, b, |text| text.parse::<Timestamp>().ok()))
        .or_else(|| both(a, b, |text| DateTime::parse_from_rfc2822(text).ok()))
        .unwrap_or_else(|| a.cmp(b))
}
