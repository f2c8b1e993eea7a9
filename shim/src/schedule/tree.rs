//! All the series of a process, how they nest, and which of them are worth snapshots.
//!
//! Every loop is counted, but snapshots cost too much for that. The outermost loops always take them. A loop inside
//! another takes them only while it may have to stand in for it, because the outer one has come round too seldom to
//! show a trend:
//!
//! ```text
//! for epoch in range(3):        outermost: always
//!     for batch in training:    in all three epochs, as it fills most of each
//!         ...
//!     for batch in validation:  in the first epoch only, which might have been the last
//! ```

use std::ops::{Index, IndexMut};
use std::time::Duration;

use memcreep_format::{LEAST_MARKERS, SeriesId, Tally};

use super::series::Series;
use crate::ledger::snapshot::Snapshot;

/// An inner loop carries the outer one when it takes at least this part of its time.
const CARRYING_DIVISOR: u32 = 3;
/// Snapshots are held for this many series at a time, which bounds their memory.
const MOST_HOLDING: usize = 8;

#[derive(Default)]
pub struct Tree {
    all: Vec<Series>,
    holding: Vec<SeriesId>,
    /// Snapshots that are to be written.
    ready: Vec<Snapshot>,
}

impl Index<SeriesId> for Tree {
    type Output = Series;

    fn index(&self, id: SeriesId) -> &Series {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<SeriesId> for Tree {
    fn index_mut(&mut self, id: SeriesId) -> &mut Series {
        &mut self.all[id.0 as usize]
    }
}

impl Tree {
    pub fn add(&mut self, series: Series) -> SeriesId {
        self.all.push(series);
        SeriesId(self.all.len() as u32 - 1)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = SeriesId> + use<> {
        (0..self.all.len() as u32).map(SeriesId)
    }

    /// The loops around a series, innermost first.
    pub fn around(&self, id: SeriesId) -> impl Iterator<Item = SeriesId> {
        let outwards = std::iter::successors(self[id].within, |outer| self[*outer].within);
        outwards.filter(|outer| !self[*outer].is_mere_frame())
    }

    pub fn is_outermost(&self, id: SeriesId) -> bool {
        self.around(id).next().is_none()
    }

    /// Whether a series' growth is the job's, and not one pass's.
    pub fn has_say(&self, id: SeriesId) -> bool {
        self[id].writing || self.is_outermost(id)
    }

    /// Counts a marker, and returns whether it starts a new pass of an inner loop.
    pub fn count(&mut self, id: SeriesId, now: Duration) -> bool {
        let pass = self.pass(id);
        self[id].count(now, pass)
    }

    pub fn is_in_same_pass(&self, id: SeriesId) -> bool {
        self.pass(id) == self[id].pass
    }

    fn pass(&self, id: SeriesId) -> u64 {
        self.around(id).map(|outer| self[outer].markers).sum()
    }

    /// Whether a series is outermost, or may yet have to stand in for the loops around it.
    pub fn is_wanted(&self, id: SeriesId) -> bool {
        self.around(id).all(|outer| match self[outer].markers as usize {
            1 => true,
            LEAST_MARKERS.. => false,
            _ => self[id].writing || self.carries(id, outer),
        })
    }

    fn carries(&self, id: SeriesId, outer: SeriesId) -> bool {
        self[id].busy * CARRYING_DIVISOR >= self[id].latest.max(self[outer].latest) - self[outer].began
    }

    /// Sends a snapshot on if its series is writing, and holds it otherwise.
    pub fn keep(&mut self, snapshot: Snapshot) {
        let id = snapshot.marker.series;
        if self[id].writing {
            return self.ready.push(snapshot);
        }
        if self[id].held.is_empty() {
            self.make_room();
            self.holding.push(id);
        }
        self[id].hold(snapshot);
    }

    /// Drops the snapshots that are least likely to be missed.
    fn make_room(&mut self) {
        self.holding.retain(|id| !self.all[id.0 as usize].held.is_empty());
        let worth = |id: &SeriesId| (self.is_wanted(*id), self[*id].trigger.has_grown(), self[*id].busy);
        if let Some(least) =
            self.holding.iter().copied().min_by_key(worth).filter(|_| self.holding.len() >= MOST_HOLDING)
        {
            self[least].held = Vec::new();
            self.holding.retain(|id| *id != least);
        }
    }

    /// Writes what a series and those around it have held back, and from now on each snapshot as it is taken.
    pub fn start_writing(&mut self, id: SeriesId) {
        let mut chain: Vec<_> = self.around(id).collect();
        chain.reverse();
        for id in chain.into_iter().chain([id]) {
            let series = &mut self.all[id.0 as usize];
            series.writing = true;
            self.ready.append(&mut series.held);
        }
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn take_ready(&mut self) -> Vec<Snapshot> {
        std::mem::take(&mut self.ready)
    }

    /// Of the series that repeated or have dumps, and those around them.
    pub fn tallies(&self, started: Duration) -> Vec<Tally> {
        let mut listed: Vec<_> = self.all.iter().map(|series| series.markers > 1 || series.writing).collect();
        for id in self.ids().rev() {
            if let Some(outer) = self[id].within.filter(|_| listed[id.0 as usize]) {
                listed[outer.0 as usize] = true;
            }
        }
        self.ids().filter(|id| listed[id.0 as usize]).map(|id| self[id].tally(id, started)).collect()
    }
}

#[cfg(test)]
mod tests {
    use memcreep_format::{Loop, Repeats, Source};

    use super::*;

    fn add(tree: &mut Tree, repeats: Repeats, within: Option<SeriesId>) -> SeriesId {
        tree.add(Series::new(Source::Loop(Loop { repeats, ..Loop::default() }), within, Duration::ZERO))
    }

    #[test]
    fn an_inner_loop_is_wanted_while_it_may_have_to_stand_in() {
        let mut tree = Tree::default();
        let main = add(&mut tree, Repeats::Calls, None);
        let epochs = add(&mut tree, Repeats::Body, Some(main));
        let [training, validation] = [(); 2].map(|()| add(&mut tree, Repeats::Body, Some(epochs)));
        let mut clock = (0..).map(Duration::from_secs);
        tree.count(main, clock.next().unwrap());
        let mut wanted = Vec::new();
        for _ in 0..5 {
            for (id, markers) in [(epochs, 1), (training, 20), (validation, 3)] {
                (0..markers).for_each(|_| _ = tree.count(id, clock.next().unwrap()));
            }
            wanted.push([training, validation].map(|id| tree.is_wanted(id)));
        }
        assert!(tree.is_outermost(epochs) && tree.is_wanted(epochs), "a function that ran once is no loop");
        assert_eq!(wanted, [[true, true], [true, false], [true, false], [true, false], [false, false]]);
        let counts: Vec<_> = tree.tallies(Duration::ZERO).iter().map(|tally| tally.iterations).collect();
        assert_eq!(counts, [1, 5, 100, 15]);
    }
}
