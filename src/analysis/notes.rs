//! What the analysis has to say beside its leaks: why it cannot call a job clean, and what else a reader should know.

use std::ops::Range;

use memcreep_format::{Memory, Source, Stop};

use super::leak::Leak;
use super::phases::{Role, Unit};
use crate::store::launch::Descendant;
use crate::symbols::Line;

/// How much a memory grew, and at which loop or line.
#[derive(Clone, Debug, PartialEq)]
pub struct Rise {
    pub memory: Memory,
    pub added: f64,
    pub unit: Unit,
    pub at: Option<Line>,
}

/// How fast a memory grows.
#[derive(Clone, Debug, PartialEq)]
pub struct Pace {
    pub memory: Memory,
    pub rate: f64,
    pub unit: Unit,
}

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
    /// The dumps of these iterations of a loop were taken, and are missing.
    DumpsStop(Option<Line>, Range<u64>),
    /// The last files of a process cannot be read.
    Damaged,
    /// The job failed before any loop that looks like its work.
    FailedEarly,
    /// A process without the preload library grew.
    GrewUnseen(Descendant),
    /// A process left no dumps to judge it by.
    NoMarkers,
    NoLoop,
    /// The main phase had only this many markers.
    TooFew(u64, Unit, Source),
    /// Growth over the last two markers only.
    Late(Rise),
    /// Growth in steps, which had paused and has come again.
    Resumed(Rise),
    /// Growth in each iteration of a loop that had only this many, too few for a trend.
    EachOfFew(Rise, u64),
    /// A queue has got longer, by no more than it could by chance.
    Wandering(Rise),
    /// A block is replaced by ever larger ones, and nothing says whether they are made from it.
    Replaced(Rise),
    /// The pools of CUDA graphs have grown by this much, and their tensors have not.
    GraphPools(Pace, f64),
    /// The resident size has grown by this much, in mappings that no hook saw.
    UnseenMappings(Pace, f64),
    /// Growth outside any loop, in a job that failed within seconds.
    Loading(f64),
    /// A worker grew by this much during a phase whose own markers were too few to judge it by.
    InWorker(f64),
    /// Growth in a loop whose snapshots were dropped.
    Undumped(f64, Option<Line>),
}

/// Why blocks that pile up are no leak.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refutation {
    /// Other lines lost as much.
    Moved,
    /// The allocators' exact counts did not rise with the samples.
    NotCounted,
    /// After attaching: the memory as a whole grew only at this rate.
    ReplacesOlder { net: f64 },
    /// Each block replaces the last, and is not made from it.
    MadeAfresh,
}

#[derive(Clone, Debug)]
pub enum Note {
    /// `--loop` named this place, and no loop ran there.
    LoopDidNotRun(String),
    /// Steady growth that the rule does not call a leak.
    TooSmall(Box<Leak>),
    /// A bounded container that is still filling, and will fit.
    Bounded(Box<Leak>),
    /// What a library's call has collected, to return it.
    Result(Box<Leak>),
    /// Growth in a phase whose role excuses it.
    Excused(Rise, Role),
    /// A caching allocator takes more segments, up to this size, for no more tensors.
    CacheGrows(Pace, f64),
    /// The resident size grows, without any live block.
    Unexplained(Pace),
    /// The same, in free space that malloc keeps.
    FreeSpaceGrows(Pace),
    /// The resident size has risen by the pages of these files, which is no leak.
    MappedFiles(f64, Vec<String>),
    /// Growth that passed the rule, and that the rest of the evidence is against.
    NoLeak(Pace, Refutation),
    /// The job has loaded the runtime of this accelerator, whose memory is not seen.
    UnseenDevice(String),
    /// The leak is in a loop inside this one, which has not come round since memcreep attached.
    InOnePass(Option<Line>),
    /// A process below the one that was attached to was not watched, for this reason.
    Missed(String),
    NoAgent,
    SearchUnfinished,
    /// With the error, if it has failed.
    SearchStopped(Stop, Vec<String>),
    /// What went wrong with single objects.
    SearchFaults(Vec<String>),
    /// A limit of the recording, in the shim's words.
    Recorded(String),
}
