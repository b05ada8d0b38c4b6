//! Backends of the [`Catalog`](tenter_core::catalog::Catalog) port, and locks made of its leases.

mod locks;
#[cfg(feature = "pg-catalog")]
mod postgres;
mod sqlite;

pub use locks::LeaseLocks;
#[cfg(feature = "pg-catalog")]
pub use postgres::PostgresCatalog;
pub use sqlite::SqliteCatalog;
