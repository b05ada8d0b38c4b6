//! SQL over the cut of the tables that a statement names.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tenter_core::{
    DataId, ErrorName, Receipt, Result, Timestamp,
    audit::Audited,
    history::History,
    resolver::{Bounds, CutEntry, Resolver},
    text::listed,
    time::rough_duration,
};
use tenter_layout::{Rows, Versions};
use tenter_sql::{Engine, Query, Table};
use tenter_token::Admission;

use crate::{Pick, Store, cut::Resolved, now};

const AUDITED_STATEMENT_BYTES: usize = 4 << 10;

/// Which versions a statement reads.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Reading {
    /// The newest that agree.
    #[default]
    Consistent,
    /// The newest that agreed at this time.
    AsOf(Timestamp),
    /// Those that an earlier read used.
    At(Receipt),
    /// Each table's newest, whether or not they agree.
    Latest,
}

/// How to run a statement.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SqlOptions {
    /// Which versions to read.
    pub reading: Reading,
    /// Refuse a cut that has left a revision unread for longer, of a table or of its ancestors.
    pub max_lag: Option<Duration>,
}

impl From<Reading> for SqlOptions {
    fn from(reading: Reading) -> Self {
        Self { reading, max_lag: None }
    }
}

/// A statement's rows, and the versions that they come from.
#[derive(Debug)]
#[non_exhaustive]
pub struct Answer {
    /// The result. It is computed as it is read, and dropping it cancels the statement.
    pub rows: Rows,
    /// The revisions that were read, sorted by id, with their ancestry if a cut was resolved.
    pub cut: Vec<CutEntry>,
    /// Reads the same data again, and says whether it was consistent.
    pub receipt: Receipt,
    /// Says which tables were read behind their heads, and why.
    pub notes: Vec<String>,
}

/// The revisions that a statement is to read.
struct Chosen {
    cut: Vec<CutEntry>,
    is_consistent: bool,
    notes: Vec<String>,
}

/// A statement whose cut is chosen and whose policies are in place, and which has read no row.
#[doc(hidden)]
pub struct Prepared {
    pub cut: Vec<CutEntry>,
    pub receipt: Receipt,
    pub notes: Vec<String>,
    pub audited: Audited,
    /// Changes whenever a policy does. It is `None` if one changed while this was prepared.
    pub policies: Option<u64>,
    query: Query,
    tables: BTreeMap<DataId, Table>,
}

impl Prepared {
    /// Also says whether the answer would be the same at any time.
    pub fn start(&mut self, memory_limit_bytes: u64) -> Result<(Rows, bool)> {
        let planned = Engine { memory_limit_bytes }.plan(
            &self.query,
            std::mem::take(&mut self.tables),
            now(),
        );
        self.audited.note(planned.and_then(|planned| {
            let is_repeatable = planned.is_repeatable;
            Ok((planned.run()?, is_repeatable))
        }))
    }
}

impl Store {
    /// Runs one read-only statement. In it, `prices.raw` and `"prices/raw"` are the same dataset.
    pub fn sql(
        &self,
        admission: &Admission,
        statement: &str,
        options: &SqlOptions,
    ) -> Result<Answer> {
        let mut prepared = self.prepare(admission, statement, options)?;
        let (rows, _) = prepared.start(self.declared.sql.memory_limit_bytes)?;
        let Prepared { cut, receipt, notes, audited, .. } = prepared;
        Ok(Answer { rows: rows.audited(audited), cut, receipt, notes })
    }

    #[doc(hidden)]
    pub fn prepare(
        &self,
        admission: &Admission,
        statement: &str,
        options: &SqlOptions,
    ) -> Result<Prepared> {
        let mut audited = self.versions.audit(admission, "sql", Vec::new())?;
        audited.read.statement =
            Some(statement[..statement.floor_char_boundary(AUDITED_STATEMENT_BYTES)].to_owned());
        let query =
            audited.note(self.versions.check(admission).and_then(|()| Query::parse(statement)))?;
        audited.read.datasets = query.tables().to_vec();
        let (roots, policies) = (
            audited.note(self.ids(admission, query.tables()))?,
            self.versions.policy_generation().ok(),
        );
        let Chosen { cut, is_consistent, notes } =
            audited.note(match (&options.reading, options.max_lag) {
                (Reading::Consistent, max_lag) => self.consistent(admission, &roots, None, max_lag),
                (Reading::AsOf(time), max_lag) => {
                    self.consistent(admission, &roots, Some(*time), max_lag)
                }
                (Reading::At(receipt), None) => self.receipted(admission, &roots, receipt),
                (Reading::Latest, None) => self.heads(admission, &roots),
                (_, Some(_)) => Err(ErrorName::InvalidArgument
                    .with("a largest lag applies only where a cut is resolved")),
            })?;
        let read = || {
            cut.iter().filter(|entry| roots.contains(entry.data_id())).map(|entry| &*entry.revision)
        };
        let open = |revision: &tenter_core::Revision| {
            Ok((revision.data_id.clone(), Table::Stored(self.versions.open(admission, revision)?)))
        };
        let (tables, receipt) =
            (audited.note(read().map(open).collect())?, Receipt::new(is_consistent, read()));
        audited.read.receipt = Some(receipt.clone());
        let policies = policies.filter(|&before| self.versions.policy_generation() == Ok(before));
        Ok(Prepared { cut, receipt, notes, audited, policies, query, tables })
    }

    fn consistent(
        &self,
        admission: &Admission,
        roots: &[DataId],
        as_of: Option<Timestamp>,
        max_lag: Option<Duration>,
    ) -> Result<Chosen> {
        let bounds = Bounds { as_of, ..Bounds::default() };
        let resolver = Resolver::new(&*self.versions, &bounds);
        let resolved = self.resolve(admission, &resolver, roots, as_of)?;
        let Resolved { forests, veil } = &resolved;
        if let Some(error) =
            forests.iter().find_map(|forest| Some(veil.error(forest.error.clone()?, &forest.roots)))
        {
            // A name that nothing has or declares is a slip, and waiting will not mend it.
            let is_unknown = |id: &&DataId| {
                !veil.shows(id)
                    || (!self.declared.datasets.contains_key(*id)
                        && self.versions.head(id) == Ok(None))
            };
            let error = match as_of {
                Some(_) if error.name() == ErrorName::CutPending => {
                    error.with_hint("`tenter log ID` shows when each dataset became known")
                }
                _ => error,
            };
            return Err(roots
                .iter()
                .find(is_unknown)
                .map_or(error, |id| self.not_found(admission, id)));
        }
        let mut notes = Vec::new();
        for forest in
            forests.iter().filter(|forest| forest.root_entries().any(|root| root.behind > 0))
        {
            notes.extend(
                resolved
                    .explain(&resolver, forest)?
                    .holds
                    .iter()
                    .filter_map(|hold| hold.note(&forest.roots)),
            );
        }
        for (entry, allowed) in forests
            .iter()
            .flat_map(|forest| &forest.cut)
            .filter_map(|entry| Some((entry, max_lag?)))
        {
            let since = resolver.behind_since(entry).map_err(|error| veil.error(error, roots))?;
            if let Some(held) = since
                .map(|since| as_of.unwrap_or_else(now).since(since))
                .filter(|&held| held > allowed)
            {
                let [held, allowed] = [held, allowed].map(rough_duration);
                return Err(ErrorName::MaxLagExceeded.with(format!(
                    "the cut of {} has left a revision of {} unread for {held}, and {allowed} is allowed",
                    listed(roots),
                    veil.name(entry.data_id())
                )));
            }
        }
        let mut cut: Vec<_> =
            resolved.into_cut().forests.into_iter().flat_map(|forest| forest.cut).collect();
        cut.sort_by(|a, b| a.data_id().cmp(b.data_id()));
        Ok(Chosen { cut, is_consistent: true, notes })
    }

    fn receipted(
        &self,
        admission: &Admission,
        roots: &[DataId],
        receipt: &Receipt,
    ) -> Result<Chosen> {
        let veil = self.veil(admission, roots)?;
        let entry = |id: &DataId| {
            let invalid =
                |why: &str| ErrorName::ReceiptInvalid.with(format!("the receipt {why} {id}"));
            let named = receipt.entries().iter().find(|entry| entry.data_id == *id);
            let named = named.ok_or_else(|| invalid("does not cover"))?;
            let foreign = || invalid("is from another store, with another history of");
            let head = self
                .history_of(&veil, id)
                .head(id)?
                .ok_or_else(|| self.not_found(admission, id))?;
            let behind = head.revision.checked_sub(named.revision).ok_or_else(foreign)?;
            let revision = Some(self.versions.revision(id, named.revision)?);
            let revision: Arc<_> = revision
                .filter(|found| found.output_version == named.version)
                .ok_or_else(foreign)?;
            Ok(CutEntry::new(veil.revision(&revision), behind))
        };
        let cut = roots.iter().map(entry).collect::<Result<_>>()?;
        let note = (!receipt.is_consistent())
            .then(|| "the receipt is of a read whose tables may not agree".to_owned());
        Ok(Chosen { cut, is_consistent: receipt.is_consistent(), notes: Vec::from_iter(note) })
    }

    fn heads(&self, admission: &Admission, roots: &[DataId]) -> Result<Chosen> {
        let entry = |id| Ok(CutEntry::new(self.revision(admission, id, Pick::Latest)?, 0));
        let note = "each table was read at its latest version, so they may not agree".to_owned();
        Ok(Chosen {
            cut: roots.iter().map(entry).collect::<Result<_>>()?,
            is_consistent: false,
            notes: vec![note],
        })
    }
}
