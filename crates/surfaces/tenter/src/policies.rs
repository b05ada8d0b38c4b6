//! Puts the policies of `tenter.toml` in the store.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tenter_core::{
    DataId, Error, ErrorName, Result, declaration::Protection, history::History, text::nearest,
};
use tenter_store::Removals;
use tenter_token::Admission;

use crate::{Store, store::SUGGESTION_LIKENESS};

type Protections = BTreeMap<DataId, Protection>;

/// How one dataset stands towards restricted tokens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Applied {
    /// The dataset.
    pub data_id: DataId,
    /// `policy`, `declassified`, `closed`, `broken`, or `open` if it has just lost its protection.
    pub state: &'static str,
    /// Whether this changed what the store holds for it.
    pub changed: bool,
    /// Why it is closed or broken.
    pub error: Option<Error>,
}

impl Store {
    /// Makes the store's policies those of `tenter.toml`, removing any others, and checks each.
    ///
    /// A broken policy is stored too, since that is what closes its dataset.
    pub fn apply(&self, admission: &Admission) -> Result<Vec<Applied>> {
        let (declared, ids) = (self.declared.protections(), self.known_ids()?);
        let was_guarded = |id: &&DataId| {
            self.versions.closure(admission, id).is_ok_and(|closed| closed.is_some())
        };
        self.refuse_slips(&declared, &self.versions.protections(admission).or_else(lost_as_none)?)?;
        let closed = BTreeSet::from_iter(ids.iter().filter(was_guarded));
        let (before, mut applied) =
            (self.versions.apply(admission, &declared, Removals::Applied)?, Vec::new());
        for id in BTreeSet::from_iter(ids.iter().chain(before.keys())) {
            let error = self.versions.closure(admission, id).unwrap_or_else(Some);
            let changed = before.get(id) != declared.get(id);
            let state = match (declared.get(id), &error) {
                (_, Some(error)) if error.name() == ErrorName::PolicyInvalid => "broken",
                (_, Some(_)) => "closed",
                (Some(Protection::Policy(_)), None) => "policy",
                (Some(Protection::Declassified), None) => "declassified",
                (None, None) if (changed && ids.contains(id)) || closed.contains(id) => "open",
                (None, None) => continue,
            };
            applied.push(Applied { data_id: id.clone(), state, changed, error });
        }
        Ok(applied)
    }

    /// A misspelt name would take a policy from its dataset and give it to none.
    fn refuse_slips(&self, declared: &Protections, stored: &Protections) -> Result<()> {
        let dropped = || stored.keys().filter(|id| !declared.contains_key(*id));
        for id in declared.keys().filter(|id| !self.declared.is_run(id)) {
            if let Some((meant, SUGGESTION_LIKENESS..)) = nearest(id.as_str(), dropped())
                && self.versions.head(id)?.is_none()
            {
                return Err(ErrorName::DeclarationInvalid
                    .with(format!("tenter.toml drops the policy of {meant}, and has one for {id}, which is no dataset"))
                    .with_hint("correct the name; to do both, publish the new dataset first"));
            }
        }
        Ok(())
    }

    /// Why the policy of `id` is not in force as declared, if it is not.
    pub(crate) fn policy_fault(&self, admission: &Admission, id: &DataId) -> Option<Error> {
        let stored = self.versions.protections(admission).ok()?;
        let declared = self.declared.datasets.get(id).and_then(|declared| declared.policy.clone());
        if declared.is_some_and(|policy| stored.get(id) != Some(&Protection::Policy(policy))) {
            let error = ErrorName::PolicyInvalid
                .with(format!("the store does not hold the policy that tenter.toml gives {id}"));
            return Some(error.with_hint(
                "run `tenter apply`; until then other projects may read it without that policy",
            ));
        }
        self.versions
            .closure(admission, id)
            .ok()?
            .filter(|error| error.name() == ErrorName::PolicyInvalid)
    }
}

/// Applying is also how a store that has lost its policies gets them again.
fn lost_as_none(error: Error) -> Result<Protections> {
    if error.name() == ErrorName::StoreCorrupt { Ok(Protections::new()) } else { Err(error) }
}
