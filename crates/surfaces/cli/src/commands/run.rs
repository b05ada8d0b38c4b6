//! `run` and `status`.

use serde_json::{Value, json};
use tenter::{
    CommitKind, DataId, DatasetStatus, ErrorKind, Health, Outcome as Ending, Report, RunOptions,
};
use tenter_core::text::listed;

use super::{Session, cut::since, write::describe};
use crate::{
    args::{Format, Run},
    failure::{Failure, Outcome},
    output::Listing,
    terminal::{self, Activity},
};

impl Session<'_> {
    pub(super) fn run(self, run: Run) -> Outcome {
        let mut options = RunOptions::default();
        options.only = run.ids.iter().map(DataId::new).collect::<Result<_, _>>()?;
        options.force = run.force;
        let (activity, mut printed) = (Activity::spinner("running"), Ok(()));
        let reports = self.store.run_once(&self.caller, &options, |report| {
            activity.pause(|| {
                if self.output.format == Format::Table && printed.is_ok() {
                    printed = self.output.line(summary(report)).and_then(|()| self.output.flush());
                }
                failure(report).into_iter().for_each(terminal::error);
            });
        })?;
        drop(activity);
        if reports.is_empty() {
            terminal::note("tenter.toml derives no dataset; give one a block with `sql`");
        }
        if self.output.format != Format::Table {
            let documents: Vec<_> = reports.iter().map(report_document).collect();
            let row = |d: &Value| {
                [
                    &d["data_id"],
                    &d["outcome"],
                    &d["revision"]["revision"],
                    &d["revision"]["output_version"],
                    &d["error"]["name"],
                ]
                .map(Value::clone)
            };
            let columns = ["dataset", "outcome", "revision", "version", "error"];
            printed = self
                .output
                .list(&documents, Listing { columns, rows: documents.iter().map(row).collect() });
        }
        // A retry is worth it only if it could mend every failure.
        let kinds = || reports.iter().filter_map(failure).map(|error| error.name().kind());
        match kinds().next() {
            None => printed,
            Some(_) if kinds().all(|kind| kind == ErrorKind::Transient) => {
                Err(Failure::Reported(ErrorKind::Transient))
            }
            Some(_) => Err(Failure::Reported(ErrorKind::Refused)),
        }
    }

    pub(super) fn status(self) -> Outcome {
        let statuses = self.store.status(&self.caller)?;
        let row = |status: &DatasetStatus| {
            [json!(status.data_id), json!(status.state), json!(detail(status))]
        };
        let listing = Listing {
            columns: ["dataset", "state", "detail"],
            rows: statuses.iter().map(row).collect(),
        };
        let printed = self.output.list(&statuses, listing);
        if statuses.iter().any(|status| status.alert) {
            Err(Failure::Reported(ErrorKind::Refused))
        } else {
            printed
        }
    }
}

fn failure(report: &Report) -> Option<&tenter::Error> {
    match &report.outcome {
        Ending::Failed(error) => Some(error),
        _ => None,
    }
}

fn outcome_word(outcome: &Ending) -> &'static str {
    match outcome {
        Ending::Computed(commit) => match commit.kind {
            CommitKind::Published { .. } => "published",
            CommitKind::Acknowledged => "acknowledged",
            _ => "unchanged",
        },
        Ending::Current(_) => "current",
        Ending::Held(_) => "held",
        _ => "failed",
    }
}

fn summary(Report { data_id, outcome, .. }: &Report) -> String {
    match outcome {
        Ending::Computed(commit) => describe(commit),
        Ending::Held(upstream) => format!("held {data_id}: {upstream} failed"),
        _ => format!("{} {data_id}", outcome_word(outcome)),
    }
}

fn report_document(report: &Report) -> Value {
    let held_by = if let Ending::Held(upstream) = &report.outcome { Some(upstream) } else { None };
    json!({
        "data_id": report.data_id,
        "outcome": outcome_word(&report.outcome),
        "revision": report.outcome.revision(),
        "held_by": held_by,
        "error": failure(report),
    })
}

fn detail(status: &DatasetStatus) -> Option<String> {
    let when = status.since.map(|time| since(time, tenter::now())).unwrap_or_default();
    Some(match (status.state, &status.error) {
        (_, Some(error)) => format!("{error} {when}"),
        (Health::Behind, _) => {
            let inputs = listed(status.lags.iter().map(|lag| &lag.input));
            format!(
                "{inputs} moved on, {when}{}",
                if status.alert { "" } else { ", within max_lag" }
            )
        }
        (Health::Stale, _) => format!("no revision {when}, past max_lag"),
        (Health::Outdated, _) => "its head was not built by its present definition".to_owned(),
        (Health::Unbuilt, _) => "it has no version yet".to_owned(),
        _ => return None,
    })
}
