//! The newest versions that agree, and what holds them back.

use serde::Serialize;
use tenter_core::{
    ErrorName, Receipt, Result, Revision, Timestamp,
    resolver::{Bounds, CutEntry, Explanation, Forest, Resolver, Status},
};
use tenter_layout::Versions;
use tenter_token::Admission;

use crate::{Lineage, Store};

/// The answer for some roots: one forest for each group whose ancestries touch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cut {
    /// The forests, each with its own status.
    pub forests: Vec<Forest>,
    /// Names the roots' revisions. `None` unless every forest has a cut.
    pub receipt: Option<Receipt>,
}

impl Cut {
    pub(crate) fn new(forests: Vec<Forest>) -> Self {
        let is_whole = forests.iter().all(|forest| forest.status.has_cut());
        let roots = forests.iter().flat_map(Forest::root_entries).map(|entry| &*entry.revision);
        Self { receipt: is_whole.then(|| Receipt::new(true, roots)), forests }
    }

    /// The chosen revision of a root or of one of its ancestors.
    pub fn entry(&self, id: impl AsRef<str>) -> Option<&CutEntry> {
        self.forests.iter().find_map(|forest| forest.entry(id.as_ref()))
    }

    /// The roots' entries, sorted by id, or the error of the first forest that has no cut.
    pub fn roots(&self) -> Result<Vec<&CutEntry>> {
        if let Some(error) = self.forests.iter().find_map(|forest| forest.error.clone()) {
            return Err(error);
        }
        let mut roots: Vec<_> = self.forests.iter().flat_map(Forest::root_entries).collect();
        roots.sort_by_key(|entry| entry.data_id());
        Ok(roots)
    }

    /// The lineage of an output that was made from these roots.
    pub fn lineage(&self) -> Result<Lineage> {
        Ok(Lineage::new().inputs(self.roots()?.iter().map(|entry| entry.revision.as_input())))
    }
}

/// One forest, with what holds it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Why {
    /// The forest.
    #[serde(flatten)]
    pub forest: Forest,
    /// What holds it back.
    #[serde(flatten)]
    pub explanation: Explanation,
}

impl Store {
    /// Finds the newest versions of `roots` whose lineage matches. It reads no data.
    pub fn cut(
        &self,
        admission: &Admission,
        roots: &[impl AsRef<str>],
        as_of: Option<Timestamp>,
    ) -> Result<Cut> {
        let bounds = Bounds { as_of, ..Bounds::default() };
        Resolver::new(&*self.versions, &bounds).resolve(&self.ids(admission, roots)?).map(Cut::new)
    }

    /// [`Store::cut`], with what holds each root back. It also checks that the roots' data is there.
    pub fn why(
        &self,
        admission: &Admission,
        roots: &[impl AsRef<str>],
        as_of: Option<Timestamp>,
    ) -> Result<Vec<Why>> {
        let bounds = Bounds { as_of, ..Bounds::default() };
        let resolver = Resolver::new(&*self.versions, &bounds);
        let explain = |forest: Forest| {
            let present = forest
                .root_entries()
                .try_for_each(|root| self.check_present(admission, &root.revision));
            match present.and_then(|()| resolver.explain(&forest)) {
                Err(error) if error.name() == ErrorName::StoreCorrupt => Ok(Why {
                    forest: Forest::without_cut(forest.roots, Status::Corrupt, error),
                    explanation: Explanation::default(),
                }),
                explanation => Ok(Why { forest, explanation: explanation? }),
            }
        };
        resolver.resolve(&self.ids(admission, roots)?)?.into_iter().map(explain).collect()
    }

    pub(crate) fn check_present(&self, admission: &Admission, revision: &Revision) -> Result<()> {
        self.versions.open(admission, revision)?.check_present()
    }
}
