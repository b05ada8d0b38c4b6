//! One pass over the declared datasets, in dependency order.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use tenter_core::{
    DataId, ErrorName, Result, Revision,
    history::History,
    resolver::{Bounds, Resolver},
};
use tenter_layout::Versions;

use crate::{Derivation, Outcome, Report, Runner, runner::When};

impl Runner {
    /// Builds each dataset once, from sources that are read once.
    pub fn pass(&self, report: impl FnMut(Report)) -> Result<()> {
        let order = self.order()?;

        // Outputs are pinned before their inputs, so that no head has seen more than the pass will.
        // A head that cannot be read fails its readers when their turn comes.
        let pinned = Pinned { store: &*self.store, heads: RefCell::default() };
        for id in order.iter().rev().chain(order.iter().flat_map(|id| self.inputs_of(id))) {
            let _ = pinned.head(id);
        }

        let report = RefCell::new(report);
        let tell =
            |id: &DataId, outcome| report.borrow_mut()(Report { data_id: id.clone(), outcome });
        let build = |derivation: &Derivation| {
            let outcome = self.build_pinned(derivation, &pinned)?;
            pinned.heads.borrow_mut().insert(derivation.id.clone(), outcome.revision().cloned());
            tell(&derivation.id, outcome);
            Ok(())
        };
        self.in_order(&order, build, tell)
    }

    /// Each dataset has its own cut: a shared one would wait for the outputs of this very pass.
    fn build_pinned(&self, derivation: &Derivation, pinned: &Pinned<'_>) -> Result<Outcome> {
        let (id, head) = (&derivation.id, pinned.head(&derivation.id)?);
        for input in derivation.inputs.iter().filter(|input| !self.declared.contains_key(*input)) {
            if pinned.head(input)?.is_none() {
                return Err(ErrorName::DatasetNotFound
                    .with(format!("{id}: its input {input} has not been published"))
                    .with_hint("publish it, or correct the name in tenter.toml"));
            }
        }
        let floors =
            derivation.floors(head.as_ref()).filter_map(|(input, floor)| Some((input, floor?)));
        let bounds = Bounds { floors: floors.collect(), ..Bounds::default() };
        let forests = Resolver::new(pinned, &bounds).resolve(&derivation.inputs)?;
        self.build(derivation, head, &forests, When::Now)
    }
}

/// The store with each head read once, so that siblings are built from the same versions.
struct Pinned<'a> {
    store: &'a dyn Versions,
    heads: RefCell<HashMap<DataId, Option<Arc<Revision>>>>,
}

impl History for Pinned<'_> {
    fn head(&self, id: &DataId) -> Result<Option<Arc<Revision>>> {
        if let Some(head) = self.heads.borrow().get(id) {
            return Ok(head.clone());
        }
        let head = self.store.head(id)?;
        self.heads.borrow_mut().insert(id.clone(), head.clone());
        Ok(head)
    }

    fn revision(&self, id: &DataId, number: u64) -> Result<Arc<Revision>> {
        self.store.revision(id, number)
    }

    fn durable_head(&self, id: &DataId) -> Result<Option<Arc<Revision>>> {
        self.store.head(id)
    }
}
