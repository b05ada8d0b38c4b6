//! Sends each accepted revision's notice, in order, and again if sending fails.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tenter_core::{ErrorName, Event, Result, Revision, Timestamp, text::counted};

use super::{
    FabricConfig,
    report::{Metrics, Reporter},
};
use crate::{LogLevel, Run, Tick, runtime::Node, wiring::Edge};

const MAX_RETRIES: u32 = 8;

/// Doubled after each failure, so the last retry comes about 25 seconds after the first try.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Totals {
    delivered: u64,
    retried: u64,
    failed: u64,
}

impl Totals {
    pub(super) fn metrics(&self, pending: usize, config: &FabricConfig) -> Metrics {
        vec![
            ("transport.notification.pending", pending as u64),
            ("transport.notification.bound", config.notification_request_limit as u64),
            ("transport.notification.delivered", self.delivered),
            ("transport.notification.retried", self.retried),
            ("transport.notification.failed", self.failed),
        ]
    }
}

pub(super) struct Transport {
    config: FabricConfig,
    accepted: Vec<Edge>,
    pending: VecDeque<Arc<Revision>>,
    /// How often the first pending notice has failed, and when it may be tried again.
    backoff: Option<(u32, Timestamp)>,
    reported_backlog: usize,
    totals: Totals,
    reporter: Reporter,
}

impl Transport {
    pub(super) fn new(config: FabricConfig, accepted: Vec<Edge>) -> Self {
        let (totals, reporter) = Default::default();
        Self {
            config,
            accepted,
            pending: VecDeque::new(),
            backoff: None,
            reported_backlog: 0,
            totals,
            reporter,
        }
    }

    fn send_pending(&mut self, tick: &mut Tick<'_>) {
        while let Some(revision) = self.pending.front()
            && self.backoff.is_none_or(|(_, retry_at)| retry_at <= tick.time())
        {
            let failures = self.backoff.take().map_or(0, |(failures, _)| failures);
            self.totals.retried += u64::from(failures > 0);
            match self.config.notifier.send(revision) {
                Ok(()) => {
                    self.totals.delivered += 1;
                    self.pending.pop_front();
                }
                Err(cause) if failures < MAX_RETRIES => {
                    self.reporter.warn(tick, Event::of("transport", "delivery", &cause));
                    self.backoff =
                        Some((failures + 1, tick.time().plus(FIRST_BACKOFF * (1 << failures))));
                }
                Err(cause) => {
                    self.totals.failed += 1;
                    let error = ErrorName::NoticeUndelivered.with(format!(
                        "revision {} of {} is accepted, and its notice failed {} times: {cause}",
                        revision.revision,
                        revision.data_id,
                        failures + 1
                    ));
                    return self.reporter.fail(tick, "transport", "undelivered", error);
                }
            }
        }
    }
}

impl Node for Transport {
    fn evaluate(&mut self, tick: &mut Tick<'_>) -> Result<()> {
        let arrived =
            self.accepted.iter().filter_map(|&edge| tick.news::<Vec<Arc<Revision>>>(edge));
        self.pending.extend(arrived.flatten().cloned());
        self.send_pending(tick);
        self.backoff.into_iter().for_each(|(_, retry_at)| tick.wake_at(retry_at));
        let backlog = self.pending.len();
        if std::mem::replace(&mut self.reported_backlog, backlog) != backlog {
            tick.emit(0, Arc::new(backlog));
        }
        self.reporter.send(tick, 1, || self.totals.metrics(backlog, &self.config));
        Ok(())
    }

    fn stop(&mut self, run: &Run) {
        if !self.pending.is_empty() {
            let notices = counted(self.pending.len() as u64, "notice");
            run.say(
                LogLevel::Warning,
                &format!("the run ended with {notices} undelivered; the revisions are accepted"),
            );
        }
    }
}
