//! Backends of the [`Catalog`](tenter_core::catalog::Catalog) port.

mod sqlite;

pub use sqlite::SqliteCatalog;
