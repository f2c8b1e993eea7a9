//! Takes snapshots of the ledger and turns them into dumps.

use std::time::Duration;

use memcreep_format::{Dump, FORMAT, Marker, SeriesId, Source};

use super::Recorder;
use super::output::Rendered;
use super::series::{Series, Snapshot};
use crate::ledger::histogram::Histogram;
use crate::ledger::sampler::{self, Pace};
use crate::sys::{self, thread};

/// Work that needs the interpreter, and so cannot be done under the recorder's lock.
#[derive(Clone, Copy)]
pub enum Wish {
    /// Ask the agent for package versions.
    Describe,
    Search(SeriesId),
}

impl Recorder {
    pub(super) fn is_due(&mut self, id: SeriesId, now: Duration) -> bool {
        let series = self.series(id);
        series.is_due() || series.writing && series.within.is_none() && self.dumping.level(now) > 0.5
    }

    /// Takes the snapshot for a series' latest marker. `may_ask_malloc` is false where malloc may hold its locks.
    pub fn take_snapshot(&mut self, id: SeriesId, label: Option<String>, may_ask_malloc: bool) -> Option<Wish> {
        let start = sys::thread_time();
        let series = &mut self.series[id.0 as usize];
        let histogram = Histogram::of(&mut self.ledger, series.births(), series.growth.copies_pages());
        let follows = matches!(series.source, Source::Leader { .. });
        let mut usage = self.meter.read(
            may_ask_malloc && (series.writing || series.within.is_none()),
            follows && self.process.forked && self.searches.running.is_empty(),
        );
        usage.arenas = super::arena_bytes();
        self.ledger.stamp += 1;
        series.took_snapshot(self.ledger.stamp);
        // A loop that does not read like training may only be loading the data, and leaves room for the one that follows.
        let doubtful = matches!(&series.source, Source::Loop(watched) if !watched.trains && !watched.requested);
        let may_search = self.settings.search && (series.writing || !follows) && self.searches.has_room(doubtful);
        let search = series.growth.observe(series.iteration, &histogram, &usage, may_search);
        let (source, within, iteration) = (series.source.clone(), series.within, series.iteration);
        let seconds = (series.latest - self.started).as_secs_f64();
        let marker = Marker { series: id, source, iteration, seconds, within, label, stack: None };
        let snapshot = Snapshot { marker, marked_at: series.marked_at, usage, histogram, failure: None };
        // An inner loop's growth is usually undone when its outer loop comes round.
        let counts = series.writing || within.is_none();

        let pace = if counts { series.growth.pace() } else { Pace::Steady };
        if series.writing {
            self.lead(id);
            self.write(snapshot);
        } else {
            series.hold(snapshot);
        }
        if counts || self.pace <= Pace::Forked {
            self.set_pace(pace);
        }
        self.dumping.charge(sys::thread_time() - start);
        search.then_some(Wish::Search(id))
    }

    /// Posts a marker for this process's workers, and takes the calling thread as the one that drives the others.
    fn lead(&mut self, id: SeriesId) {
        let series = &self.series[id.0 as usize];
        if matches!(series.source, Source::Loop(_) | Source::Explicit) && series.within.is_none() {
            self.board.inspect(|board| board.post(self.process.pid, id, series.iteration));
            self.leads |= !matches!(&series.source, Source::Loop(watched) if !watched.trains);
            self.stacks.python.drive_from_here();
        }
    }

    pub(super) fn set_pace(&mut self, pace: Pace) {
        let pace = if self.settings.exact { Pace::Exact } else { pace };
        let before = std::mem::replace(&mut self.pace, pace);
        sampler::set_pace(pace, self.ledger.host_blocks());
        self.ledger.sites.set_pace(pace);
        if before <= Pace::Forked {
            sampler::restart(thread::current());
        }
    }

    /// A snapshot that belongs to no sequence.
    pub(super) fn lone_snapshot(&mut self, source: Source, now: Duration) -> Snapshot {
        let leading = self.series.iter().rev().find(|series| series.writing && series.within.is_none());
        let histogram = Histogram::of(&mut self.ledger, leading.map_or(&[], Series::births), false);
        let (series, iteration) = (SeriesId(u32::MAX), leading.map_or(0, |series| series.iteration));
        let seconds = (now - self.started).as_secs_f64();
        let marker = Marker { series, source, iteration, seconds, within: None, label: None, stack: None };
        let usage = memcreep_format::Usage { arenas: super::arena_bytes(), ..self.meter.read(false, false) };
        Snapshot { marker, marked_at: None, usage, histogram, failure: None }
    }

    /// Writes what a series has held back, and from now on each snapshot as it is taken.
    pub(super) fn start_writing(&mut self, id: SeriesId) {
        if let Some(outer) = self.series(id).within {
            self.start_writing(outer);
        }
        if matches!(self.series(id).source, Source::Loop(_) | Source::Explicit) && self.settings.interval.is_none() {
            // What came before the loop is its set-up.
            if let Some(timer) = self.markers.timer.take() {
                self.series_mut(timer).held.clear();
            }
        }
        self.series_mut(id).writing = true;
        for snapshot in std::mem::take(&mut self.series_mut(id).held) {
            self.write(snapshot);
        }
    }

    pub(super) fn write(&mut self, snapshot: Snapshot) {
        let dump = self.serialise(snapshot);
        self.output.write_dump(&dump);
    }

    /// For a dump that is still to be changed.
    pub(super) fn render(&mut self, snapshot: Snapshot) -> Dump {
        serde_json::from_slice(&self.serialise(snapshot).json).expect("a dump reads back")
    }

    fn serialise(&mut self, snapshot: Snapshot) -> Rendered {
        let Snapshot { mut marker, marked_at, usage, histogram: Histogram { mut sites, sizes, devices }, failure } =
            snapshot;
        if let Some(failure) = failure.as_ref().filter(|failure| sites.iter().all(|site| site.id != failure.site)) {
            sites.push(memcreep_format::Site::empty(
                failure.site,
                failure.memory,
                self.ledger.sites.get(failure.site).kind,
            ));
        }
        let export = self.export.prepare();
        marker.stack = export.stack(&self.stacks, marked_at);
        for site in &mut sites {
            let known = self.ledger.sites.get(site.id);
            (site.python, site.native) =
                (export.stack(&self.stacks, known.python), export.stack(&self.stacks, known.native));
        }
        let mut notes = self.notes.clone();
        if self.ledger.sites.merged || self.stacks.tree.is_full() {
            notes.push(format!(
                "The job has more call sites than memcreep keeps ({}), so later ones were merged: first their native \
                 frames were left out, then their innermost Python frames.",
                self.ledger.sites.len()
            ));
        }
        let (series, iteration, process) = (marker.series, marker.iteration, self.process.clone());
        let (stacks, frames, modules) = Default::default();
        let dump = Dump {
            format: FORMAT,
            process,
            marker,
            usage,
            devices,
            failure,
            notes,
            sites,
            sizes,
            stacks,
            frames,
            modules,
        };
        Rendered { series, iteration, json: self.export.complete(&dump) }
    }
}
