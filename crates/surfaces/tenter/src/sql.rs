//! SQL over the cut of the tables that a statement names.

use std::{sync::Arc, time::Duration};

use tenter_core::{
    DataId, ErrorName, Receipt, Result, Timestamp,
    history::History,
    resolver::{Bounds, CutEntry, Resolver},
    text::listed,
    time::rough_duration,
};
use tenter_layout::{Rows, Versions};
use tenter_sql::{Query, Table};
use tenter_token::Admission;

use crate::{Cut, Store, now};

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

impl Store {
    /// Runs one read-only statement. In it, `prices.raw` and `"prices/raw"` are the same dataset.
    pub fn sql(
        &self,
        admission: &Admission,
        statement: &str,
        options: &SqlOptions,
    ) -> Result<Answer> {
        self.versions.check(admission)?;
        let query = Query::parse(statement)?;
        let roots = self.ids(admission, query.tables())?;
        let Chosen { cut, is_consistent, notes } = match (&options.reading, options.max_lag) {
            (Reading::Consistent, max_lag) => self.consistent(&roots, None, max_lag)?,
            (Reading::AsOf(time), max_lag) => self.consistent(&roots, Some(*time), max_lag)?,
            (Reading::At(receipt), None) => self.receipted(&roots, receipt)?,
            (Reading::Latest, None) => self.heads(&roots)?,
            (_, Some(_)) => {
                return Err(ErrorName::InvalidArgument
                    .with("a largest lag applies only where a cut is resolved"));
            }
        };
        let read = || {
            cut.iter().filter(|entry| roots.contains(entry.data_id())).map(|entry| &*entry.revision)
        };
        let open = |revision: &tenter_core::Revision| {
            Ok((revision.data_id.clone(), Table::Stored(self.versions.open(admission, revision)?)))
        };
        let rows = self.engine().run(&query, read().map(open).collect::<Result<_>>()?, now())?;
        let receipt = Receipt::new(is_consistent, read());
        Ok(Answer { rows, cut, receipt, notes })
    }

    fn consistent(
        &self,
        roots: &[DataId],
        as_of: Option<Timestamp>,
        max_lag: Option<Duration>,
    ) -> Result<Chosen> {
        let bounds = Bounds { as_of, ..Bounds::default() };
        let resolver = Resolver::new(&*self.versions, &bounds);
        let cut = Cut::new(resolver.resolve(roots)?);
        if let Err(error) = cut.roots() {
            // A name that nothing has or declares is a slip, and waiting will not mend it.
            let is_unknown = |id: &&DataId| {
                !self.declared.datasets.contains_key(*id) && self.versions.head(id) == Ok(None)
            };
            let error = match as_of {
                Some(_) if error.name() == ErrorName::CutPending => {
                    error.with_hint("`tenter log ID` shows when each dataset became known")
                }
                _ => error,
            };
            return Err(roots.iter().find(is_unknown).map_or(error, |id| self.not_found(id)));
        }
        let mut notes = Vec::new();
        for forest in
            cut.forests.iter().filter(|forest| forest.root_entries().any(|root| root.behind > 0))
        {
            notes.extend(
                resolver.explain(forest)?.holds.iter().filter_map(|hold| hold.note(&forest.roots)),
            );
        }
        let mut entries: Vec<_> = cut.forests.into_iter().flat_map(|forest| forest.cut).collect();
        entries.sort_by(|a, b| a.data_id().cmp(b.data_id()));
        for (entry, allowed) in entries.iter().filter_map(|entry| Some((entry, max_lag?))) {
            let held =
                resolver.behind_since(entry)?.map(|since| as_of.unwrap_or_else(now).since(since));
            if let Some(held) = held.filter(|&held| held > allowed) {
                let [held, allowed] = [held, allowed].map(rough_duration);
                return Err(ErrorName::MaxLagExceeded.with(format!(
                    "the cut of {} has left a revision of {} unread for {held}, and {allowed} is allowed",
                    listed(roots),
                    entry.data_id()
                )));
            }
        }
        Ok(Chosen { cut: entries, is_consistent: true, notes })
    }

    fn receipted(&self, roots: &[DataId], receipt: &Receipt) -> Result<Chosen> {
        let entry = |id: &DataId| {
            let invalid =
                |why: &str| ErrorName::ReceiptInvalid.with(format!("the receipt {why} {id}"));
            let named = receipt.entries().iter().find(|entry| entry.data_id == *id);
            let named = named.ok_or_else(|| invalid("does not cover"))?;
            let foreign = || invalid("is from another store, with another history of");
            let behind =
                self.versions.head(id)?.and_then(|head| head.revision.checked_sub(named.revision));
            let behind = behind.ok_or_else(foreign)?;
            let revision = Some(self.versions.revision(id, named.revision)?);
            let revision: Arc<_> = revision
                .filter(|found| found.output_version == named.version)
                .ok_or_else(foreign)?;
            Ok(CutEntry::new(revision, behind))
        };
        let cut = roots.iter().map(entry).collect::<Result<_>>()?;
        let note = (!receipt.is_consistent())
            .then(|| "the receipt is of a read whose tables may not agree".to_owned());
        Ok(Chosen { cut, is_consistent: receipt.is_consistent(), notes: Vec::from_iter(note) })
    }

    fn heads(&self, roots: &[DataId]) -> Result<Chosen> {
        let entry =
            |id| Ok(CutEntry::new(self.versions.head(id)?.ok_or_else(|| self.not_found(id))?, 0));
        let note = "each table was read at its latest version, so they may not agree".to_owned();
        Ok(Chosen {
            cut: roots.iter().map(entry).collect::<Result<_>>()?,
            is_consistent: false,
            notes: vec![note],
        })
    }
}
