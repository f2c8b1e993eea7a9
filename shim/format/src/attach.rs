//! What `memcreep attach` and the library say to each other. Paths are as the job sees them.

use std::ffi::CStr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The function that takes a [`Request`], as JSON.
pub const ENTRY: &CStr = c"memcreep_attach";
/// A copy of the library whose name ends like this knows that it was not preloaded.
pub const LATE_ENDING: &str = "-late.so";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub out: PathBuf,
    /// The library records for as long as this file is locked. So it leaves however `memcreep attach` ends.
    pub lease: PathBuf,
    /// Where it writes each [`Answer`].
    pub answer: PathBuf,
    /// For any process but the first.
    pub shared_markers: Option<String>,
    /// When the process started, in seconds since 1970.
    pub began: f64,
    pub search: bool,
    /// Whether to take an inventory at once.
    #[serde(default)]
    pub inventory: bool,
    pub requested_loop: Option<String>,
    pub mine: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Attached { shared_markers: Option<String> },
    Refused(String),
    Left,
}
