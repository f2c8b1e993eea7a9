//! A trial: a series of the program's own markers, recorded as a run apart, so that one leak test is judged alone.

use std::mem::replace;
use std::path::PathBuf;

use memcreep_format::{SeriesId, Source};

use crate::recorder::Recorder;
use crate::recorder::output::Output;
use crate::recorder::series::Series;
use crate::sys;

/// The trial's series, and what the process goes back to afterwards.
pub struct Trial {
    series: SeriesId,
    out: PathBuf,
    output: Output,
    searches: u32,
    leads: bool,
}

impl Recorder {
    /// Sends this process's dumps, and those of the workers that it forks, to `run`. Trials do not nest.
    pub fn begin_trial(&mut self, run: PathBuf) -> bool {
        if self.markers.trial.is_some() {
            return false;
        }
        let mut series = Series::new(Source::Explicit, None, true, sys::now());
        series.marked_at = self.python_stack();
        self.markers.trial = Some(Trial {
            series: self.add_series(series),
            output: replace(&mut self.output, Output::new(&run, &self.process.host, self.process.pid)),
            out: replace(&mut self.settings.out, run),
            searches: replace(&mut self.searches.started, 0),
            leads: self.leads,
        });
        true
    }

    /// Counts one iteration of the trial. Returns its series if it needs a snapshot, as the last one always does.
    pub fn mark_trial(&mut self, is_last: bool) -> Option<SeriesId> {
        let (id, now) = (self.markers.trial.as_ref()?.series, sys::now());
        self.series_mut(id).count(now);
        // Dumps that depend on how cheap they are would make a test depend on the machine's load.
        (is_last || self.series(id).is_due()).then_some(id)
    }

    pub fn end_trial(&mut self, completed: bool) {
        let Some(trial) = self.markers.trial.take() else { return };
        self.write_exit_status(i32::from(!completed));
        self.series_mut(trial.series).writing = false;
        (self.output, self.settings.out) = (trial.output, trial.out);
        (self.searches.started, self.leads) = (trial.searches, trial.leads);
    }
}
