//! The only way in for other threads.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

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

    /// Whether nothing has rung it, and nothing can. A last waker rings before it goes.
    pub(super) fn is_silent(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1 && self.rung.lock().is_empty()
    }
}

/// Has one node evaluated in the next cycle.
#[derive(Clone)]
pub(crate) struct Waker {
    pub(super) doorbell: Arc<Doorbell>,
    pub(super) node: usize,
}

/// A [`Waker`] that does not keep the run going.
pub(crate) struct IdleWaker {
    doorbell: Weak<Doorbell>,
    node: usize,
}

impl IdleWaker {
    pub(crate) fn active(&self) -> Option<Waker> {
        Some(Waker { doorbell: self.doorbell.upgrade()?, node: self.node })
    }
}

impl Waker {
    pub(crate) fn idle(self) -> IdleWaker {
        IdleWaker { doorbell: Arc::downgrade(&self.doorbell), node: self.node }
    }

    pub(crate) fn wake(&self) {
        self.doorbell.rung.lock().insert(self.node);
        self.doorbell.changed.notify_one();
    }
}
