//! The CLI: launches a job under the preload library, then symbolises, judges and presents what it recorded.
//!
//! Imports run one way: `commands -> report -> analysis -> symbols -> store`, and `commands -> launch -> store`.

pub mod analysis;
pub mod commands;
pub mod launch;
pub mod report;
pub mod store;
pub mod symbols;
pub mod units;
