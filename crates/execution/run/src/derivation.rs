//! Builds one declared dataset from one cut of its inputs.

use std::{collections::BTreeMap, sync::Arc};

use tenter_core::{DataId, Error, ErrorName, Result, Revision, Timestamp};
use tenter_layout::{Commit, CommitKind, Provenance, Rows, StoredVersion, Versions};
use tenter_token::Admission;
use twox_hash::XxHash3_128;

use crate::digest::same_rows;

/// Makes a dataset's rows from its inputs, as of a time.
pub type Step =
    Arc<dyn Fn(BTreeMap<DataId, StoredVersion>, Timestamp) -> Result<Rows> + Send + Sync>;

#[derive(Clone)]
pub struct Derivation {
    pub id: DataId,
    /// Sorted.
    pub inputs: Vec<DataId>,
    pub recipe: String,
    /// Whether the order of the rows is part of the result.
    pub is_ordered: bool,
    pub step: Step,
}

/// The hash by which a revision says which definition made it.
pub fn recipe_of(definition: &str) -> String {
    format!("{:032x}", XxHash3_128::oneshot(definition.as_bytes()))
}

/// What became of one declared dataset.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It was computed, and that gave a new version, an acknowledgement, or no change.
    Computed(Commit),
    /// Its inputs and its definition are those of this head, so nothing was computed.
    Current(Arc<Revision>),
    /// It failed, and nothing was committed.
    Failed(Error),
    /// It was not tried, because this dataset upstream failed.
    Held(DataId),
}

impl Derivation {
    /// Whether `head` was made by this definition from exactly these inputs.
    pub(crate) fn is_current(&self, head: &Revision, inputs: &[Arc<Revision>]) -> bool {
        head.recipe.as_ref() == Some(&self.recipe)
            && head.dependencies.iter().cloned().eq(inputs.iter().map(|input| input.as_input()))
    }

    /// Computes the revision after `head`. `inputs` are in the order of their ids.
    pub(crate) fn compute(
        &self,
        store: &dyn Versions,
        admission: &Admission,
        head: Option<&Arc<Revision>>,
        inputs: &[Arc<Revision>],
        now: Timestamp,
    ) -> Result<Commit> {
        let provenance = Provenance {
            inputs: inputs.iter().map(|input| input.as_input()).collect(),
            recipe: Some(self.recipe.clone()),
            ..Provenance::default()
        };
        let mut attempt = store.begin(admission, &self.id, provenance)?;
        // Another runner may have used newer inputs, and these must not follow them.
        if attempt.head() != head {
            return Err(ErrorName::PublicationLost
                .with(format!("{}: another writer built it first", self.id)));
        }
        let open =
            |input: &Arc<Revision>| Ok((input.data_id.clone(), store.open(admission, input)?));
        let tables = inputs.iter().map(open).collect::<Result<_>>()?;
        let rows = (self.step)(tables, now).map_err(|error| error.at(&self.id))?;
        let output = attempt.write(rows)?;
        let previous = head.and_then(|head| store.open(admission, head).ok());
        if previous.is_some_and(|previous| same_rows(&previous, &output, self.is_ordered)) {
            attempt.discard();
        }
        attempt.commit()
    }
}

impl Outcome {
    /// The dataset's head afterwards, if it is up to date.
    pub fn revision(&self) -> Option<&Arc<Revision>> {
        match self {
            Self::Computed(Commit { revision, .. }) | Self::Current(revision) => Some(revision),
            Self::Failed(_) | Self::Held(_) => None,
        }
    }

    /// Whether a revision was added.
    pub fn is_change(&self) -> bool {
        matches!(self, Self::Computed(commit) if commit.kind != CommitKind::Unchanged)
    }
}
