//! Capability tokens, and the [`Admission`] that verifying one gives.
//!
//! A token is `tk1.` followed by a Biscuit. `docs/format.md` specifies its facts.

mod issuer;
mod verifier;

pub use issuer::Issuer;
pub use verifier::{Admission, TrustedIssuers, Verifier};

/// The major version of the token format that this build mints and verifies.
pub const TOKEN_FORMAT_VERSION: u32 = 1;
