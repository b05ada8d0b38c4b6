//! The real clock and the real source of randomness. Everything else is handed them.
#![allow(clippy::disallowed_methods)]

use std::time::{SystemTime, UNIX_EPOCH};

use tenter_core::{
    ErrorName, Result, Timestamp,
    ports::{Clock, Entropy},
};

pub(crate) struct System;

/// The time by the clock that stamps revisions.
pub fn now() -> Timestamp {
    Timestamp::from_micros(0).plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

impl Clock for System {
    fn now(&self) -> Timestamp {
        now()
    }
}

impl Entropy for System {
    fn fill(&self, bytes: &mut [u8]) -> Result<()> {
        getrandom::fill(bytes)
            .map_err(|cause| ErrorName::Internal.with(format!("no randomness: {cause}")))
    }
}
