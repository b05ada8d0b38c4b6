#![allow(clippy::unwrap_used, clippy::panic)]

mod bounds;
mod lineage;
mod live;
mod operators;
mod rig;
mod simulation;
