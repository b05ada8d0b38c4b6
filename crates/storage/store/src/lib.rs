//! A store: revision logs and their versions, over any object backend.

mod documents;
mod head;
mod provenance;
mod publish;
mod store;

pub use store::{Environment, Store};
