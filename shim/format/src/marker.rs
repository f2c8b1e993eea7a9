//! When a dump was taken, and what asked for it.

use serde::{Deserialize, Serialize};

use crate::{StackId, is_default};

/// Names one sequence of markers within a process, such as the iterations of one loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SeriesId(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    pub series: SeriesId,
    pub source: Source,
    /// How many markers of the series came before this one.
    pub iteration: u64,
    /// Time since the process started.
    pub seconds: f64,
    /// The series of the loop around this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub within: Option<SeriesId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: Option<String>,
    /// Where the program called `mark`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stack: Option<StackId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Source {
    Loop(Loop),
    /// `memcreep_mark` or `memcreep.mark`.
    Explicit,
    /// A marker of an ancestor, which this process follows as its worker.
    Leader {
        pid: u32,
        series: SeriesId,
    },
    Timer,
    Signal,
    Failure,
    Exit,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    pub file: String,
    pub line: u32,
    pub last_line: u32,
    pub function: String,
    /// What one iteration is called: `epoch`, `step`, `fold`.
    pub unit: String,
    /// Whether the source reads like a training loop.
    pub trains: bool,
    /// Whether `--loop` named it.
    pub requested: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub line: u32,
}
