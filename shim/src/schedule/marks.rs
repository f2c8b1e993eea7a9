//! The markers that somebody asks for: the program's own, a notebook's cells, a signal's and a leak test's.

use memcreep_format::{Loop, SeriesId, Source};

use super::Schedule;
use super::series::Series;
use crate::stack::tree::Stack;
use crate::sys;

impl Schedule {
    /// Counts one of the program's own markers. Returns its series if it needs a snapshot.
    pub fn mark(&mut self, stack: impl FnOnce() -> Option<Stack>) -> Option<SeriesId> {
        // The step that a trial repeats may mark too.
        if self.singles.trial.is_some() {
            return None;
        }
        let id = self.singles.explicit.unwrap_or_else(|| self.begin(Source::Explicit, stack()));
        let now = sys::now();
        self.singles.explicit = Some(id);
        self.tree.count(id, now);
        self.is_due(id, now).then_some(id)
    }

    /// Counts the start of a notebook's cell. Cells are a loop with no line, and leave the program's loops watched.
    pub fn mark_cell(&mut self) -> SeriesId {
        let cells = || Source::Loop(Loop { unit: "cell".into(), trains: true, ..Loop::default() });
        let id = self.singles.cells.unwrap_or_else(|| self.begin(cells(), None));
        self.tree.count(id, sys::now());
        *self.singles.cells.insert(id)
    }

    /// The cells, if a report that is asked for now needs a search.
    pub fn unsearched_cells(&mut self) -> Option<SeriesId> {
        self.singles.cells.filter(|id| self.tree[*id].trigger.take_unsearched())
    }

    pub fn mark_signal(&mut self) -> SeriesId {
        let now = sys::now();
        let id = *self.singles.signal.get_or_insert_with(|| self.tree.add(Series::new(Source::Signal, None, now)));
        self.tree.start_writing(id);
        self.tree.count(id, now);
        id
    }

    fn begin(&mut self, source: Source, marked_at: Option<Stack>) -> SeriesId {
        let id = self.tree.add(Series::new(source, None, sys::now()));
        self.tree[id].marked_at = marked_at;
        self.start_writing(id);
        id
    }

    /// Starts the markers of one leak test, during which no other series takes snapshots. Trials do not nest.
    pub fn begin_trial(&mut self, marked_at: Option<Stack>) -> Option<()> {
        self.singles.trial.is_none().then_some(())?;
        let id = self.begin(Source::Explicit, marked_at);
        self.singles.trial = Some((id, std::mem::replace(&mut self.family.leads, true)));
        Some(())
    }

    /// Counts one iteration of the trial. Returns its series if it needs a snapshot, as the last one always does.
    pub fn mark_trial(&mut self, is_last: bool) -> Option<SeriesId> {
        let (id, _) = self.singles.trial?;
        self.tree.count(id, sys::now());
        // Dumps that depend on how cheap they are would make a test depend on the machine's load.
        (is_last || self.tree[id].is_due()).then_some(id)
    }

    pub fn end_trial(&mut self) -> Option<()> {
        let (id, led) = self.singles.trial.take()?;
        // Its dumps are in a run of their own, so this run's tallies leave it out.
        (self.tree[id], self.family.leads) = (Series::new(Source::Explicit, None, sys::now()), led);
        Some(())
    }
}
