//! The audit log of a project: a file of JSON lines for each day.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use serde::Serialize;
use tenter_core::{
    Error, Result, Timestamp,
    audit::{AuditLog, Read},
};

use crate::now;

pub(crate) struct DailyFiles(pub(crate) PathBuf);

#[derive(Serialize)]
struct Line<'a> {
    time: Timestamp,
    #[serde(flatten)]
    read: &'a Read,
}

impl DailyFiles {
    /// It is opened for each record, so that old files can be moved away under a running server.
    fn open(&self, time: Timestamp) -> io::Result<File> {
        let path = self.0.join(format!("{time:.10}.jsonl"));
        let open = || File::options().append(true).create(true).mode(0o600).open(&path);
        open().or_else(|_| fs::create_dir_all(&self.0).and_then(|()| open()))
    }
}

impl AuditLog for DailyFiles {
    fn prepare(&self) -> Result<()> {
        self.open(now())
            .map(drop)
            .map_err(|cause| Error::from_io(&cause, "cannot write the audit log"))
    }

    /// One write, so that the lines of several processes never mix.
    fn write(&self, read: &Read) {
        let time = now();
        if let (Ok(line), Ok(mut file)) =
            (serde_json::to_string(&Line { time, read }), self.open(time))
        {
            let _ = file.write_all((line + "\n").as_bytes());
        }
    }
}
