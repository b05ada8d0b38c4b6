//! The policies that bind every reader of a store. They are kept in it, so that they go where it goes.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use tenter_core::{
    DataId, ErrorName, FORMAT_VERSION, Result, codec::Document, declaration::Protection,
};
use tenter_token::Admission;

use crate::Store;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Policies {
    format_version: u32,
    /// One more with each change.
    pub(crate) generation: u64,
    /// For the `hash` mask. It never changes, so that a hash means the same in every dataset and version.
    pub(crate) mask_key: String,
    pub(crate) datasets: BTreeMap<DataId, Protection>,
}

impl Document for Policies {
    const KIND: Option<&'static str> = Some("policies");

    fn fault(&self) -> Option<String> {
        (self.mask_key.len() < 32).then(|| "its `mask_key` is too short".to_owned())
    }
}

/// What becomes of a stored policy that is no longer declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removals {
    Kept,
    Applied,
}

impl Store {
    /// A store has this document from its start, so one that has lost it is damaged, and not open to all.
    pub(crate) fn policies(&self) -> Result<Arc<Policies>> {
        self.policies.read(&*self.env.objects, |policies| policies)?.ok_or_else(|| {
            ErrorName::StoreCorrupt
                .with("the store's policies are missing")
                .with_hint("`tenter apply` writes them again")
        })
    }

    pub(crate) fn new_policies(env: &crate::Environment) -> Result<Policies> {
        let mask_key = (0..4).map(|_| env.entropy.name()).collect::<Result<_>>()?;
        Ok(Policies {
            format_version: FORMAT_VERSION,
            generation: 1,
            mask_key,
            datasets: BTreeMap::new(),
        })
    }

    /// Changes whenever a policy does.
    pub fn policy_generation(&self) -> Result<u64> {
        Ok(self.policies()?.generation)
    }

    pub fn protections(&self, admission: &Admission) -> Result<BTreeMap<DataId, Protection>> {
        self.check(admission)?;
        admission.require_admin("listing policies")?;
        Ok(self.policies()?.datasets.clone())
    }

    /// Stores `declared`, and gives what the store held before.
    pub fn apply(
        &self,
        admission: &Admission,
        declared: &BTreeMap<DataId, Protection>,
        removals: Removals,
    ) -> Result<BTreeMap<DataId, Protection>> {
        self.check(admission)?;
        admission.require_admin("applying policies")?;
        let mut before = BTreeMap::new();
        self.policies.update(&*self.env.objects, |old| {
            let mut policies = old.map_or_else(|| Self::new_policies(&self.env), Ok)?;
            before.clone_from(&policies.datasets);
            // Dropping `declassify` can only close a dataset, so it never waits.
            policies
                .datasets
                .retain(|_, kept| removals == Removals::Kept && *kept != Protection::Declassified);
            policies.datasets.extend(declared.clone());
            policies.generation += u64::from(policies.datasets != before);
            Ok(policies)
        })?;
        Ok(before)
    }
}
