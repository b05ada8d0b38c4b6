//! Keeps declared datasets up to date. It reaches the store only through the layout's ports.

mod backfill;
mod daemon;
mod derivation;
mod digest;
mod ingress;
mod landing;
mod pass;
mod pipeline;
mod report;
mod runner;

pub use derivation::{Credential, Derivation, Step, recipe_of};
pub use ingress::enqueue;
pub use pipeline::{Journals, Pipeline, PipelineRun, RunState};
pub use report::{Outcome, Report};
pub use runner::Runner;
