//! How a service node tells the diagnostics node what it has done.

use std::{collections::HashSet, sync::Arc};

use tenter_core::{Error, Event};

use crate::{LogLevel, Tick};

pub(super) type Metrics = Vec<(&'static str, u64)>;

pub(super) struct Report {
    pub(super) metrics: Metrics,
    /// Those since the previous report.
    pub(super) events: Vec<Event>,
}

#[derive(Default)]
pub(super) struct Reporter {
    events: Vec<Event>,
    logged: HashSet<(String, String)>,
}

impl Reporter {
    /// Each kind is also logged once, since many graphs never look at their diagnostics.
    pub(super) fn warn(&mut self, tick: &Tick<'_>, event: Event) {
        if self.logged.len() < 256
            && self.logged.insert((event.component.clone(), event.category.clone()))
        {
            tick.run().say(
                LogLevel::Warning,
                &format!("{}.{}: {}", event.component, event.category, event.message),
            );
        }
        self.events.push(event);
    }

    /// The failure shows in this cycle's diagnostics, and is then raised.
    pub(super) fn fail(
        &mut self,
        tick: &mut Tick<'_>,
        component: &str,
        category: &str,
        error: Error,
    ) {
        let mut event = Event::of(component, category, &error);
        event.fatal = true;
        self.events.push(event);
        tick.fail_after_cycle(error);
    }

    /// Ticks the node's output number `output`. With no reader, nothing is even counted up.
    pub(super) fn send(
        &mut self,
        tick: &mut Tick<'_>,
        output: usize,
        metrics: impl FnOnce() -> Metrics,
    ) {
        let events = std::mem::take(&mut self.events);
        if tick.is_read(output) {
            tick.emit(output, Arc::new(Report { metrics: metrics(), events }));
        }
    }
}
