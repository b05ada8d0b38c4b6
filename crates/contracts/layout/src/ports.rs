use std::sync::Arc;

use tenter_core::{
    DataId, Dependency, Result, Revision, Timestamp, declaration::SchemaRule, history::History,
};
use tenter_token::Admission;

use crate::{Rows, StoredVersion, landed::LandingRules};

/// A store, as execution sees it.
pub trait Versions: History + Send + Sync {
    /// The content that a revision carries.
    fn open(&self, admission: &Admission, revision: &Revision) -> Result<StoredVersion>;

    /// Finds the head of `id`, and starts an attempt at the revision after it.
    fn begin(
        &self,
        admission: &Admission,
        id: &DataId,
        provenance: Provenance,
    ) -> Result<Box<dyn Attempt + '_>>;
}

/// One try at one revision slot. Dropping it removes whatever it wrote.
pub trait Attempt {
    fn head(&self) -> Option<&Arc<Revision>>;

    /// How many revisions a dead writer had left out of the indexes.
    fn repaired(&self) -> u64;

    /// Writes and checks a new output. No reader sees it before the commit.
    fn write(&mut self, rows: Rows) -> Result<StoredVersion>;

    /// Takes the content of an earlier revision as the new output, without copying it.
    fn reuse(&mut self, earlier: &Revision) -> Result<()>;

    /// Forgets the new output, so that the commit is an acknowledgement.
    fn discard(&mut self);

    fn commit(self: Box<Self>) -> Result<Commit>;
}

/// Where a revision came from.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    pub inputs: Vec<Dependency>,
    pub self_predecessor: Option<u64>,
    /// An acknowledgement with none keeps the head's.
    pub recipe: Option<String>,
    /// The as-of of imported history.
    pub backdate: Option<Timestamp>,
}

/// What a commit did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    /// The accepted revision, or the head if nothing changed.
    pub revision: Arc<Revision>,
    /// What kind of change it was.
    pub kind: CommitKind,
}

impl Commit {
    /// Whether a revision was added.
    pub fn is_new(&self) -> bool {
        !matches!(self.kind, CommitKind::Unchanged | CommitKind::Repeated)
    }

    #[doc(hidden)]
    pub fn new(revision: Arc<Revision>, kind: CommitKind) -> Self {
        Self { revision, kind }
    }
}

/// What kind of change a [`Commit`] was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitKind {
    /// A new version.
    Published {
        /// How many rows it has.
        rows: u64,
    },
    /// A run of rows was appended. It is empty if, say, no row differed from its key's current one.
    Landed {
        /// How many rows it stored.
        rows: u64,
    },
    /// A run that removes keys was appended.
    Deleted {
        /// How many keys it lists.
        keys: u64,
    },
    /// A run was taken back.
    Retracted {
        /// How many rows or keys it had.
        rows: u64,
    },
    /// The run's id had been landed before, by this revision, so nothing was added.
    Repeated,
    /// New inputs for the same version.
    Acknowledged,
    /// The head already said the same, so no revision was added.
    Unchanged,
}

/// What a project demands of every new version, whoever writes it.
pub trait Rules: Send + Sync {
    fn schema_rule(&self, id: &DataId) -> SchemaRule;

    /// `added` is the part of `candidate` that no earlier check has seen, if there is any.
    fn check(&self, candidate: &StoredVersion, added: Option<&StoredVersion>) -> Result<()>;

    /// Refuses a dataset that is declared to be landed.
    fn allow_publishing(&self, _: &DataId) -> Result<()> {
        Ok(())
    }

    /// Refuses a dataset that is declared to be derived.
    fn landing(&self, _: &DataId) -> Result<LandingRules> {
        Ok(LandingRules::default())
    }
}

/// A bare schema rule applies to every dataset, and has no checks.
impl Rules for SchemaRule {
    fn schema_rule(&self, _: &DataId) -> SchemaRule {
        *self
    }

    fn check(&self, _: &StoredVersion, _: Option<&StoredVersion>) -> Result<()> {
        Ok(())
    }
}
