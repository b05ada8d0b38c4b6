//! Graphs: a component is wired once against data ids, and the run decides whether it follows the
//! present or replays the past. `docs/graphs.md` describes the semantics.
#![warn(missing_docs)]

mod frame;
mod runtime;
mod service;
mod typed;
mod wiring;

pub use frame::Frame;
pub use runtime::{LogLevel, Run, Tick};
pub use service::{Diagnostics, FabricConfig};
pub use tenter_layout::Stop;
pub use typed::{Cell, Row, RowView};
pub use wiring::{
    DEFAULT_PATH, DependencyHandle, DependencySelection, Graph, Input, Port, Pusher, Service, Value,
};

#[doc(hidden)]
pub use tenter_core::Result as __Result;
