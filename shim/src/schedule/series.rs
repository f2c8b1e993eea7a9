//! One sequence of markers: its counts, when it is due a snapshot, and the snapshots that it holds back.
//!
//! Most loops are over in a moment and add nothing. So a series keeps its snapshots in memory, where they are cheap,
//! until it has shown that they are worth writing. Its [`Tally`] is written either way.

use std::ops::Range;
use std::time::Duration;

use memcreep_format::{Loop, Repeats, SeriesId, Source, Tally};

use super::trigger::Trigger;
use crate::ledger::Stamp;
use crate::ledger::histogram::BIRTHS;
use crate::ledger::snapshot::Snapshot;
use crate::stack::tree::Stack;

/// How many snapshots a series remembers. Each starts a span, which is one bit in a holder's ages.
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
    /// The time between leaving it and entering it again.
    away: Duration,
    /// For the timer, the process's processor time at the first marker and at the latest.
    pub computed: Option<Range<Duration>>,
    /// How many markers that loop had had at the latest one here.
    pub pass: u64,
    pub optimized: bool,
    pub muted: bool,
    pub writing: bool,
    pub held: Vec<Snapshot>,
    pub trigger: Trigger,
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
            away: Duration::ZERO,
            computed: None,
            pass: 0,
            optimized: false,
            muted: false,
            writing: false,
            held: Vec::new(),
            trigger: Trigger::default(),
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
        self.away += self.ended.map_or(Duration::ZERO, |ended| now.saturating_sub(ended));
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

    pub fn is_discovered(&self) -> bool {
        self.watched().is_some_and(|watched| watched.discovered)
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

    pub fn serves(&self) -> bool {
        self.watched().is_some_and(|watched| watched.serves)
    }

    /// Whether it is a helper's loop, which runs for a moment in each request or step. The growth that it sees comes
    /// between its passes, so no holder goes when it is left.
    pub fn comes_in_bursts(&self) -> bool {
        self.is_doubtful() && 2 * self.away > self.span()
    }

    /// Whether it is a library's loop that has not yet lasted longer than a step of loading does, and neither trains nor
    /// serves. Nearly every job has some before its work, and they grow.
    pub fn may_be_passing(&self) -> bool {
        self.is_discovered() && !self.serves() && self.is_doubtful() && self.busy < super::A_WHILE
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
            true if self.iteration < BIRTHS as u64 => 1,
            true if self.writing => self.iteration / 8,
            _ => self.iteration / 4,
        };
        (self.next_snapshot, self.looked) = (self.iteration + gap.max(1), self.latest);
        // Recent births are told apart more finely than old ones.
        let now = self.iteration;
        push_thinned(&mut self.stamps, (stamp, now), BIRTHS, |a, b| {
            b.1.saturating_sub(a.1) * 1024 / (now.saturating_sub(a.1) + 1)
        });
        push_thinned(&mut self.sizes, (now, live, stamp), MOST_SIZES, |a, b| b.0.saturating_sub(a.0));
    }

    pub fn births(&self) -> &[(Stamp, u64)] {
        &self.stamps
    }

    /// The first stamp of each span by which a holder search tells ages apart.
    pub fn spans(&self) -> Vec<Stamp> {
        self.sizes.iter().map(|(_, _, stamp)| *stamp).collect()
    }

    pub fn hold(&mut self, snapshot: Snapshot) {
        push_thinned(&mut self.held, snapshot, MOST_SIZES, |a, b| {
            b.marker.iteration.saturating_sub(a.marker.iteration)
        });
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
            computed: self.computed.as_ref().map(|used| used.end.saturating_sub(used.start).as_secs_f64()),
            running: self.is_running(),
            optimized: self.optimized,
            muted: self.muted,
            live: self.sizes.iter().map(|(iteration, live, _)| (*iteration, *live)).collect(),
        }
    }
}

/// Adds an item. Past `most`, drops the one whose neighbours are closest, but never the first two, which mark the warm-up.
fn push_thinned<T>(list: &mut Vec<T>, item: T, most: usize, distance: impl Fn(&T, &T) -> u64) {
    list.push(item);
    if list.len() > most {
        list.remove((2..most).min_by_key(|at| distance(&list[at - 1], &list[at + 1])).unwrap_or(2));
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
    fn a_loop_comes_in_bursts_if_it_is_left_for_most_of_its_time() {
        let bursts = |pause: u64| {
            let mut series = Series::new(Source::Loop(Loop::default()), None, Duration::ZERO);
            for start in (0..3).map(|pass| pass * (4 + pause)) {
                (start..start + 4).for_each(|second| _ = series.count(Duration::from_secs(second), 0));
                series.ended = Some(Duration::from_secs(start + 4));
            }
            series.comes_in_bursts()
        };
        assert_eq!([1, 20].map(bursts), [false, true]);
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
