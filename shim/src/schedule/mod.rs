//! Counts markers, and says when to spend effort: when to take a snapshot, write it, sample finely or search.
//!
//! It decides nothing else. Every series that repeats leaves a tally, and the CLI works out from those which loops were
//! the job's phases. Runs under the recorder's lock, and touches no file.

pub mod family;
pub mod known_frames;
pub mod loops;
mod marks;
mod output;
mod scout;
mod searching;
mod series;
mod timer;
mod tree;
mod trigger;

use std::ffi::CString;
use std::time::Duration;

use family::Family;
use known_frames::KnownFrames;
use loops::{Event, LoopId, Loops, MOMENT, TRIAL_ITERATIONS};
use memcreep_format::{Census, FORMAT, Marker, SeriesId, Source, Usage};
use scout::Scout;
use searching::Searching;
use timer::{LONG_WAIT, LONGEST_PERIOD, SHORTEST_PERIOD, Timer};
use tree::Tree;

use crate::ledger::budget::Budget;
use crate::ledger::histogram::Histogram;
use crate::ledger::sampler::Pace;
use crate::ledger::snapshot::Snapshot;
use crate::ledger::{Ledger, Stamp};
use crate::stack::Stacks;
use crate::stack::python::Function;
use crate::sys;

/// Counting an iteration takes about 1 µs, which adds up in an inner loop that has more than this many in a second.
const FASTEST_INNER: f64 = 2_000.0;
/// A stretch this long is more than a moment of starting up or of saving. A helper process that repeats something for
/// this long leaves its dumps, the timer may search after it, and the tallies on disk are at most half as old.
const A_WHILE: Duration = Duration::from_secs(2);

/// What is to be done about an event of a loop. What asks for more sorts later.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Tick {
    /// The agent need not report this again.
    Muted,
    Counted,
    /// A loop has been left, and this series wants a last holder search.
    Left(SeriesId),
    Due(SeriesId),
}

/// What the schedule makes of the time that has passed.
pub enum Polled {
    Due(SeriesId),
    /// No snapshot will come until the imports are over. `afresh` says that the timer's earlier ones are dropped.
    Importing {
        afresh: bool,
    },
}

/// What a snapshot of a series has to measure.
pub struct Plan<'a> {
    pub births: &'a [(Stamp, u64)],
    pub copied_pages: bool,
    /// Whether it is worth asking malloc, which walks its free lists.
    pub heap: bool,
    pub follows: bool,
    /// Whether the marker shows that the program has got on with its work.
    pub is_progress: bool,
    pub is_written: bool,
    pub is_doubtful: bool,
    pub searches: u32,
    pub is_search_owed: bool,
}

/// What a snapshot calls for.
pub struct Effort {
    /// Nothing from an inner loop, whose growth is usually undone when its outer loop comes round.
    pub pace: Option<Pace>,
    pub search: bool,
    /// Whether the series has just begun to grow.
    pub begins_to_grow: bool,
    /// Whether no series is growing.
    pub is_calm: bool,
}

pub struct Schedule {
    pub loops: Loops,
    pub known_frames: KnownFrames,
    tree: Tree,
    timer: Timer,
    scout: Scout,
    pub family: Family,
    singles: Singles,
    searching: Searching,
    budget: Budget,
    started: Duration,
    /// When the tallies were last handed out, and which series were then running.
    tallied: (Duration, Vec<SeriesId>),
    tallies_due: bool,
    is_finished: bool,
}

/// The series of which a process has at most one.
#[derive(Default)]
struct Singles {
    explicit: Option<SeriesId>,
    cells: Option<SeriesId>,
    signal: Option<SeriesId>,
    /// The markers of one leak test, and whether the process led before it.
    trial: Option<(SeriesId, bool)>,
}

impl Schedule {
    pub fn new(family: Family, interval: Option<Duration>) -> Self {
        Self {
            loops: Loops::default(),
            known_frames: KnownFrames::default(),
            tree: Tree::default(),
            timer: Timer::new(interval),
            scout: Scout::default(),
            family,
            singles: Singles::default(),
            searching: Searching::default(),
            budget: Budget::new(Duration::from_millis(40), 0.003),
            started: sys::now(),
            tallied: Default::default(),
            tallies_due: false,
            is_finished: false,
        }
    }

    /// Starts a forked child with no series. The old ones are left alone, since freeing them would copy their pages.
    pub fn after_fork(&mut self) {
        std::mem::forget(std::mem::take(&mut self.tree));
        self.loops.forget_series();
        self.timer.restart();
        std::mem::forget(std::mem::take(&mut self.scout));
        (self.family, self.singles, self.searching) =
            (self.family.of_child(), Singles::default(), Searching::default());
        (self.started, self.tallied) = (sys::now(), Default::default());
        (self.tallies_due, self.is_finished) = (false, false);
    }

    /// Acts on every event at one instruction, where a loop may end and the next begin.
    pub fn on_place(&mut self, place: (usize, i64), stacks: &mut Stacks) -> Tick {
        let (mut index, mut outcome) = (0, Tick::Muted);
        while let Some(event) = self.loops.event(place, index) {
            (index, outcome) = (index + 1, outcome.max(self.on_event(event, stacks)));
        }
        outcome
    }

    pub fn on_event(&mut self, event: Event, stacks: &mut Stacks) -> Tick {
        match event {
            Event::Tick(id) | Event::Leave(id) if !self.loops.is_watched(id) => Tick::Muted,
            Event::Tick(id) => self.tick(id, stacks),
            Event::Leave(id) => self.leave(id),
        }
    }

    /// Counts an iteration that follows the last closely, unless it may call for more. Does not allocate.
    pub fn count_in_passing(&mut self, event: Event, stacks: &Stacks) -> Option<Tick> {
        let (Event::Tick(watched), now) = (event, sys::now()) else { return None };
        let id = self.loops.goes_on(watched, now, stacks, &self.tree)?;
        let is_due = self.tree.is_wanted(id) && self.tree[id].is_next_due();
        (!is_due && self.tree.is_in_same_pass(id)).then(|| (self.tree.count(id, now), Tick::Counted).1)
    }

    fn tick(&mut self, watched: LoopId, stacks: &mut Stacks) -> Tick {
        let now = sys::now();
        let Some(id) = self.loops.series_of(watched, now, stacks, &self.known_frames, &mut self.tree) else {
            return Tick::Counted;
        };
        let is_new_pass = self.tree.count(id, now);
        if self.tree[id].markers.is_multiple_of(TRIAL_ITERATIONS) && self.is_too_fast(id) {
            self.loops.mute(watched);
            self.tree[id].muted = true;
            return Tick::Muted;
        }
        let series = &self.tree[id];
        let is_requested = series.watched().is_some_and(|watched| watched.requested);
        if !self.tree.is_wanted(id) || self.is_marked_explicitly() && !is_requested {
            return Tick::Counted;
        }
        let outer = self.tree.around(id).next();
        let is_worth_writing = match outer {
            _ if series.is_mere_frame() => false,
            None => !series.is_doubtful() || series.span() >= 2 * SHORTEST_PERIOD && series.markers > 1,
            // An outer loop with such long iterations may never come round often enough.
            Some(outer) => now - self.tree[outer].latest >= LONG_WAIT,
        };
        let is_affordable = match outer {
            _ if series.is_mere_frame() => self.budget.level(now) > 0.0,
            None => true,
            // Inner loops may overdraw the budget twice over, and then slow down to the timer's pace.
            Some(_) => is_new_pass || now - series.looked >= SHORTEST_PERIOD || self.budget.level(now) > -2.0,
        };
        if series.counts_calls() && !series.is_mere_frame() {
            self.timer.cover();
        }
        if is_worth_writing && !series.writing {
            self.start_writing(id);
        }
        if (is_new_pass || self.is_due(id, now)) && is_affordable { Tick::Due(id) } else { Tick::Counted }
    }

    /// An outermost `for` or `while` is never too fast: there is nothing else to judge the job by.
    fn is_too_fast(&self, id: SeriesId) -> bool {
        let series = &self.tree[id];
        let rate = series.markers as f64 / series.span().as_secs_f64();
        let are_calls_too_close = series.counts_calls() && rate * MOMENT.as_secs_f64() > 1.0;
        if self.tree.is_wanted(id) { are_calls_too_close } else { rate > FASTEST_INNER }
    }

    fn leave(&mut self, watched: LoopId) -> Tick {
        let Some(id) = self.loops.latest_series(watched).filter(|id| self.tree[*id].is_running()) else {
            return Tick::Counted;
        };
        self.tree[id].ended = Some(sys::now());
        // A pool may kill this process at any moment now, and that must not look like a death in the loop.
        self.tallies_due |= self.tallied.1.contains(&id);
        let is_in_trial = self.singles.trial.is_some();
        (!is_in_trial).then(|| self.last_chance(Some(id))).flatten().map_or(Tick::Counted, Tick::Left)
    }

    /// The series that wants a holder search now that a loop is over. Without one, the trial is, or else the process.
    pub fn last_chance(&mut self, left: Option<SeriesId>) -> Option<SeriesId> {
        self.searching.last_chance(left.or(self.singles.trial.map(|(id, _)| id)), &mut self.tree)
    }

    fn is_due(&mut self, id: SeriesId, now: Duration) -> bool {
        let series = &self.tree[id];
        series.is_due() || series.writing && self.tree.is_outermost(id) && self.budget.level(now) > 0.5
    }

    fn start_writing(&mut self, id: SeriesId) {
        self.timer.give_way(&mut self.tree);
        self.tree.start_writing(id);
    }

    fn is_marked_explicitly(&self) -> bool {
        self.singles.explicit.is_some() || self.singles.trial.is_some()
    }

    /// Whether a series has a marker now without any event: an ancestor's, or the timer's.
    #[inline]
    pub fn poll(&mut self, stacks: &Stacks) -> Option<Polled> {
        let now = sys::now();
        let followed = self.family.follow(now, &mut self.tree);
        if followed.is_some() || self.is_finished {
            return followed.map(Polled::Due);
        }
        let has_markers = self.is_marked_explicitly() || self.singles.cells.is_some() || self.family.has_leader();
        let mut is_starting = false;
        let due = self.timer.poll(now, &mut self.tree, |tree| {
            let driver = stacks.python.driver_last_seen();
            let is_needed = !has_markers && !self.loops.is_inside_any(stacks, driver, tree);
            let mut frames = stacks.python.lines(&stacks.tree, driver);
            let is_importing = frames.any(|(function, _)| function.is_importing());
            // Imports that take longer are where the script does its work. Load and a slow disk stretch them by the clock.
            let is_early = || sys::process_time() < LONGEST_PERIOD && now - self.started < 10 * LONGEST_PERIOD;
            is_starting = is_needed && is_importing && is_early();
            is_needed && !is_starting
        });
        if is_starting {
            Some(Polled::Importing { afresh: self.timer.wait_for_imports(&mut self.tree) })
        } else {
            due.map(Polled::Due)
        }
    }

    /// Shows the scout where the calling thread works, unless the job's work is known. Returns whether it has a lead.
    #[inline]
    pub fn scout(&mut self, stacks: &mut Stacks) -> bool {
        let now = sys::now();
        self.scout.is_due(now) && self.look_around(now, stacks)
    }

    #[cold]
    fn look_around(&mut self, now: Duration, stacks: &mut Stacks) -> bool {
        let is_marked = self.is_marked_explicitly() || self.singles.cells.is_some();
        let is_known = is_marked
            || self.family.is_led(now, &self.tree)
            || self.loops.has_work(stacks, stacks.python.driver_last_seen(), now, &self.tree);
        let stack = (!is_known && !self.is_finished).then(|| stacks.python.current(&mut stacks.tree)).flatten();
        let is_other_work =
            |(function, _): (&Function, u32)| function.is_importing() || self.known_frames.is_worker(function);
        if let Some(stack) = stack
            && !self.loops.is_inside_any(stacks, Some(stack), &self.tree)
            && !stacks.python.lines(&stacks.tree, Some(stack)).any(is_other_work)
        {
            self.scout.look(stack, stacks);
        }
        self.scout.has_lead()
    }

    pub fn has_lead(&self) -> bool {
        self.scout.has_lead()
    }

    /// The scout's stack as `loops/discovery.py` reads it, and how many of its frames stay.
    pub fn take_lead(&mut self, stacks: &Stacks) -> Option<(CString, usize)> {
        let (stack, staying) = self.scout.take_lead()?;
        let mut frames = Vec::from_iter(stacks.python.lines(&stacks.tree, Some(stack)).map(|(function, line)| {
            let watched =
                String::from_iter(self.loops.first_lines_around(function, line).map(|line| format!("{line} ")));
            format!("{watched}\t{line}\t{}\t{}", function.name, function.file).replace(['\n', '\r'], "?")
        }));
        frames.reverse();
        Some((CString::new(frames.join("\n")).ok()?, staying))
    }

    pub fn plan(&self, id: SeriesId) -> Plan<'_> {
        let series = &self.tree[id];
        Plan {
            births: series.births(),
            copied_pages: series.trigger.copies_pages(),
            heap: self.tree.has_say(id),
            follows: matches!(series.source, Source::Leader { .. }),
            is_progress: matches!(series.source, Source::Loop(_) | Source::Explicit) && series.markers > 1,
            is_written: series.writing,
            is_doubtful: series.is_doubtful() && !series.serves(),
            searches: series.trigger.searches,
            is_search_owed: series.trigger.is_search_owed(),
        }
    }

    /// A series' census, as yet without holders, and the spans by which it tells ages apart.
    pub fn begin_census(&self, id: SeriesId, is_after_loop: bool) -> (Census, Vec<Stamp>) {
        let series = &self.tree[id];
        let census = Census {
            format: FORMAT,
            series: id,
            iteration: series.iteration + u64::from(is_after_loop && self.singles.trial.is_none()),
            seconds: self.seconds(sys::now()),
            since: self.seconds(series.began),
            is_after_loop,
            collector_enabled: true,
            ..Census::default()
        };
        (census, series.spans())
    }

    /// Whether these are the first calls in a process that may be gone in a moment, as a pool's worker is.
    pub fn is_fleeting(&self, id: SeriesId) -> bool {
        self.tree[id].counts_calls() && sys::process_time() < SHORTEST_PERIOD
    }

    /// Time since the process started.
    pub fn seconds(&self, at: Duration) -> f64 {
        at.saturating_sub(self.started).as_secs_f64()
    }

    /// Takes in what was measured for a series' latest marker. The ledger's stamp must have moved on since.
    pub fn file(
        &mut self,
        id: SeriesId,
        (histogram, usage, label): (Histogram, Usage, Option<String>),
        can_search: bool,
        (ledger, stacks): (&Ledger, &mut Stacks),
    ) -> Effort {
        let is_outermost = self.tree.is_outermost(id);
        let is_affordable = self.tree[id].trigger.is_search_owed() || self.budget.level(sys::now()) > 0.0;
        let may_search = can_search && is_affordable && self.searching.may_search(id, &self.tree);
        let seconds = self.seconds(self.tree[id].latest);
        let series = &mut self.tree[id];
        if let Some(&(since, _)) = series.births().last().filter(|_| !series.optimized && is_outermost) {
            series.optimized = self.known_frames.has_optimized_since(since, &ledger.sites, stacks);
        }
        series.took_snapshot(ledger.stamp, histogram.live_bytes(), is_outermost);
        let is_due = series.trigger.observe(series.iteration, &histogram, &usage, is_outermost);
        let search = is_due && may_search;
        if search {
            series.trigger.search();
        }
        // A process may end without a chance to write, as a pool's do.
        let must_write = is_due && is_outermost && !series.writing && series.watched().is_some();
        let (source, within, iteration) = (series.source.clone(), series.within, series.iteration);
        let marker = Marker { series: id, source, iteration, seconds, within, label, stack: None };
        let (marked_at, pace) = (series.marked_at, series.trigger.pace());
        self.tree.keep(Snapshot { marker, marked_at, usage, histogram, failure: None });
        if must_write {
            self.start_writing(id);
        }
        let begins_to_grow = self.searching.note(id, search, &self.tree);
        self.lead(id, stacks);
        Effort {
            pace: self.tree.has_say(id).then_some(pace),
            search,
            begins_to_grow,
            is_calm: self.searching.is_calm(&self.tree),
        }
    }

    /// Posts a marker for this process's workers, and takes the calling thread as the one that drives the others.
    fn lead(&mut self, id: SeriesId, stacks: &mut Stacks) {
        let series = &self.tree[id];
        let is_in_first_pass = self.tree.around(id).all(|outer| self.tree[outer].markers == 1);
        if series.writing && matches!(series.source, Source::Loop(_) | Source::Explicit) && is_in_first_pass {
            self.family.post(id, series.iteration);
            self.family.leads |= !series.is_doubtful();
            stacks.python.drive_from_here();
        }
    }

    /// Takes the time that a snapshot or the start of a search has cost the job out of the budget.
    pub fn charge(&mut self, cost: Duration) {
        self.budget.charge(cost);
    }

    /// The marker and the births for a snapshot that belongs to no series.
    pub fn lone_marker(&self, source: Source) -> (Marker, &[(Stamp, u64)]) {
        let leading = self.tree.ids().rev().find(|id| self.tree[*id].writing && self.tree.is_outermost(*id));
        let (series, seconds) = (SeriesId(u32::MAX), self.seconds(sys::now()));
        let iteration = leading.map_or(0, |id| self.tree[id].iteration);
        let marker = Marker { series, source, iteration, seconds, within: None, label: None, stack: None };
        (marker, leading.map_or(&[], |id| self.tree[id].births()))
    }
}
