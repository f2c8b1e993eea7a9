//! Arrow.

/// A part of the path of the library whose pool the agent counts.
pub const LIBRARY: &str = "/libarrow";
