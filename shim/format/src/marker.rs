//! When a dump was taken, and what asked for it.

use serde::{Deserialize, Serialize};

use crate::{Loop, StackId, is_default};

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
    /// Where the program stood at the first marker of the series.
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
    /// Only in the file of a memory's peak, and in an inventory.
    Peak,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub line: u32,
}

impl Source {
    pub fn as_loop(&self) -> Option<&Loop> {
        if let Self::Loop(watched) = self { Some(watched) } else { None }
    }

    /// The cells of a notebook are recorded as a loop that has no line.
    pub fn is_cells(&self) -> bool {
        self.as_loop().is_some_and(|watched| watched.line == 0 && watched.unit == "cell")
    }

    /// Whether it gives markers by the clock, and not by what the program does.
    pub fn is_timed(&self) -> bool {
        matches!(self, Self::Timer | Self::Signal)
    }
}
