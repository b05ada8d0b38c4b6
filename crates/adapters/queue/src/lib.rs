//! Backends of the [`Queue`](tenter_core::queue::Queue) port.

mod spool;

pub use spool::Spool;
