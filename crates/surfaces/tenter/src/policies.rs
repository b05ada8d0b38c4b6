//! Puts the policies of `tenter.toml` in the store.

use std::collections::BTreeSet;

use serde::Serialize;
use tenter_core::{DataId, Error, ErrorName, Result, declaration::Protection};
use tenter_store::Removals;
use tenter_token::Admission;

use crate::Store;

/// How one dataset stands towards restricted tokens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Applied {
    /// The dataset.
    pub data_id: DataId,
    /// `policy`, `declassified`, `closed`, `broken`, or `open` if its policy has just been removed.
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
        let declared = self.declared.protections();
        let before = self.versions.apply(admission, &declared, Removals::Applied)?;
        let (mut applied, ids) = (Vec::new(), self.known_ids()?);
        for id in BTreeSet::from_iter(ids.iter().chain(before.keys())) {
            let error = self.versions.closure(admission, id).unwrap_or_else(Some);
            let changed = before.get(id) != declared.get(id);
            let state = match (declared.get(id), &error) {
                (_, Some(error)) if error.name() == ErrorName::PolicyInvalid => "broken",
                (_, Some(_)) => "closed",
                (Some(Protection::Policy(_)), None) => "policy",
                (Some(Protection::Declassified), None) => "declassified",
                (None, None) if changed => "open",
                (None, None) => continue,
            };
            applied.push(Applied { data_id: id.clone(), state, changed, error });
        }
        Ok(applied)
    }
}
