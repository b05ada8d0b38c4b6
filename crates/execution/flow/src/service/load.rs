//! Loads the Frames of the roots that a cut changed, and ticks them in one cycle.

use std::sync::Arc;

use tenter_core::{DataId, Result, Revision, follow::Update};

use super::{FabricConfig, report::Reporter};
use crate::{Frame, Tick, runtime::Node, wiring::Edge};

pub(super) const LOADED: &str = "load.frames";

pub(super) struct Load {
    config: FabricConfig,
    cuts: Edge,
    /// Sorted. Each has the output of its place, and the reports come last.
    ids: Vec<DataId>,
    loaded: u64,
    reporter: Reporter,
}

impl Load {
    pub(super) fn new(config: FabricConfig, cuts: Edge, ids: Vec<DataId>) -> Self {
        Self { config, cuts, ids, loaded: 0, reporter: Reporter::default() }
    }

    fn load(&self, revision: &Arc<Revision>, tick: &Tick<'_>) -> Result<Frame> {
        let stored = self.config.store.open(&self.config.admission, revision)?;
        Ok(tick.collect(stored.rows()?)?.delivered_as(revision))
    }
}

impl Node for Load {
    fn evaluate(&mut self, tick: &mut Tick<'_>) -> Result<()> {
        let changed = tick.news::<Update>(self.cuts).into_iter().flat_map(|update| &update.changed);
        let wanted =
            changed.filter_map(|root| Some((self.ids.binary_search(&root.data_id).ok()?, root)));
        // All or none, or the graph would see a mixed cut.
        match wanted
            .map(|(output, root)| Ok((output, self.load(root, tick)?)))
            .collect::<Result<Vec<_>>>()
        {
            Ok(frames) => {
                self.loaded += frames.len() as u64;
                frames.into_iter().for_each(|(output, frame)| tick.emit(output, Arc::new(frame)));
            }
            Err(error) if error.name() == tenter_core::ErrorName::Interrupted => tick.stop(),
            Err(error) => self.reporter.fail(tick, "store", "load", error),
        }
        self.reporter.send(tick, self.ids.len(), || vec![(LOADED, self.loaded)]);
        Ok(())
    }
}
