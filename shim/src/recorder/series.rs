//! One sequence of markers: when it takes a snapshot, and the snapshots that it holds back.
//!
//! Which loop is the training loop shows only with time. So a doubtful series keeps its snapshots in memory, where they
//! are cheap, and writes them once it has lasted.

use std::time::Duration;

use memcreep_format::{Failure, Marker, SeriesId, Source, Usage};

use super::growth::Growth;
use crate::ledger::Stamp;
use crate::ledger::histogram::{BIRTHS, Histogram};
use crate::stack::tree::Stack;

/// The first markers always take a snapshot.
const EAGER: u64 = 16;
const MOST_HELD: usize = 48;

pub struct Snapshot {
    pub marker: Marker,
    pub marked_at: Option<Stack>,
    pub usage: Usage,
    pub histogram: Histogram,
    pub failure: Option<Failure>,
}

pub struct Series {
    pub source: Source,
    pub within: Option<SeriesId>,
    /// The latest marker's number and time.
    pub iteration: u64,
    pub latest: Duration,
    pub began: Duration,
    pub markers: u64,
    pub marked_at: Option<Stack>,
    pub writing: bool,
    pub held: Vec<Snapshot>,
    pub growth: Growth,
    next_snapshot: u64,
    /// The stamp that each snapshot started, with its iteration.
    stamps: Vec<(Stamp, u64)>,
}

impl Series {
    pub fn new(source: Source, within: Option<SeriesId>, writing: bool, now: Duration) -> Self {
        let (iteration, markers, marked_at, held, next_snapshot, stamps) = Default::default();
        let growth = Growth::new(within.is_some());
        Self {
            source,
            within,
            iteration,
            latest: now,
            began: now,
            markers,
            marked_at,
            writing,
            held,
            growth,
            next_snapshot,
            stamps,
        }
    }

    pub fn count(&mut self, now: Duration) {
        (self.iteration, self.latest) = (self.markers, now);
        self.markers += 1;
    }

    pub fn span(&self) -> Duration {
        self.latest - self.began
    }

    /// Whether the latest marker needs a snapshot even if that is not cheap.
    pub fn is_due(&self) -> bool {
        self.iteration >= self.next_snapshot
    }

    /// Notes a snapshot, after which blocks are born with `stamp`.
    pub fn took_snapshot(&mut self, stamp: Stamp) {
        let gap = match self.within {
            None if self.iteration < EAGER => 1,
            None if self.writing => self.iteration / 8,
            _ => self.iteration / 4,
        };
        self.next_snapshot = self.iteration + gap.max(1);
        self.stamps.push((stamp, self.iteration));
        // The two oldest mark the warm-up. Among the others, drop the one whose neighbours are closest for its age.
        if self.stamps.len() > BIRTHS {
            let spread = |index: &usize| {
                let (before, after) = (self.stamps[index - 1].1, self.stamps[index + 1].1);
                after.saturating_sub(before) * 1024 / (self.iteration.saturating_sub(before) + 1)
            };
            let crowded = (2..BIRTHS).min_by_key(spread).unwrap_or(2);
            self.stamps.remove(crowded);
        }
    }

    pub fn births(&self) -> &[(Stamp, u64)] {
        &self.stamps
    }

    pub fn hold(&mut self, snapshot: Snapshot) {
        if self.held.len() >= MOST_HELD {
            self.held.remove(1);
        }
        self.held.push(snapshot);
    }
}
