//! How a command ends badly, and the one place that picks exit codes.

use std::{io, process::ExitCode};

use tenter::{Error, ErrorKind};

use crate::terminal;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

pub(crate) enum Failure {
    Error(Error),
    /// The command has already said what is wrong.
    Reported(ErrorKind),
    /// Whoever reads the output has all that they want.
    Done,
}

impl Failure {
    pub(crate) fn report(self) -> ExitCode {
        let kind = match self {
            Self::Error(error) => {
                terminal::error(&error);
                error.name().kind()
            }
            Self::Reported(kind) => kind,
            Self::Done => return ExitCode::SUCCESS,
        };
        ExitCode::from(match kind {
            ErrorKind::Usage => 2,
            ErrorKind::Transient => 75,
            _ => 1,
        })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// Only the output is written directly; every other file's errors are named by the library.
impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::Done,
            _ => Error::from_io(&cause, "cannot write the output").into(),
        }
    }
}
