//! Chooses the parts of a version, and within them the rows that are current.

use std::{ops::RangeInclusive, sync::Arc};

use arrow::{
    array::{BooleanArray, RecordBatch},
    buffer::BooleanBuffer,
    compute::filter_record_batch,
    datatypes::SchemaRef,
};
use tenter_core::Result;

use super::{Body, Part, StoredVersion};
use crate::{
    Rows,
    landed::keys::{Newest, key_schema},
};

/// What to read of a version.
#[derive(Clone, Debug)]
pub struct Scan {
    pub columns: SchemaRef,
    /// Runs outside this are left out. They still replace and remove the rows of those inside.
    pub commit_seqs: RangeInclusive<u64>,
}

impl Scan {
    pub const EVERY_RUN: RangeInclusive<u64> = 0..=u64::MAX;

    pub fn of(columns: &SchemaRef) -> Self {
        Self { columns: Arc::clone(columns), commit_seqs: Self::EVERY_RUN }
    }
}

/// A part, and which of its rows are current, unless all are.
type Chosen = (Arc<Part>, Option<BooleanBuffer>);

impl StoredVersion {
    /// The parts that hold rows, in order. Under a key, some of those rows have been replaced.
    pub fn parts(&self, commit_seqs: &RangeInclusive<u64>) -> Result<Vec<Arc<Part>>> {
        let entries = match &self.0.body {
            Body::Published(contents) => contents.parts.clone(),
            Body::Landed(landing) => {
                let runs = landing.tree.runs(commit_seqs, &self.0.folder)?.into_iter();
                runs.filter(|run| !run.deletes).flat_map(|run| run.parts).collect()
            }
        };
        Ok(entries.into_iter().map(|entry| Part::new(&self.0.folder, entry)).collect())
    }

    /// Checks that every part is there and of the right size, without reading any.
    pub fn check_present(&self) -> Result<()> {
        let entries = match &self.0.body {
            Body::Published(contents) => contents.parts.clone(),
            Body::Landed(landing) => landing
                .tree
                .runs(&Scan::EVERY_RUN, &self.0.folder)?
                .into_iter()
                .flat_map(|run| run.parts)
                .collect(),
        };
        entries.into_iter().try_for_each(|entry| Part::new(&self.0.folder, entry).check_present())
    }

    fn choose(&self, commit_seqs: &RangeInclusive<u64>) -> Result<Vec<Chosen>> {
        let Some(landing) = self.landing().filter(|landing| !landing.key.is_empty()) else {
            return Ok(self.parts(commit_seqs)?.into_iter().map(|part| (part, None)).collect());
        };
        let (folder, mut chosen) = (&self.0.folder, Vec::new());
        let mut newest = Newest::new(key_schema(self.plain_schema(), &landing.key)?);
        for run in landing.tree.runs(&(*commit_seqs.start()..=u64::MAX), folder)?.into_iter().rev()
        {
            for entry in run.parts.into_iter().rev() {
                // A part keeps its last block, so the one that is marked is not the one that is kept.
                let marks = newest.mark(&Part::new(folder, entry.clone()))?;
                if !run.deletes
                    && commit_seqs.contains(&run.commit_seq)
                    && marks.count_set_bits() > 0
                {
                    chosen.push((Part::new(folder, entry), Some(marks)));
                }
            }
        }
        chosen.reverse();
        Ok(chosen)
    }

    /// How many rows a reader gets. Under a key, finding that out reads the key's columns.
    pub fn row_count(&self) -> Result<u64> {
        if self.key().is_empty() {
            return Ok(self.size().rows);
        }
        let marks = self.choose(&Scan::EVERY_RUN)?.into_iter().filter_map(|(_, marks)| marks);
        Ok(marks.map(|marks| marks.count_set_bits() as u64).sum())
    }

    /// The current rows, oldest first. Nothing is read until the first of them is asked for.
    pub fn scan(&self, Scan { columns, commit_seqs }: Scan) -> Rows {
        let (version, schema) = (self.clone(), Arc::clone(&columns));
        let start = move || match version.choose(&commit_seqs) {
            Ok(chosen) => {
                let schema = Arc::clone(&columns);
                Rows::new(
                    schema,
                    chosen.into_iter().flat_map(move |part| current_rows(part, &columns)),
                )
            }
            Err(error) => Rows::failing(&columns, error),
        };
        Rows::new(schema, std::iter::once_with(start).flatten())
    }
}

fn current_rows((part, marks): Chosen, columns: &SchemaRef) -> Rows {
    let (rows, mut before) = (part.rows(columns), 0);
    let Some(marks) = marks else { return rows };
    let mut keep = move |batch: RecordBatch| {
        let is_current = BooleanArray::new(marks.slice(before, batch.num_rows()), None);
        before += batch.num_rows();
        filter_record_batch(&batch, &is_current).map_err(|cause| part.undecodable(cause))
    };
    Rows::new(Arc::clone(columns), rows.map(move |batch| batch.and_then(&mut keep)))
}
