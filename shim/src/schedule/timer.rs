//! Gives markers by the clock, to the stretches of a job that no loop covers.

use std::time::Duration;

use memcreep_format::{LEAST_MARKERS, SeriesId, Source};

use super::series::Series;
use super::tree::Tree;
use super::trigger::Trigger;
use crate::sys;

/// The timer's period is an eighth of the time so far, within these bounds.
pub const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
pub const LONGEST_PERIOD: Duration = Duration::from_secs(60);
/// When a loop has given no marker for this long, the next best markers are written: an inner loop's, or the timer's.
pub const LONG_WAIT: Duration = Duration::from_secs(10);

pub struct Timer {
    /// The period that the user asked for. Such a timer runs whatever else does.
    interval: Option<Duration>,
    series: Option<SeriesId>,
    next: Duration,
    /// Whether a function that repeats has been called since the timer was last due.
    is_covered: bool,
}

impl Timer {
    pub fn new(interval: Option<Duration>) -> Self {
        Self { interval, series: None, next: Duration::ZERO, is_covered: false }
    }

    pub fn restart(&mut self) {
        *self = Self::new(self.interval);
    }

    /// The series, if it has a marker now. `is_needed` is asked at most once a period.
    #[inline]
    pub fn poll(&mut self, now: Duration, tree: &mut Tree, is_needed: impl FnOnce(&Tree) -> bool) -> Option<SeriesId> {
        if now < self.next {
            return None;
        }
        let is_first_call = self.next.is_zero();
        let age = self.series.map_or(Duration::ZERO, |id| now - tree[id].began);
        self.next = now + self.interval.unwrap_or((age / 8).clamp(SHORTEST_PERIOD, LONGEST_PERIOD));
        let is_covered = std::mem::take(&mut self.is_covered);
        if is_first_call || self.interval.is_none() && (is_covered || !is_needed(tree)) {
            return None;
        }
        let id = *self.series.get_or_insert_with(|| tree.add(Series::new(Source::Timer, None, now)));
        tree.count(id, now);
        let used = sys::process_time();
        tree[id].computed.get_or_insert(used..used).end = used;
        if !tree[id].writing && (age >= LONG_WAIT || self.interval.is_some()) {
            tree.start_writing(id);
        }
        Some(id)
    }

    /// Says that a better marker has come, between which the program is in no loop.
    pub fn cover(&mut self) {
        self.is_covered = true;
    }

    /// Starts afresh after the imports that have begun, unless there is already enough to judge. Returns whether it does.
    pub fn wait_for_imports(&mut self, tree: &mut Tree) -> bool {
        let is_short = self.series.is_some_and(|id| !tree[id].writing && tree[id].markers < LEAST_MARKERS as u64);
        is_short.then(|| self.give_way(tree)).is_some()
    }

    /// Ends the present stretch, because a loop has taken over. A later one gets a series of its own.
    pub fn give_way(&mut self, tree: &mut Tree) {
        if let Some(id) = self.series.take_if(|_| self.interval.is_none()) {
            let series = &mut tree[id];
            series.held = Vec::new();
            // It will never be judged, so its growth calls for no more effort.
            if !series.writing {
                series.trigger = Trigger::default();
            }
        }
    }
}
