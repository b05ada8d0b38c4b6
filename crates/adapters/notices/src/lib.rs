//! Notifiers that need no broker.

mod file_watch;
mod memory;

pub use file_watch::FileWatch;
pub use memory::MemoryNotices;
