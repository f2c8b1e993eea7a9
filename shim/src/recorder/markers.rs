//! The markers that no loop gives: the program's own, the timer's, a signal's, an ancestor's and the exit's.

mod exit_status;
mod trial;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use memcreep_format::{Loop, SeriesId, Source};

use super::Recorder;
use super::failures::Failures;
use super::loops::ENOUGH_MARKERS;
use super::series::Series;
use super::snapshots::Wish;
use crate::stack::tree::Stack;
use crate::sys;

const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_PERIOD: Duration = Duration::from_secs(60);
/// The timer's snapshots are written when no better marker has come for this long.
const TIMER_PROBATION: Duration = Duration::from_secs(10);
/// A worker that sees fewer markers is one of those that every epoch replaces, and leaves no files.
const LASTING_WORKER: u64 = 3;

/// Set when the dump signal interrupts the shim itself.
pub static DUMP_REQUESTED: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub struct Markers {
    explicit: Option<SeriesId>,
    trial: Option<trial::Trial>,
    cells: Option<SeriesId>,
    signal: Option<SeriesId>,
    pub timer: Option<SeriesId>,
    next_timer: Duration,
    /// Ancestors that may post markers, nearest first.
    pub ancestors: Vec<u32>,
    /// The last marker seen on the board, and our series that follows it.
    seen: Option<(u32, SeriesId, u64)>,
    following: Option<SeriesId>,
    pub failures: Failures,
    finished: bool,
}

impl Recorder {
    pub fn is_marked_explicitly(&self) -> bool {
        self.markers.explicit.is_some() || self.markers.trial.is_some()
    }

    /// Counts one of the program's own markers. Returns its series if it needs a snapshot.
    pub fn mark(&mut self, native_stack: &[u64]) -> Option<SeriesId> {
        // The step that a trial repeats may mark too.
        if self.markers.trial.is_some() {
            return None;
        }
        let now = sys::now();
        let id = self.markers.explicit.unwrap_or_else(|| {
            self.loops.retire_unrequested();
            let mut series = Series::new(Source::Explicit, None, false, now);
            series.marked_at =
                self.python_stack().or_else(|| self.stacks.native.intern(native_stack, &mut self.stacks.tree));
            let id = self.add_series(series);
            self.start_writing(id);
            *self.markers.explicit.insert(id)
        });
        self.series_mut(id).count(now);
        self.is_due(id, now).then_some(id)
    }

    /// Counts the start of a notebook's cell. Cells are a loop with no line, and leave the program's loops watched.
    pub fn mark_cell(&mut self) -> SeriesId {
        let now = sys::now();
        let id = self.markers.cells.unwrap_or_else(|| {
            let cells = Loop { unit: "cell".into(), trains: true, ..Loop::default() };
            let id = self.add_series(Series::new(Source::Loop(cells), None, false, now));
            self.start_writing(id);
            *self.markers.cells.insert(id)
        });
        self.series_mut(id).count(now);
        id
    }

    fn python_stack(&mut self) -> Option<Stack> {
        self.stacks.python.current(&mut self.stacks.tree)
    }

    /// Dumps now, at a signal's request. The signal may have interrupted malloc.
    pub fn dump_on_request(&mut self) {
        let now = sys::now();
        let id = self.markers.signal.unwrap_or_else(|| self.add_series(Series::new(Source::Signal, None, true, now)));
        self.markers.signal = Some(id);
        self.series_mut(id).count(now);
        self.take_snapshot(id, None, false);
    }

    /// Acts on whatever has come due, from a hook's slow path. Returns whether the agent has work to do.
    #[inline]
    pub fn poll(&mut self) -> bool {
        if DUMP_REQUESTED.load(Relaxed) && DUMP_REQUESTED.swap(false, Relaxed) {
            self.dump_on_request();
        }
        let now = sys::now();
        let due = self.follow(now).or_else(|| self.time(now));
        let Some(id) = due else { return false };
        self.wish = self.take_snapshot(id, None, true).or(self.wish).or(Some(Wish::Describe));
        true
    }

    fn follow(&mut self, now: Duration) -> Option<SeriesId> {
        let board = self.board?;
        let latest =
            self.markers.ancestors.iter().find_map(|&pid| board.latest(pid).map(|(series, at)| (pid, series, at)))?;
        let before = self.markers.seen.replace(latest)?;
        let (pid, series, iteration) = latest;
        if before == latest || self.leads || self.markers.trial.is_some() {
            return None;
        }
        let source = Source::Leader { pid, series };
        let current = self.markers.following.filter(|id| self.series(*id).source == source);
        let id = current.unwrap_or_else(|| self.add_series(Series::new(source, None, false, now)));
        self.markers.following = Some(id);
        let series = self.series_mut(id);
        series.count(now);
        series.iteration = iteration;
        if series.markers == LASTING_WORKER {
            self.start_writing(id);
        }
        Some(id)
    }

    fn time(&mut self, now: Duration) -> Option<SeriesId> {
        if now < self.markers.next_timer {
            return None;
        }
        let first_call = self.markers.next_timer.is_zero();
        let age = self.markers.timer.map_or(Duration::ZERO, |id| now - self.series(id).began);
        self.markers.next_timer =
            now + self.settings.interval.unwrap_or((age / 8).clamp(SHORTEST_PERIOD, LONGEST_PERIOD));
        if first_call || self.markers.finished || self.settings.interval.is_none() && !self.needs_timer() {
            return None;
        }
        let id = self.markers.timer.unwrap_or_else(|| self.add_series(Series::new(Source::Timer, None, false, now)));
        self.markers.timer = Some(id);
        self.series_mut(id).count(now);
        if !self.series(id).writing && (age >= TIMER_PROBATION || self.settings.interval.is_some()) {
            self.start_writing(id);
        }
        Some(id)
    }

    fn needs_timer(&self) -> bool {
        let (python, driver) = (&self.stacks.python, self.stacks.python.driver_last_seen());
        let importing =
            python.lines(&self.stacks.tree, driver).any(|(function, _)| function.file.starts_with("<frozen importlib"));
        // A script may do all its work in an import.
        let starting = importing && sys::now() - self.started < TIMER_PROBATION * 6;
        !(starting
            || self.is_marked_explicitly()
            || self.markers.cells.is_some()
            || self.markers.seen.is_some()
            || self.loops.is_running(&self.stacks, driver))
    }

    /// Writes what was held back and turns out to be the best there is.
    pub fn finish(&mut self) {
        if std::mem::replace(&mut self.markers.finished, true) {
            return;
        }
        self.write_failure();
        let ids = || (0..self.series.len() as u32).map(SeriesId);
        let longest_written = ids().map(|id| self.series(id)).filter(|series| series.writing).map(Series::span).max();
        let candidates = ids().filter(|id| {
            let series = self.series(*id);
            let worthwhile =
                self.is_first || series.markers >= ENOUGH_MARKERS && series.span() >= Duration::from_secs(1);
            let follows = matches!(series.source, Source::Leader { .. });
            !series.held.is_empty()
                && series.within.is_none()
                && !follows
                && worthwhile
                && Some(series.span()) > longest_written
        });
        if let Some(best) =
            candidates.max_by_key(|id| (self.series(*id).markers >= ENOUGH_MARKERS, self.series(*id).span()))
        {
            self.start_writing(best);
        }
        for id in (0..self.series.len() as u32).map(SeriesId) {
            let series = self.series(id);
            if series.within.is_some_and(|outer| self.series(outer).writing) && series.markers > 1 && self.is_wanted(id)
            {
                self.start_writing(id);
            }
        }
        let marked = self.series.iter().any(|series| series.writing && series.source != Source::Timer);
        if !marked && (self.is_first || self.output.has_written()) {
            let snapshot = self.lone_snapshot(Source::Exit, sys::now());
            self.write(snapshot);
        }
    }
}
