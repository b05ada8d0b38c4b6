//! The only way in for other threads.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct Doorbell {
    rung: Mutex<BTreeSet<usize>>,
    changed: Condvar,
}

impl Doorbell {
    /// The nodes that have been woken, waiting up to `patience` for the first.
    pub(super) fn take(&self, patience: Duration) -> BTreeSet<usize> {
        let mut rung = self.rung.lock();
        if rung.is_empty() && !patience.is_zero() {
            self.changed.wait_for(&mut rung, patience);
        }
        std::mem::take(&mut rung)
    }
}

/// Has one node evaluated in the next cycle.
#[derive(Clone)]
pub(crate) struct Waker {
    pub(super) doorbell: Arc<Doorbell>,
    pub(super) node: usize,
}

impl Waker {
    pub(crate) fn wake(&self) {
        self.doorbell.rung.lock().insert(self.node);
        self.doorbell.changed.notify_one();
    }
}
