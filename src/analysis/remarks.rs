//! What the analysis has to say beside its leaks: why it cannot call a job clean, and what else a reader should know.

use memcreep_format::{Memory, Stop};

use super::leak::{Leak, Line};
use super::oom::host::Unexplained;
use super::oom::{IdlePool, PostMortem};
use super::phases::{Role, Unit};
use crate::knowledge::Framework;

/// Why a run without leaks is not clean.
#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    /// With the launcher's reason.
    Unwatched(String),
    NoDump,
    /// The job was killed from outside, so its last moments are not in any dump.
    CutShort,
    /// The recording of a process stopped while it went on.
    Stopped,
    NoLoop,
    TooFew {
        markers: u64,
        unit: Unit,
        is_explicit: bool,
    },
    /// Growth over the last two markers only.
    Late {
        memory: Memory,
        added: f64,
        unit: Unit,
    },
    /// Growth in each iteration of a loop that had too few for a trend.
    EachOfFew {
        memory: Memory,
        added: f64,
        iterations: u64,
        unit: Unit,
        at: Option<Line>,
    },
    /// Two steps of what may be an array that doubles, while the resident size grows at `rate`.
    Doubling {
        rate: f64,
        unit: Unit,
        at: Option<Line>,
    },
    /// Growth outside any loop, in a job that failed within seconds.
    Loading {
        added: f64,
    },
    /// Growth in a loop whose snapshots were dropped.
    Undumped {
        added: f64,
        at: Option<Line>,
    },
}

#[derive(Clone, Debug)]
pub enum Note {
    /// `--loop` named this place, and no loop ran there.
    LoopDidNotRun(String),
    /// Steady growth that the rule does not call a leak.
    TooSmall(Box<Leak>),
    /// A bounded container that is still filling, and will fit.
    Bounded(Box<Leak>),
    /// Growth in a phase whose role excuses it.
    Excused {
        role: Role,
        memory: Memory,
        added: u64,
        at: Option<Line>,
    },
    /// A caching allocator takes more segments, for no more tensors.
    CacheGrows {
        memory: Memory,
        rate: f64,
        unit: Unit,
        size: f64,
    },
    /// The resident size grows, without any live block.
    Unexplained {
        rate: f64,
        unit: Unit,
    },
    /// The same, in free space that malloc keeps.
    FreeSpaceGrows {
        rate: f64,
        unit: Unit,
    },
    /// The resident size has risen by the pages of these files, which is no leak.
    MappedFiles {
        added: f64,
        files: Vec<String>,
    },
    /// After attaching: new blocks piled up at the rate `seen`, and the memory as a whole grew only by `net`.
    Replaced {
        memory: Memory,
        seen: f64,
        net: f64,
        unit: Unit,
    },
    /// The leak is in a loop inside this one, which has not come round since memcreep attached.
    InOnePass(Option<Line>),
    /// A process below the one that was attached to was not watched, for this reason.
    Missed(String),
    NoAgent,
    SearchUnfinished,
    SearchStopped(Stop),
    /// A limit of the recording, in the shim's words.
    Recorded(String),
    /// Allocations failed, and the command succeeded or went on.
    Caught {
        last: Box<PostMortem>,
        count: u32,
        survived: bool,
    },
    IdlePool(IdlePool),
    Killed(Box<Unexplained>),
    /// Only the segments of this framework were seen.
    SegmentsOnly(&'static Framework),
}
