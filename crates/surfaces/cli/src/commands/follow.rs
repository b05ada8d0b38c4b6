//! `watch` and `replay`.

use std::time::Duration;

use tenter::{Delivery, ErrorKind, Status, Timestamp};

use super::Session;
use crate::{
    failure::{Failure, Outcome},
    signals::stop_on_signal,
    terminal,
};

const STOP_POLL: Duration = Duration::from_millis(50);

impl Session<'_> {
    pub(super) fn watch(mut self, ids: &[String]) -> Outcome {
        let (stop, mut watch) = (stop_on_signal()?, self.store.watch(&self.caller, ids)?);
        self.output.start_streaming()?;
        let mut told = Vec::new();
        while !stop.is_requested() {
            if let Some(delivery) = watch.next_within(STOP_POLL)? {
                self.print(&delivery, &mut told, true)?;
                self.output.flush()?;
            }
            watch.take_notes().iter().for_each(crate::terminal::note);
        }
        Ok(())
    }

    pub(super) fn replay(
        mut self,
        ids: &[String],
        from: Option<Timestamp>,
        to: Option<Timestamp>,
    ) -> Outcome {
        let (from, to) =
            (from.unwrap_or(Timestamp::from_micros(0)), to.unwrap_or_else(tenter::now));
        let replay = self.store.replay(&self.caller, ids, from, to)?;
        for id in ids {
            self.store.revision(&self.caller, id, tenter::Pick::Latest)?;
        }
        self.output.start_streaming()?;
        let (mut told, mut is_damaged) = (Vec::new(), false);
        for delivery in replay {
            let delivery = delivery?;
            is_damaged |=
                delivery.cut.forests.iter().any(|forest| forest.status == Status::Corrupt);
            self.print(&delivery, &mut told, false)?;
        }
        if is_damaged { Err(Failure::Reported(ErrorKind::Refused)) } else { Ok(()) }
    }

    /// A cut is a line. A forest that has lost its cut is a note, given once.
    fn print(
        &mut self,
        delivery: &Delivery,
        told: &mut Vec<(Vec<tenter::DataId>, Status)>,
        notes_pending: bool,
    ) -> Outcome {
        let forests = &delivery.cut.forests;
        for forest in
            forests.iter().filter(|forest| notes_pending || forest.status != Status::Pending)
        {
            if let Some(error) = forest
                .error
                .as_ref()
                .filter(|_| !told.contains(&(forest.roots.clone(), forest.status)))
            {
                self.output.flush()?;
                terminal::note(format!("{} {}: {}", delivery.time, forest.status, error.message()));
            }
        }
        *told = forests.iter().map(|forest| (forest.roots.clone(), forest.status)).collect();
        if delivery.changed.is_empty() {
            return Ok(());
        }
        if self.output.is_json() {
            return self.output.document(delivery);
        }
        let roots = forests.iter().flat_map(|forest| forest.root_entries()).map(|root| {
            let mark = if delivery.changed.contains(root.data_id()) { "*" } else { "" };
            format!("{}@{}{mark}", root.data_id(), root.version())
        });
        self.output.line(format!("{:27}  {}", delivery.time, roots.collect::<Vec<_>>().join(" ")))
    }
}
