//! The CLI: launches a job under the preload library, then symbolises, judges and presents what it recorded.
//!
//! Imports run one way: `commands -> doctor, gate -> report -> edits -> analysis -> knowledge, symbols -> store`, and
//! `commands -> attach -> launch -> store`.

pub mod analysis;
pub mod attach;
pub mod commands;
pub mod doctor;
pub mod edits;
pub mod gate;
pub mod knowledge;
pub mod launch;
pub mod report;
pub mod settings;
pub mod statistics;
pub mod store;
pub mod symbols;
pub mod units;
