//! What is behind or failing.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use tenter_core::{
    DataId, Error, ErrorName, Result, Revision, Timestamp,
    declaration::dependency_order,
    history::History,
    keys::encode_segment,
    ports::Persistence,
    resolver::{Lag, lag_of},
};
use tenter_run::{Derivation, Outcome, Report};
use tenter_token::Admission;

use crate::{Store, now};

/// The state of one dataset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Health {
    /// It has seen the newest version of every input.
    Current,
    /// An input has a version that it has not seen.
    Behind,
    /// It is a source, and has had no revision within its `max_lag`.
    Stale,
    /// Its head was not built by its present definition.
    Outdated,
    /// It is declared, and has no version.
    Unbuilt,
    /// Its last run on this machine failed, or its definition is invalid.
    Failed,
    /// Its head, or the data that its head names, is missing or damaged.
    Corrupt,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One line of [`Store::status`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DatasetStatus {
    /// The dataset.
    pub data_id: DataId,
    /// Its state.
    pub state: Health,
    /// Whether someone should look: it is neither current nor behind within its `max_lag`.
    pub alert: bool,
    /// When it became behind, stale or failed.
    pub since: Option<Timestamp>,
    /// The inputs that have moved on.
    pub lags: Vec<Lag>,
    /// What failed.
    pub error: Option<Error>,
}

/// A failed run. It is old news once the head moves or the definition changes.
#[derive(Serialize, Deserialize)]
struct Failure {
    head: Option<u64>,
    recipe: Option<String>,
    since: Timestamp,
    error: Error,
}

impl Store {
    /// The state of every stored or declared dataset, sorted by id.
    pub fn status(&self, admission: &Admission) -> Result<Vec<DatasetStatus>> {
        self.versions.check(admission)?;
        let derivations = self.derivations();
        let compiled = derivations.values().flatten();
        dependency_order(
            &compiled.map(|derived| (derived.id.clone(), derived.inputs.clone())).collect(),
        )?;

        let mut statuses = Vec::new();
        for id in self.known_ids()? {
            let mut status = DatasetStatus {
                data_id: id,
                state: Health::Current,
                alert: true,
                since: None,
                lags: Vec::new(),
                error: None,
            };
            match self.assess(admission, derivations.get(&status.data_id), &mut status) {
                Err(error) if error.name() == ErrorName::StoreCorrupt => {
                    (status.state, status.alert, status.error) =
                        (Health::Corrupt, true, Some(error));
                }
                assessed => assessed?,
            }
            // A folder with no revision is what a first writer left when it died.
            if status.state != Health::Unbuilt
                || self.declared.datasets.contains_key(&status.data_id)
            {
                statuses.push(status);
            }
        }
        Ok(statuses)
    }

    fn assess(
        &self,
        admission: &Admission,
        derived: Option<&Result<Derivation>>,
        status: &mut DatasetStatus,
    ) -> Result<()> {
        let id = &status.data_id;
        let head = self.versions.head(id)?;
        if let Some(head) = &head {
            self.check_present(admission, head)?;
            status.lags = lag_of(&*self.versions, head)?;
        }
        let max_lag = self.declared.datasets.get(id).and_then(|declared| declared.max_lag);
        let is_overdue = |since| max_lag.map(|allowed| now().since(since) > allowed);
        let behind_since = status.lags.iter().map(|lag| lag.since).min();
        let failure = derived.and_then(|derived| self.standing_failure(id, head.as_ref(), derived));
        (status.state, status.since) = match (failure, derived, &head, behind_since) {
            (Some(Failure { error, since, .. }), ..) => {
                status.error = Some(error);
                (Health::Failed, Some(since))
            }
            (_, Some(Err(error)), ..) => {
                status.error = Some(error.clone());
                (Health::Failed, None)
            }
            (_, _, None, _) => (Health::Unbuilt, None),
            (_, Some(Ok(derived)), Some(head), _)
                if head.recipe.as_ref() != Some(&derived.recipe) =>
            {
                (Health::Outdated, None)
            }
            (.., Some(since)) => {
                status.alert = is_overdue(since).unwrap_or(true);
                (Health::Behind, Some(since))
            }
            (_, _, Some(head), _)
                if head.dependencies.is_empty() && is_overdue(head.as_of) == Some(true) =>
            {
                (Health::Stale, Some(head.as_of))
            }
            _ => {
                status.alert = false;
                (Health::Current, None)
            }
        };
        Ok(())
    }

    fn standing_failure(
        &self,
        id: &DataId,
        head: Option<&Arc<Revision>>,
        derived: &Result<Derivation>,
    ) -> Option<Failure> {
        let failure: Failure =
            serde_json::from_slice(&self.run_state.get(&encode_segment(id)).ok()??).ok()?;
        let stands =
            failure.head == head.map(|head| head.revision) && failure.recipe == recipe(derived);
        stands.then_some(failure)
    }

    /// Keeps a failure for `status`. The run has reported it already, so losing this loses little.
    pub(crate) fn remember(&self, report: &Report, derived: &Result<Derivation>) {
        let (id, key) = (&report.data_id, encode_segment(&report.data_id));
        let failure = match &report.outcome {
            Outcome::Failed(error) => {
                let head = self.versions.head(id).ok().flatten();
                let since = self
                    .standing_failure(id, head.as_ref(), derived)
                    .map_or_else(now, |earlier| earlier.since);
                Some(Failure {
                    head: head.map(|head| head.revision),
                    recipe: recipe(derived),
                    since,
                    error: error.clone(),
                })
            }
            Outcome::Waiting(_) => return,
            _ => None,
        };
        let _ = self.run_state.delete(&key);
        if let Some(Ok(body)) = failure.as_ref().map(serde_json::to_vec) {
            let _ = self.run_state.create(&key, &body, Persistence::Derived);
        }
    }
}

fn recipe(derived: &Result<Derivation>) -> Option<String> {
    derived.as_ref().ok().map(|derived| derived.recipe.clone())
}
