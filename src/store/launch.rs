//! What `memcreep run` knows of a command: one file for each time that it was started in a run.

use serde::{Deserialize, Serialize};

pub const PREFIX: &str = "launch-";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub format: u32,
    pub job: Option<String>,
    pub host: String,
    /// The id of `memcreep run` itself.
    pub pid: u32,
    pub command: Vec<String>,
    /// Seconds since 1970.
    pub started: f64,
    pub requested_loop: Option<String>,
    /// Why the command could not be watched.
    pub unwatched: Option<String>,
    /// Nothing while it runs, or if `memcreep run` was killed too.
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Exit(i32),
    Signal(i32),
    /// SIGKILL, while the kernel's count of out-of-memory kills rose.
    OutOfMemory,
}

impl Ending {
    pub fn is_success(self) -> bool {
        self == Self::Exit(0)
    }
}
