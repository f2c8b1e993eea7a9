//! The state of the recording in this process, and the operations that hooks and the agent call.

pub mod access;
mod failures;
mod growth;
pub mod loops;
pub mod markers;
mod output;
mod series;
pub mod settings;
mod snapshots;
pub mod suspects;
pub mod tensors;

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

pub use access::{in_place, with};
use loops::Loops;
use markers::Markers;
use memcreep_format::{Kind, Memory, Process, SeriesId};
use output::Output;
pub use output::is_writer;
use series::Series;
use settings::Settings;
pub use snapshots::Wish;
use tensors::Journal;

use crate::ledger::budget::Budget;
use crate::ledger::sampler::{self, Pace};
use crate::ledger::{Block, Ledger};
use crate::stack::native::Cursor;
use crate::stack::{Export, Stacks};
use crate::sys::board::Board;
use crate::sys::usage::{self, Meter};
use crate::sys::{self, fs, thread};

/// The change in the size of Python's arenas since the agent started.
pub static ARENA_BYTES: AtomicI64 = AtomicI64::new(0);

/// A worker may be a grandchild, behind a fork server or a shell.
const MOST_ANCESTORS: usize = 4;
const MOST_NOTES: usize = 16;

/// The holder searches of this process.
#[derive(Default)]
pub struct Searches {
    pub started: u32,
    /// The ids of those that have not been reaped.
    pub running: Vec<libc::pid_t>,
}

impl Searches {
    const MOST_AT_ONCE: usize = 4;
    const MOST_FOR_DOUBTFUL_LOOPS: u32 = 6;

    fn has_room(&self, doubtful: bool) -> bool {
        if doubtful {
            self.running.len() < Self::MOST_AT_ONCE / 2 && self.started < Self::MOST_FOR_DOUBTFUL_LOOPS
        } else {
            self.running.len() < Self::MOST_AT_ONCE
        }
    }
}

pub struct Recorder {
    pub ledger: Ledger,
    pub stacks: Stacks,
    pub loops: Loops,
    pub process: Process,
    pub settings: Settings,
    pub output: Output,
    pub wish: Option<Wish>,
    pub searches: Searches,
    /// From PyTorch's first GPU tensor on.
    journal: Option<Journal>,
    export: Export,
    markers: Markers,
    series: Vec<Series>,
    notes: Vec<String>,
    pub meter: Meter,
    board: Option<&'static Board>,
    pace: Pace,
    dumping: Budget,
    started: Duration,
    /// Whether this is the job's first process on this machine.
    is_first: bool,
    /// Whether it has a training loop of its own, and so is nobody's worker.
    leads: bool,
}

impl Recorder {
    pub fn new(settings: Settings, board: Option<&'static Board>, is_first: bool) -> Self {
        let command = fs::text("/proc/self/cmdline");
        let process = Process {
            pid: std::process::id(),
            host: sys::uname().0,
            command: command.split_terminator('\0').map(str::to_owned).collect(),
            started: sys::calendar_time().as_secs_f64(),
            rank: settings::rank(),
            settings: settings::allocator_settings(settings::environment()),
            ..Process::default()
        };
        let mut markers = Markers::default();
        if !is_first {
            let parent =
                |pid: &u32| usage::field(&fs::text(format!("/proc/{pid}/status")), "PPid:").map(|pid| pid as u32);
            markers.ancestors = std::iter::successors(Some(process.pid), parent).skip(1).take(MOST_ANCESTORS).collect();
        }
        let mut recorder = Self {
            ledger: Ledger::new(),
            stacks: Stacks::new(),
            loops: Loops::default(),
            output: Output::new(&settings.out, &process.host, process.pid),
            process,
            settings,
            wish: None,
            searches: Searches::default(),
            journal: None,
            export: Export::default(),
            markers,
            series: Vec::new(),
            notes: Vec::new(),
            meter: Meter::new(),
            board,
            pace: Pace::Starting,
            dumping: Budget::new(Duration::from_millis(40), 0.003),
            started: sys::now(),
            is_first,
            leads: false,
        };
        recorder.set_pace(Pace::Starting);
        recorder
    }

    /// Gives a forked child a recording of its own. Sites and stacks stay valid, and are kept.
    pub fn after_fork(&mut self) {
        let mut ancestors = std::mem::take(&mut self.markers.ancestors);
        ancestors.insert(0, self.process.pid);
        ancestors.truncate(MOST_ANCESTORS);
        std::mem::forget(std::mem::take(&mut self.markers));
        std::mem::forget(std::mem::take(&mut self.series));
        std::mem::forget(std::mem::take(&mut self.export));
        self.markers.ancestors = ancestors;
        self.ledger.after_fork();
        self.loops.after_fork();
        self.stacks.native.after_fork();
        self.stacks.python.drive_from_here();
        (self.process.pid, self.process.started) = (std::process::id(), sys::calendar_time().as_secs_f64());
        self.output = Output::new(&self.settings.out, &self.process.host, self.process.pid);
        (self.started, self.wish, self.searches) = (sys::now(), None, Searches::default());
        (self.is_first, self.process.forked, self.leads) = (false, true, false);
        self.set_pace(self.pace.min(Pace::Forked));
        // Or every child would sample the same blocks.
        sampler::restart(thread::current());
    }

    pub fn is_unmarked_fork(&self) -> bool {
        self.process.forked && self.pace <= Pace::Forked
    }

    /// A block that this thread is allocating now.
    pub fn new_block(&mut self, from: Cursor, memory: Memory, kind: Kind, size: u64, weight: f32) -> Block {
        let site = self.ledger.sites.current(&mut self.stacks, from, memory, kind, size);
        Block { size, weight, site, born: self.ledger.stamp }
    }

    /// Tells readers of every later dump about a limit of this recording.
    pub fn note(&mut self, note: &str) {
        if self.notes.len() < MOST_NOTES && !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.to_owned());
        }
    }

    fn series(&self, id: SeriesId) -> &Series {
        &self.series[id.0 as usize]
    }

    fn series_mut(&mut self, id: SeriesId) -> &mut Series {
        &mut self.series[id.0 as usize]
    }

    /// Held snapshots are dropped from all but the longest few series, to bound their memory.
    fn add_series(&mut self, series: Series) -> SeriesId {
        const MOST_HOLDING: usize = 8;
        if self.series.iter().filter(|series| !series.held.is_empty()).count() >= MOST_HOLDING {
            let holding = self.series.iter_mut().filter(|series| !series.held.is_empty());
            holding.min_by_key(|series| series.span()).into_iter().for_each(|shortest| shortest.held.clear());
        }
        self.series.push(series);
        SeriesId(self.series.len() as u32 - 1)
    }
}

fn arena_bytes() -> u64 {
    ARENA_BYTES.load(Relaxed).max(0) as u64
}
