//! One sequence of markers: its counts, when it is due a snapshot, and the snapshots that it holds back.
//!
//! Most loops are over in a moment and add nothing. So a series keeps its snapshots in memory, where they are cheap,
//! until it has shown that they are worth writing. Its [`Tally`] is written either way.

use std::time::Duration;

use memcreep_format::{Loop, Repeats, SeriesId, Source, Tally};

use super::growth::Growth;
use crate::ledger::Stamp;
use crate::ledger::histogram::BIRTHS;
use crate::ledger::snapshot::Snapshot;
use crate::stack::tree::Stack;

/// The first markers of an outermost series always take a snapshot.
const EAGER: u64 = 16;
const MOST_HELD: usize = 48;
/// Each has one bit in a holder's ages.
const MOST_SIZES: usize = u32::BITS as usize;

pub struct Series {
    pub source: Source,
    pub within: Option<SeriesId>,
    pub marked_at: Option<Stack>,
    /// How many markers there have been, and the number of the latest.
    pub markers: u64,
    pub iteration: u64,
    pub began: Duration,
    pub latest: Duration,
    pub ended: Option<Duration>,
    /// The time between markers that came in the same iteration of the loop around it.
    pub busy: Duration,
    /// How many markers that loop had had at the latest one here.
    pub pass: u64,
    pub optimized: bool,
    pub muted: bool,
    pub writing: bool,
    pub held: Vec<Snapshot>,
    pub growth: Growth,
    next_snapshot: u64,
    /// The time of the latest snapshot, or else of the start.
    pub looked: Duration,
    /// The stamp that each snapshot started, with its iteration.
    stamps: Vec<(Stamp, u64)>,
    /// The iteration, live bytes and stamp of some snapshots, evenly spread.
    sizes: Vec<(u64, u64, Stamp)>,
}

impl Series {
    pub fn new(source: Source, within: Option<SeriesId>, now: Duration) -> Self {
        Self {
            source,
            within,
            marked_at: None,
            markers: 0,
            iteration: 0,
            began: now,
            latest: now,
            ended: None,
            busy: Duration::ZERO,
            pass: 0,
            optimized: false,
            muted: false,
            writing: false,
            held: Vec::new(),
            growth: Growth::default(),
            next_snapshot: 0,
            looked: now,
            stamps: Vec::new(),
            sizes: Vec::new(),
        }
    }

    /// Counts a marker. `pass` is how many the loop around it has had. Returns whether that loop has come round since
    /// the last one.
    pub fn count(&mut self, now: Duration, pass: u64) -> bool {
        let is_new_pass = self.markers > 0 && pass != self.pass;
        match self.markers {
            0 => self.began = now,
            _ if is_new_pass => {}
            _ => self.busy += now - self.latest,
        }
        (self.iteration, self.latest, self.ended, self.pass) = (self.markers, now, None, pass);
        self.markers += 1;
        is_new_pass
    }

    pub fn span(&self) -> Duration {
        self.latest - self.began
    }

    pub fn watched(&self) -> Option<&Loop> {
        self.source.as_loop()
    }

    pub fn counts_calls(&self) -> bool {
        self.watched().is_some_and(|watched| watched.repeats == Repeats::Calls)
    }

    /// Whether it only surrounds other loops, as a `main` that a decorator calls once does.
    pub fn is_mere_frame(&self) -> bool {
        self.markers == 0 || self.markers == 1 && self.counts_calls()
    }

    /// Whether nothing yet suggests that it is one of the job's main loops. Such a one gets less effort.
    pub fn is_doubtful(&self) -> bool {
        !self.optimized && self.watched().is_some_and(|watched| !watched.trains && !watched.requested)
    }

    /// Whether the program is known to be inside it. Only a statement's end can be seen.
    pub fn is_running(&self) -> bool {
        let is_statement = self.watched().is_some() && !self.source.is_cells() && !self.counts_calls();
        is_statement && self.markers > 0 && self.ended.is_none() && !self.muted
    }

    /// Whether the latest marker needs a snapshot even if that is not cheap.
    pub fn is_due(&self) -> bool {
        self.iteration >= self.next_snapshot
    }

    pub fn is_next_due(&self) -> bool {
        self.markers >= self.next_snapshot
    }

    /// Notes a snapshot that found `live` bytes, after which blocks are born with `stamp`.
    pub fn took_snapshot(&mut self, stamp: Stamp, live: u64, is_outermost: bool) {
        let gap = match is_outermost {
            true if self.iteration < EAGER => 1,
            true if self.writing => self.iteration / 8,
            _ => self.iteration / 4,
        };
        (self.next_snapshot, self.looked) = (self.iteration + gap.max(1), self.latest);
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
        self.sizes.push((self.iteration, live, stamp));
        if self.sizes.len() > MOST_SIZES {
            let spread = |index: &usize| self.sizes[index + 1].0.saturating_sub(self.sizes[index - 1].0);
            let crowded = (2..MOST_SIZES).min_by_key(spread).unwrap_or(2);
            self.sizes.remove(crowded);
        }
    }

    pub fn births(&self) -> &[(Stamp, u64)] {
        &self.stamps
    }

    /// The first stamp of each span by which a holder search tells ages apart.
    pub fn spans(&self) -> Vec<Stamp> {
        self.sizes.iter().map(|(_, _, stamp)| *stamp).collect()
    }

    pub fn hold(&mut self, snapshot: Snapshot) {
        if self.held.len() >= MOST_HELD {
            self.held.remove(1);
        }
        self.held.push(snapshot);
    }

    /// `started` is when the process did.
    pub fn tally(&self, id: SeriesId, started: Duration) -> Tally {
        let seconds = |time: Duration| time.saturating_sub(started).as_secs_f64();
        Tally {
            id,
            source: self.source.clone(),
            within: self.within,
            iterations: self.markers,
            began: seconds(self.began),
            latest: seconds(self.latest),
            ended: self.ended.map(seconds),
            busy: self.busy.as_secs_f64(),
            running: self.is_running(),
            optimized: self.optimized,
            muted: self.muted,
            live: self.sizes.iter().map(|(iteration, live, _)| (*iteration, *live)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_outer_loop_does_between_passes_is_not_busy_time() {
        let mut series = Series::new(Source::Explicit, Some(SeriesId(0)), Duration::ZERO);
        let markers = [(10, 1), (11, 1), (12, 1), (50, 2), (51, 2)];
        let new_passes = markers.map(|(second, pass)| series.count(Duration::from_secs(second), pass));
        assert_eq!(new_passes, [false, false, false, true, false]);
        assert_eq!((series.busy.as_secs(), series.span().as_secs(), series.iteration), (3, 41, 4));
    }

    #[test]
    fn a_long_series_keeps_its_start_its_end_and_an_even_middle() {
        let mut series = Series::new(Source::Explicit, None, Duration::ZERO);
        for stamp in 0..1000 {
            series.count(Duration::ZERO, 0);
            series.took_snapshot(stamp, 0, true);
        }
        let kept: Vec<_> = series.sizes.iter().map(|(iteration, ..)| *iteration).collect();
        assert!(kept.len() == MOST_SIZES && kept.starts_with(&[0, 1]) && kept.ends_with(&[999]), "{kept:?}");
        assert!(kept.windows(2).all(|pair| pair[1] - pair[0] <= 100), "{kept:?}");
    }
}
