//! Bounds how many requests run, and how many wait to.

use std::sync::Arc;

use prometheus_client::metrics::gauge::Gauge;
use tenter::{ErrorName, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) struct Gate {
    of: &'static str,
    /// One for each request that runs or waits.
    places: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    pub(crate) running: Gauge,
}

pub(crate) struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
    running: Gauge,
}

impl Gate {
    pub(crate) fn new(of: &'static str, running: usize, waiting: usize) -> Self {
        let semaphore =
            |permits: usize| Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)));
        Self {
            of,
            places: semaphore(running.saturating_add(waiting)),
            turns: semaphore(running),
            running: Gauge::default(),
        }
    }

    /// Refuses at once if there is no room even to wait.
    pub(crate) async fn enter(&self) -> Result<Turn> {
        let busy = || {
            ErrorName::ServerBusy.with(format!("the server has as many {} as it takes", self.of))
        };
        let place = Arc::clone(&self.places).try_acquire_owned().map_err(|_| busy())?;
        let turn = Arc::clone(&self.turns).acquire_owned().await.map_err(|_| busy())?;
        self.running.inc();
        Ok(Turn { _permits: [place, turn], running: self.running.clone() })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.running.dec();
    }
}
