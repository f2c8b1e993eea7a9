//! Holder searches: when there is room for one, the copy of the process that it runs in, and the blocks that it is to
//! find holders for. The walk through Python's objects is in `agent/walk`.

mod addresses;
pub mod allowance;
pub mod contents;
pub mod copy;
pub mod graph;
pub mod inventories;
pub mod paths;
mod pinned;
pub mod scan;
pub mod scratch;
pub mod suspects;
mod tensor_buffers;
mod turn;

use copy::State;
use inventories::Inventories;
use memcreep_format::{SeriesId, When};

use crate::ledger::Stamp;

/// Each series has a limit of its own too.
const MOST_SEARCHES: u32 = 48;
/// They run one after another. This many may be waiting when a job goes through its phases faster than that: three
/// from the loop before, one of which began just as it was to be replaced, and this loop's first and last.
const MOST_WAITING: usize = 5;

/// A search that the schedule has asked for.
#[derive(Clone, Copy)]
pub struct Request {
    pub series: SeriesId,
    pub is_after_loop: bool,
    /// For an inventory: its moment, and the stamp from which blocks count.
    pub inventory: Option<(When, Stamp)>,
}

impl Request {
    pub fn at_marker(series: SeriesId) -> Self {
        Self { series, is_after_loop: false, inventory: None }
    }

    pub fn after_loop(series: SeriesId) -> Self {
        Self { is_after_loop: true, ..Self::at_marker(series) }
    }

    /// It belongs to no series.
    pub fn inventory(when: When, since: Stamp) -> Self {
        Self { inventory: Some((when, since)), ..Self::at_marker(SeriesId(u32::MAX)) }
    }
}

/// The holder searches of this process.
#[derive(Default)]
pub struct Searches {
    started: u32,
    /// Those that had not ended at the last look.
    running: Vec<Search>,
    /// During a trial, which numbers its own, how many had started before it.
    outside_trial: u32,
    pub inventories: Inventories,
}

struct Search {
    copy: libc::pid_t,
    series: SeriesId,
    number: u32,
    is_waiting: bool,
    /// It has been told to end, or is an inventory, and so takes nobody's place.
    is_aside: bool,
}

impl Search {
    fn is_replaced_by(&self, series: SeriesId) -> bool {
        self.is_waiting && self.series == series && !self.is_aside
    }
}

impl Searches {
    /// Whether a search may start at a marker. One that is owed does not wait for others to end, so that the answer does
    /// not depend on their speed. A doubtful loop may only be loading the data, and leaves room for the one that follows.
    pub fn has_room(&self, series: SeriesId, is_owed: bool, is_doubtful: bool) -> bool {
        let divisor = if is_doubtful { 2 } else { 1 };
        let most_waiting = if is_owed && !is_doubtful { MOST_WAITING - 1 } else { 1 };
        let staying = self.wanted().filter(|search| !search.is_replaced_by(series));
        staying.count() < most_waiting && self.started < MOST_SEARCHES / divisor
    }

    /// A loop that is being left has no later chance, so the last places are kept for it.
    pub fn has_room_after_loop(&self) -> bool {
        self.wanted().count() < MOST_WAITING && self.started < MOST_SEARCHES + MOST_WAITING as u32
    }

    fn wanted(&self) -> impl Iterator<Item = &Search> {
        self.running.iter().filter(|search| !search.is_aside)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn next_number(&mut self) -> u32 {
        self.started += 1;
        self.started - 1
    }

    /// Gives the numbers of the searches that the new one replaces, for the caller to end. One after the loop replaces
    /// none: a holder may have gone with the loop, as its generator does.
    pub fn add(
        &mut self,
        copy: libc::pid_t,
        Request { series, is_after_loop, inventory }: Request,
        number: u32,
    ) -> Vec<u32> {
        let mut numbers = Vec::new();
        for search in self.running.iter_mut().filter(|search| !is_after_loop && search.is_replaced_by(series)) {
            search.is_aside = true;
            numbers.push(search.number);
        }
        self.running.push(Search { copy, series, number, is_waiting: false, is_aside: inventory.is_some() });
        numbers
    }

    /// Forgets the searches that have ended. Does not allocate.
    pub fn reap(&mut self) {
        self.running.retain_mut(|search| {
            let state = copy::state(search.copy);
            search.is_waiting = state == State::Waiting;
            state != State::Ended
        });
    }

    /// Waits for those that are our children. One that nobody collects would stay as a zombie.
    pub fn wait(self) {
        self.running.into_iter().for_each(|search| _ = copy::collect(search.copy, 0));
    }

    pub fn begin_trial(&mut self) {
        self.outside_trial = std::mem::take(&mut self.started);
    }

    pub fn end_trial(&mut self) {
        self.started = self.outside_trial;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_that_was_replaced_leaves_its_place_to_the_next_loop() {
        let (mut searches, loading, training) = (Searches::default(), SeriesId(0), SeriesId(1));
        searches.add(1, Request::at_marker(loading), 0);
        searches.running[0].is_waiting = true;
        assert_eq!(searches.add(2, Request::at_marker(loading), 1), [0]);
        searches.add(3, Request::after_loop(loading), 2);
        assert!(searches.has_room(training, true, false));
        searches.add(4, Request::at_marker(training), 3);
        assert!(searches.has_room_after_loop());
    }
}
