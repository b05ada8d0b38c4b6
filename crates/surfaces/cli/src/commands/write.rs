//! `publish`, `ack` and `revert`.

use std::{io, path::Path};

use tenter::{Commit, CommitKind, FileInput, Lineage, Pick, ReadOptions};
use tenter_core::text::counted;

use super::{Session, look::revision_listing};
use crate::{
    args::{FileReading, Format, Origin, Publish},
    failure::Outcome,
    terminal::{self, Activity},
};

impl Session<'_> {
    pub(super) fn publish(self, publish: Publish) -> Outcome {
        let Publish { id, file, origin, self_predecessor, reading } = publish;
        let lineage = self_predecessor.into_iter().fold(lineage(origin), Lineage::self_predecessor);
        let file = match file == Path::new("-") {
            true => FileInput::from_reader("stdin", io::stdin().lock())?,
            false => FileInput::open(file)?,
        };
        let (activity, mut options) = (Activity::new(), read_options(reading));
        options.progress = Some(activity.progress());
        let published = self.store.publish_file(&self.caller, &id, file, &options, lineage)?;
        drop(activity);
        published.notes.iter().for_each(terminal::note);
        self.committed(&published.commit)
    }

    pub(super) fn ack(self, id: &str, origin: Origin) -> Outcome {
        let commit = self.store.ack(&self.caller, id, lineage(origin))?;
        self.committed(&commit)
    }

    pub(super) fn revert(self, id: &str, version: u64) -> Outcome {
        let undone = self.store.revision(&self.caller, id, Pick::Latest)?;
        let commit = self.store.revert(&self.caller, id, version)?;
        if commit.revision.dependencies != undone.dependencies {
            terminal::note(format!(
                "{id} is back on older inputs, and cannot be read together with them until it is \
                 rebuilt or acknowledges the newer ones (see `tenter why`)"
            ));
        }
        self.committed(&commit)
    }

    fn committed(self, commit: &Commit) -> Outcome {
        match self.output.format {
            Format::Table => self.output.line(describe(commit)),
            Format::Json | Format::Jsonl => self.output.document(&commit.revision),
            _ => {
                self.output.listing(revision_listing(std::slice::from_ref(&commit.revision), None))
            }
        }
    }
}

pub(super) fn describe(Commit { revision, kind, .. }: &Commit) -> String {
    let place = format!("revision {}, version {}", revision.revision, revision.output_version);
    let id = &revision.data_id;
    match kind {
        CommitKind::Published { rows } => {
            format!("published {id}: {}, {place}", counted(*rows, "row"))
        }
        CommitKind::Acknowledged => format!("acknowledged {id}: same rows, {place}"),
        _ => format!("unchanged {id}: {place}"),
    }
}

fn lineage(Origin { inputs, backdate }: Origin) -> Lineage {
    backdate.into_iter().fold(Lineage::new().inputs(inputs), Lineage::backdate)
}

fn read_options(reading: FileReading) -> ReadOptions {
    let mut options = ReadOptions::default();
    options.format = reading.input_format;
    options.delimiter = reading.delimiter;
    options.decimal = reading.decimal;
    options.date_order = reading.date_order;
    options.header_line = if reading.no_header { Some(0) } else { reading.header_line };
    options.encoding = reading.encoding;
    options
}
