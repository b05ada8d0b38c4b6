//! Compiles the datasets that `tenter.toml` derives, and runs them.

use std::{collections::BTreeMap, sync::Arc};

use tenter_core::{DataId, ErrorName, Result};
use tenter_run::{Derivation, Pass, Report, recipe_of};
use tenter_sql::{Query, Table};
use tenter_token::Admission;

use crate::{Store, system::System};

/// Which declared datasets to run, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// Only these. Empty means all.
    pub only: Vec<DataId>,
    /// Compute even where the inputs and the SQL are unchanged.
    pub force: bool,
}

impl Store {
    /// Brings declared datasets up to date, once, telling `report` of each as it ends.
    ///
    /// A dataset's failure is in its report. An error here means that nothing ran.
    pub fn run_once(
        &self,
        admission: &Admission,
        options: &RunOptions,
        mut report: impl FnMut(&Report),
    ) -> Result<Vec<Report>> {
        let is_selected = self.selection(admission, options)?;
        let pass = Pass { store: &*self.versions, admission, clock: &System, force: options.force };
        let (derivations, mut reports) = (self.derivations(), Vec::new());
        pass.run(&derivations, is_selected, |ended| {
            self.remember(&ended, &derivations[&ended.data_id]);
            report(&ended);
            reports.push(ended);
        })?;
        Ok(reports)
    }

    fn selection(
        &self,
        admission: &Admission,
        options: &RunOptions,
    ) -> Result<impl Fn(&DataId) -> bool + use<>> {
        let only = self.ids(admission, &options.only)?;
        if let Some(id) = only.iter().find(|id| self.declared.sql_of(id).is_none()) {
            let error =
                ErrorName::DatasetNotFound.with(format!("tenter.toml does not derive {id}"));
            return Err(error.with_hint("name a dataset whose block has `sql`"));
        }
        Ok(move |id: &DataId| only.is_empty() || only.contains(id))
    }

    pub(crate) fn derivations(&self) -> BTreeMap<DataId, Result<Derivation>> {
        let compile = |(id, sql): (&DataId, &str)| {
            (id.clone(), self.compile(id, sql).map_err(|error| error.at(id)))
        };
        self.declared.derived().map(compile).collect()
    }

    fn compile(&self, id: &DataId, sql: &str) -> Result<Derivation> {
        let (query, engine) = (Query::parse(sql)?, self.engine());
        // New checks must be run against the result, so they are part of the recipe.
        let checks =
            serde_json::json!(self.declared.datasets.get(id).map(|declared| &declared.checks));
        Ok(Derivation {
            id: id.clone(),
            inputs: query.tables().to_vec(),
            recipe: recipe_of(&format!("{checks}{}", query.canonical_text())),
            is_ordered: query.sorts(),
            step: Arc::new(move |inputs, now| {
                let tables = inputs.into_iter().map(|(id, version)| (id, Table::Stored(version)));
                engine.run(&query, tables.collect(), now)
            }),
        })
    }
}
