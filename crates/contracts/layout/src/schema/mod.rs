//! Schemas compared by meaning, and the plain form in which columns are stored.

mod meaning;
mod plain;

pub use meaning::{admit, same_columns, type_name};
pub use plain::plain_schema;
pub(crate) use plain::{cast_exactly, decoded_bytes};
