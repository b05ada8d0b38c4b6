//! Cuts one after another, live or from history, with no graph.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use serde::Serialize;
use tenter_core::{
    DataId, ErrorName, Result, Timestamp,
    follow::{self, Feed, Live, Update},
};
use tenter_token::Admission;

use crate::{Cut, Store, now, system::System};

/// News for a reader: the first answer, a root with a new version, or a forest that gained or lost
/// its cut.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Delivery {
    /// In a replay, the as-of of the revision that completed the cut. Live, when it was found.
    pub time: Timestamp,
    /// The roots that have a new version, sorted.
    pub changed: Vec<DataId>,
    /// The whole answer.
    #[serde(flatten)]
    pub cut: Cut,
}

impl Delivery {
    fn new(time: Timestamp, Update { forests, changed }: Update) -> Self {
        let mut changed: Vec<_> = changed.iter().map(|root| root.data_id.clone()).collect();
        changed.sort();
        Self { time, changed, cut: Cut::new(forests) }
    }
}

/// The cuts of an interval of the past, in order.
pub struct Replay {
    past: follow::Replay,
    end: Timestamp,
}

impl Iterator for Replay {
    type Item = Result<Delivery>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let time = self.past.next_time().filter(|&time| time < self.end)?;
            if let Some(update) = self.past.advance().transpose() {
                return Some(update.map(|update| Delivery::new(time, update)));
            }
        }
    }
}

/// The present cut, and each later one. A slow reader skips to the newest.
pub struct Watch {
    live: Live,
    feed: Arc<Feed>,
    woken: mpsc::Receiver<()>,
}

impl Watch {
    /// The next news, or `None` if there is none within `patience`.
    pub fn next_within(&mut self, patience: Duration) -> Result<Option<Delivery>> {
        let started = Instant::now();
        loop {
            let notices = self.feed.take();
            if let Some(fatal) = notices.events.0.values().find(|event| event.fatal) {
                return Err(ErrorName::NoticeUndelivered.with(&fatal.message));
            }
            if let Some(update) = self.live.advance(&notices)? {
                return Ok(Some(Delivery::new(now(), update)));
            }
            let left = patience.saturating_sub(started.elapsed());
            if left.is_zero() || self.woken.recv_timeout(left).is_err() {
                return Ok(None);
            }
        }
    }
}

impl Iterator for Watch {
    type Item = Result<Delivery>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_within(Duration::MAX).transpose()
    }
}

impl Store {
    /// The cut known at `start`, and then each new one before `end`. It reads no data.
    pub fn replay(
        &self,
        admission: &Admission,
        roots: &[impl AsRef<str>],
        start: Timestamp,
        end: Timestamp,
    ) -> Result<Replay> {
        if end <= start {
            return Err(ErrorName::InvalidArgument
                .with(format!(
                    "the replay would end at {end}, which is not after its start at {start}"
                ))
                .with_hint("the end is excluded"));
        }
        Ok(Replay {
            past: follow::Replay::new(
                self.versions.clone(),
                self.ids(admission, roots)?,
                start,
                None,
            ),
            end,
        })
    }

    /// Follows `roots` as other threads and processes commit. It reads no data.
    pub fn watch(&self, admission: &Admission, roots: &[impl AsRef<str>]) -> Result<Watch> {
        let (roots, (wake, woken)) = (self.ids(admission, roots)?, mpsc::sync_channel(1));
        let feed = Arc::new(Feed::open(&*self.notifier, Arc::new(System), move || {
            wake.try_send(()).unwrap_or(())
        })?);
        Ok(Watch {
            live: Live::new(
                self.versions.clone(),
                Some(Arc::clone(&feed)),
                roots,
                Default::default(),
            ),
            feed,
            woken,
        })
    }
}
