//! One pass over the declared datasets, in dependency order.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use tenter_core::{
    DataId, ErrorName, Result, Revision,
    declaration::dependency_order,
    history::History,
    ports::Clock,
    resolver::{Bounds, Resolver},
};
use tenter_layout::Versions;
use tenter_token::Admission;

use crate::{Derivation, Outcome};

/// What became of one dataset in a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The dataset.
    pub data_id: DataId,
    /// What became of it.
    pub outcome: Outcome,
}

pub struct Pass<'a> {
    pub store: &'a dyn Versions,
    pub admission: &'a Admission,
    pub clock: &'a dyn Clock,
    /// Compute even where the inputs and the definition are unchanged.
    pub force: bool,
}

impl Pass<'_> {
    /// Builds each dataset that `is_selected`. A definition that did not compile fails by itself.
    pub fn run(
        &self,
        declared: &BTreeMap<DataId, Result<Derivation>>,
        is_selected: impl Fn(&DataId) -> bool,
        mut report: impl FnMut(Report),
    ) -> Result<()> {
        let inputs_of = |compiled: &Result<Derivation>| {
            compiled.as_ref().map_or(Vec::new(), |d| d.inputs.clone())
        };
        let inputs: BTreeMap<_, _> =
            declared.iter().map(|(id, d)| (id.clone(), inputs_of(d))).collect();
        let mut order = dependency_order(&inputs)?;
        order.retain(is_selected);

        // Outputs are pinned before their inputs, so that no head has seen more than the pass will.
        // A head that cannot be read fails its readers when their turn comes.
        let pinned = Pinned { store: self.store, heads: RefCell::default() };
        for id in order.iter().rev().chain(order.iter().flat_map(|id| &inputs[id])) {
            let _ = pinned.head(id);
        }

        let mut blamed: HashMap<&DataId, DataId> = HashMap::new();
        for id in &order {
            let outcome =
                match (inputs[id].iter().find_map(|input| blamed.get(input)), &declared[id]) {
                    (Some(upstream), _) => Outcome::Held(upstream.clone()),
                    (None, Err(error)) => Outcome::Failed(error.clone()),
                    (None, Ok(derivation)) => {
                        self.build(derivation, &pinned, declared).unwrap_or_else(Outcome::Failed)
                    }
                };
            match (&outcome, outcome.revision()) {
                (_, Some(head)) => {
                    drop(pinned.heads.borrow_mut().insert(id.clone(), Some(Arc::clone(head))))
                }
                (Outcome::Held(upstream), _) => drop(blamed.insert(id, upstream.clone())),
                _ => drop(blamed.insert(id, id.clone())),
            }
            report(Report { data_id: id.clone(), outcome });
        }
        Ok(())
    }

    /// Each dataset has its own cut: a shared one would wait for the outputs of this very pass.
    fn build(
        &self,
        derivation: &Derivation,
        pinned: &Pinned<'_>,
        declared: &BTreeMap<DataId, Result<Derivation>>,
    ) -> Result<Outcome> {
        let (id, head) = (&derivation.id, pinned.head(&derivation.id)?);
        for input in derivation.inputs.iter().filter(|input| !declared.contains_key(*input)) {
            if pinned.head(input)?.is_none() {
                return Err(ErrorName::DatasetNotFound
                    .with(format!("{id}: its input {input} has not been published"))
                    .with_hint("publish it, or correct the name in tenter.toml"));
            }
        }
        // Never build from older inputs than the head has seen.
        let seen = |input: &DataId| Some((input.clone(), head.as_ref()?.input_version(input)?));
        let bounds = Bounds {
            floors: derivation.inputs.iter().filter_map(seen).collect(),
            ..Bounds::default()
        };
        let mut inputs = Vec::new();
        for mut forest in Resolver::new(pinned, &bounds).resolve(&derivation.inputs)? {
            forest.error.take().map_or(Ok(()), |error| Err(error.at(id)))?;
            inputs.extend(forest.root_entries().map(|entry| Arc::clone(&entry.revision)));
        }
        inputs.sort_by(|a, b| a.data_id.cmp(&b.data_id));
        match head {
            Some(head) if !self.force && derivation.is_current(&head, &inputs) => {
                Ok(Outcome::Current(head))
            }
            head => derivation
                .compute(self.store, self.admission, head.as_ref(), &inputs, self.clock.now())
                .map(Outcome::Computed),
        }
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
