//! `cargo run --example tour -- NAME` runs one example. Each has a twin in `examples/python`.
#![allow(clippy::print_stdout)]

mod backtest;
mod cron_job;
mod derived_join;
mod live_and_replay;
mod publish_once;
mod publish_then_load;

use std::sync::Arc;

use tenter::arrow::array::{Int64Array, RecordBatch};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn main() -> Outcome {
    match std::env::args().nth(1).as_deref() {
        Some("backtest") => backtest::run(),
        Some("cron_job") => cron_job::run(),
        Some("derived_join") => derived_join::run(),
        Some("live_and_replay") => live_and_replay::run(),
        Some("publish_once") => publish_once::run(),
        Some("publish_then_load") => publish_then_load::run(),
        _ => Err("name one of the files beside this one".into()),
    }
}

/// A table with one column of integers.
fn integers(name: &str, values: &[i64]) -> tenter::Result<RecordBatch> {
    let column = Arc::new(Int64Array::from(values.to_vec()));
    RecordBatch::try_from_iter([(name, column as _)])
        .map_err(|cause| tenter::ErrorName::NodeFailed.with(cause.to_string()))
}
