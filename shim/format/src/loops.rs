//! The loops of a process, and how often and how long each ran.

use serde::{Deserialize, Serialize};

use crate::{SeriesId, Source, is_default};

/// Code that may repeat: a `for` or `while` statement, or a function that something else may call again and again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    pub file: String,
    pub line: u32,
    pub last_line: u32,
    pub function: String,
    /// What one iteration is called: `epoch`, `step`, `fold`.
    pub unit: String,
    /// Whether the source reads like a job's main loop, if only by its names. It never makes growth a leak.
    pub trains: bool,
    /// Whether `--loop` named it.
    pub requested: bool,
    /// Whether its body calls `backward` or an optimizer, or updates weights itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optimizes: bool,
    /// Whether its body calls `fit` or the like, which may train a model or only prepare a scaler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fits: bool,
    /// Whether each iteration first waits for its work, from a queue, a pipe or a socket.
    #[serde(default, skip_serializing_if = "is_default")]
    pub serves: bool,
    /// Whether it is a `while` that sleeps or waits in each iteration, as one that keeps watch over other work does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_poll: bool,
    /// Whether it was found on a stack while it ran. Its earlier iterations were then not counted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub discovered: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeats: Repeats,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Repeats {
    #[default]
    Body,
    Calls,
}

/// Every series of a process that repeated, with those around them, whether or not they have dumps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tallies {
    pub format: u32,
    pub series: Vec<Tally>,
}

/// One series: usually one loop, as it is reached from one place. Times are seconds since the process started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub id: SeriesId,
    pub source: Source,
    /// The series of the loop around this one, which has a lower id.
    pub within: Option<SeriesId>,
    /// How many have begun.
    pub iterations: u64,
    /// When the first iteration began, and the latest.
    pub began: f64,
    pub latest: f64,
    /// When the program left the loop, unless it is still inside or that cannot be seen.
    pub ended: Option<f64>,
    /// The time in its iterations, without what the loop around it did between them.
    pub busy: f64,
    /// For the timer, the processor time that the process used between its first marker and its latest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub computed: Option<f64>,
    /// Whether the program is known to be inside it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub running: bool,
    /// Whether a backward pass or an optimizer was seen to allocate while it ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optimized: bool,
    /// Whether counting stopped, because the loop was too fast to count for free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub muted: bool,
    /// The live bytes of all memories together, at some of its iterations.
    pub live: Vec<(u64, u64)>,
}
