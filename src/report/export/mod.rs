//! A run in the formats of other tools. `docs/reports.md` describes each.

pub mod folded;
pub mod markdown;
pub mod pprof;
pub mod prometheus;
pub mod table;
pub mod tensorboard;
