//! Acts on the queue's messages. The consumer hands each batch to the store, and writes nothing itself.

use std::io::Write;

use arrow::ipc::{reader::StreamReader, writer::StreamWriter};
use tenter_core::{
    DataId, Error, ErrorKind, ErrorName, Result,
    queue::{Delivery, Message, Queue},
};
use tenter_layout::{Commit, CommitKind, Rows, landed::NewRun};

use crate::{Outcome, Report, Runner, pipeline::Urgency};

/// Queues rows to be landed, and gives the message's id once they are safe.
pub fn enqueue(queue: &dyn Queue, id: &DataId, mut rows: Rows, run: &NewRun) -> Result<String> {
    let unwritable = |cause: arrow::error::ArrowError| {
        Error::find_in(&cause)
            .unwrap_or_else(|| ErrorName::TypeUnsupported.with(format!("cannot encode: {cause}")))
    };
    let message =
        Message::Batch { data_id: id.clone(), run_id: run.id.clone(), deletes: run.deletes };
    queue.send(&message, &mut |sink: &mut dyn Write| {
        let mut writer = StreamWriter::try_new(sink, rows.schema()).map_err(unwritable)?;
        rows.try_for_each(|batch| {
            run.stop.check().and_then(|()| writer.write(&batch?).map_err(unwritable))
        })?;
        writer.finish().map_err(unwritable)
    })
}

impl Runner {
    /// Empties the queue, or stops at a message that may succeed later and says so.
    pub(crate) fn drain(&self, mut report: impl FnMut(Report)) -> Result<bool> {
        // A run of some datasets leaves the queue to a run of all, which can keep its order.
        let Some(queue) = self.queue.as_ref().filter(|_| self.only.is_empty()) else {
            return Ok(true);
        };
        while let Some(delivery) = queue.receive()? {
            self.stop.check()?;
            let id = delivery.message().data_id().clone();
            match self.act_on(&*delivery) {
                Ok(done) => {
                    delivery.acknowledge()?;
                    done.into_iter().for_each(&mut report);
                }
                Err(error) if error.name() == ErrorName::Interrupted => return Err(error),
                Err(error)
                    if error.name().kind() == ErrorKind::Transient
                        || error.name() == ErrorName::DiskFull =>
                {
                    report(Report::new(&id, Outcome::Failed(error)));
                    return Ok(false);
                }
                Err(error) => {
                    let kept = delivery.set_aside(&error)?;
                    let hint = format!("{}; the queued batch is kept as {kept}", error.hint());
                    report(Report::new(&id, Outcome::Failed(error.with_hint(hint))));
                }
            }
        }
        Ok(true)
    }

    fn act_on(&self, delivery: &dyn Delivery) -> Result<Option<Report>> {
        match delivery.message() {
            Message::Batch { data_id, run_id, deletes } => {
                let damaged = |cause| {
                    Error::find_in(&cause).unwrap_or_else(|| {
                        ErrorName::InputMalformed.with(format!("a queued batch: {cause}"))
                    })
                };
                let rows = Rows::from_reader(
                    StreamReader::try_new(delivery.body(), None).map_err(damaged)?,
                );
                // A message can come twice, so it needs a run id even if its sender gave none.
                let id = run_id.clone().or_else(|| Some(format!("queue:{}", delivery.id())));
                let run =
                    NewRun { id, deletes: *deletes, stop: self.stop.clone(), ..NewRun::default() };
                let Commit { revision, kind, .. } =
                    self.store.land(&self.admission, data_id, rows, &run)?;
                let notes = Vec::from_iter(self.config.announce(&revision));
                let outcome = match kind {
                    CommitKind::Landed { rows } | CommitKind::Deleted { keys: rows } => {
                        Outcome::Landed { revision, batches: 1, rows }
                    }
                    _ => Outcome::Current(revision),
                };
                Ok(Some(Report { notes, ..Report::new(data_id, outcome) }))
            }
            Message::Arrived { data_id } => match self.pipelines.get(data_id) {
                Some(pipeline) => pipeline.clone()?.run(self, Urgency::Now),
                None => Err(ErrorName::DatasetNotFound
                    .with(format!("tenter.toml gives {data_id} no source"))),
            },
            Message::Committed { data_id, revision } => {
                let _ = self.config.announce(&self.store.revision(data_id, *revision)?);
                Ok(None)
            }
        }
    }
}
