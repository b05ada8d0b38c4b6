//! The parts-and-manifest layout, and the ports through which versions are read and written.
//!
//! This is the only way that rows pass between execution and storage. `docs/format.md` is the
//! specification.

mod categories;
mod ipc_text;
mod manifest;
pub mod parallel;
mod ports;
mod read;
mod rows;
pub mod schema;
mod write;

pub use manifest::{Contents, Manifest, PartEntry};
pub use ports::{Attempt, Commit, CommitKind, Provenance, Rules, Versions};
pub use read::{Part, StoredVersion};
pub use rows::Rows;
pub use write::{FrameWriter, PartSettings};
