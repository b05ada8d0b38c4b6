//! A store: revision logs and their versions, over any object backend.

mod documents;
mod head;
mod land;
mod provenance;
mod publish;
mod retract;
mod run_ids;
mod sequence;
mod slot;
mod store;

pub use store::{Environment, Store};
