//! Chooses the snapshots and tallies that are written, as the job runs and when it ends.

use memcreep_format::{LEAST_MARKERS, SeriesId, Source, Tally};

use super::{A_WHILE, Schedule};
use crate::ledger::snapshot::Snapshot;
use crate::sys;

impl Schedule {
    #[inline]
    pub fn has_output(&self) -> bool {
        self.tree.has_ready() || self.tallies_due
    }

    /// The snapshots to write now, and the tallies if those on disk are out of date.
    pub fn take_output(&mut self) -> (Vec<Snapshot>, Option<Vec<Tally>>) {
        let is_running = |id: &SeriesId| self.tree[*id].is_running() && self.tree.is_outermost(*id);
        let (now, running) = (sys::now(), Vec::from_iter(self.tree.ids().filter(is_running)));
        let is_due =
            std::mem::take(&mut self.tallies_due) || running != self.tallied.1 || now - self.tallied.0 >= A_WHILE / 2;
        let tallies = (is_due && self.singles.trial.is_none()).then(|| {
            self.tallied = (now, running);
            self.tree.tallies(self.started)
        });
        (self.tree.take_ready(), tallies)
    }

    /// Writes what was held back. Returns whether the run still lacks a last word on this process's memory, as it has no
    /// marker but the timer's. A second call does nothing.
    ///
    /// Every loop that grew at all is written. Of those that stayed level, the tallies say as much, so only the main one
    /// is, with the loops that may stand in for it. A helper process that did neither for long leaves nothing.
    pub fn finish(&mut self) -> bool {
        if std::mem::replace(&mut self.is_finished, true) {
            return false;
        }
        let tree = &self.tree;
        let is_held = |id: &SeriesId| {
            let is_own = !matches!(tree[*id].source, Source::Leader { .. }) && !tree[*id].is_mere_frame();
            !tree[*id].held.is_empty() && tree.is_wanted(*id) && is_own && self.singles.explicit.is_none()
        };
        let can_be_judged = |id: SeriesId| tree[id].markers >= LEAST_MARKERS as u64;
        let has_lasted =
            |id: &SeriesId| self.family.is_first() || can_be_judged(*id) && tree[*id].span() >= A_WHILE / 2;
        // A library's loop may have been only the loading.
        let is_main = |id: &SeriesId| tree[*id].writing && !(tree[*id].is_discovered() && tree[*id].is_doubtful());
        let longest_written = tree.ids().filter(is_main).map(|id| tree[id].span()).max();
        let outermost = tree.ids().filter(|id| is_held(id) && has_lasted(id) && tree.is_outermost(*id));
        let main = outermost
            .filter(|id| Some(tree[*id].span()) > longest_written)
            .max_by_key(|id| (can_be_judged(*id), tree[*id].span()));
        let matters = |id: &SeriesId| {
            let (series, outer) = (&tree[*id], tree.around(*id).next());
            let stands_in = series.markers > 1 && outer.is_some_and(|outer| tree[outer].writing || main == Some(outer));
            main == Some(*id) || stands_in || series.watched().is_some() && series.trigger.has_grown()
        };
        let chosen: Vec<_> = tree.ids().filter(is_held).filter(matters).collect();
        chosen.into_iter().for_each(|id| self.tree.start_writing(id));
        self.tallies_due = true;
        let written = || self.tree.ids().map(|id| &self.tree[id]).filter(|series| series.writing);
        written().all(|series| series.source == Source::Timer) && (self.family.is_first() || written().next().is_some())
    }
}
