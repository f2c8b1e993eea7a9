//! Which series searches for holders, when several see the same growth.

use memcreep_format::{SeriesId, Source};

use super::A_WHILE;
use super::tree::Tree;

#[derive(Default)]
pub struct Searching {
    /// The series that last asked for a search at a marker.
    latest: Option<SeriesId>,
    /// Those that are growing, outer ones first.
    growing: Vec<SeriesId>,
}

impl Searching {
    /// Takes in a series' latest snapshot. Returns whether this is the first sign of growth there.
    pub fn note(&mut self, id: SeriesId, searches: bool, tree: &Tree) -> bool {
        self.latest = searches.then_some(id).or(self.latest);
        self.growing.retain(|id| tree[*id].trigger.is_growing());
        let place = self.growing.binary_search(&id).err().filter(|_| tree[id].trigger.is_growing());
        place.inspect(|place| self.growing.insert(*place, id)).is_some()
    }

    /// Whether no series that may be judged has shown any growth.
    pub fn is_calm(&self, tree: &Tree) -> bool {
        !self.growing.iter().any(|id| tree.is_wanted(*id))
    }

    /// Loops that run side by side see the same growth, so one of them searches for all.
    pub fn may_search(&self, id: SeriesId, tree: &Tree) -> bool {
        let series = &tree[id];
        let is_beside = |other: SeriesId| {
            let is_related = other == id || tree.around(id).any(|outer| outer == other) || !tree.has_say(other);
            let outranks = tree[other].watched().is_some() && (series.is_doubtful() || !tree[other].is_doubtful());
            // The loops inside a request come in bursts, so their first search may see too few requests.
            let outranks = outranks && (tree[other].serves() || !series.serves());
            // An inner loop takes no more snapshots once the one around it can be judged.
            !is_related && outranks && tree.is_wanted(other) && tree[other].latest > series.looked
        };
        let is_early = match series.source {
            Source::Leader { .. } => true,
            // Nearly every job grows between its imports and its loop, where only the timer gives markers.
            Source::Timer => series.span() < A_WHILE,
            _ => false,
        };
        (series.writing || !is_early) && !series.may_be_passing() && !self.latest.is_some_and(is_beside)
    }

    /// The series to search for now that `left` is over, or else the whole process. Its variables are about to go.
    ///
    /// A loop takes with it the series that ran during most of it, such as its inner loops and the program's own markers.
    pub fn last_chance(&self, left: Option<SeriesId>, tree: &mut Tree) -> Option<SeriesId> {
        if left.is_some_and(|left| tree[left].comes_in_bursts()) {
            return None;
        }
        let ends_too = |id: &SeriesId| {
            let is_covered = |left: SeriesId| {
                let shared = tree[*id].latest.saturating_sub(tree[left].began);
                let goes_on = tree[*id].is_running() && tree.is_outermost(*id);
                tree.is_outermost(left) && !goes_on && 2 * shared > tree[*id].span()
            };
            // What dies with one pass of an inner loop is a leak only if that pass was the whole job.
            let is_whole = || !tree[*id].may_be_passing() && tree.around(*id).all(|outer| tree[outer].markers == 1);
            left.is_none_or(|left| if left == *id { is_whole() } else { is_covered(left) })
        };
        let wants = |id: &SeriesId| tree[*id].trigger.wants_last_search(tree[*id].iteration) && tree.is_wanted(*id);
        let ending = Vec::from_iter(self.growing.iter().copied().filter(wants).filter(ends_too));
        let is_given_up = |id: SeriesId| tree[id].source == Source::Timer && !tree[id].writing;
        let best =
            ending.iter().copied().min_by_key(|id| (!tree.has_say(*id), tree[*id].is_doubtful(), is_given_up(*id)))?;
        for id in ending {
            let series = &mut tree[id];
            series.trigger.had_last_search(series.iteration);
        }
        Some(best)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use memcreep_format::{LEAST_MARKERS, Loop};

    use super::super::series::Series;
    use super::*;

    #[test]
    fn a_loop_that_serves_searches_though_a_plain_one_beside_it_has() {
        let may_search = |serves: bool| {
            let mut tree = Tree::default();
            let mut add = |serves| {
                let id = tree.add(Series::new(Source::Loop(Loop { serves, ..Loop::default() }), None, Duration::ZERO));
                (tree[id].markers, tree[id].latest) = (9, Duration::from_secs(1));
                id
            };
            let (plain, other) = (add(false), add(serves));
            Searching { latest: Some(plain), growing: Vec::new() }.may_search(other, &tree)
        };
        assert_eq!([false, true].map(may_search), [false, true]);
    }

    #[test]
    fn an_inner_loops_growth_is_forgotten_once_the_outer_one_can_be_judged() {
        let mut tree = Tree::default();
        let outer = tree.add(Series::new(Source::Explicit, None, Duration::ZERO));
        let inner = tree.add(Series::new(Source::Explicit, Some(outer), Duration::ZERO));
        let searching = Searching { latest: None, growing: vec![inner] };
        let is_calm = [1, LEAST_MARKERS as u64].map(|markers| {
            tree[outer].markers = markers;
            searching.is_calm(&tree)
        });
        assert_eq!(is_calm, [false, true]);
    }
}
