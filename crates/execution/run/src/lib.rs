//! Keeps declared datasets up to date. It reaches the store only through the layout's ports.

mod derivation;
mod digest;
mod pass;

pub use derivation::{Derivation, Outcome, Step, recipe_of};
pub use pass::{Pass, Report};
