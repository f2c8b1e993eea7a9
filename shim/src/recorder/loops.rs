//! Turns the iterations of the loops that the agent watches into series, and retires the loops that cannot matter.

use std::time::Duration;

use memcreep_format::{Loop, SeriesId, Source};

use super::Recorder;
use super::series::Series;
use crate::stack::Stacks;
use crate::stack::tree::Stack;
use crate::sys::{self, Map, thread};

/// With this many markers a loop can be judged, and the loops inside it are not needed.
pub const ENOUGH_MARKERS: u64 = memcreep_format::LEAST_MARKERS as u64;
/// An outer loop with longer iterations may never get that far, so its inner loop is written too.
const LONG_ITERATION: Duration = Duration::from_secs(10);
/// A loop that does not read like training is written once it has lasted this long.
const PROBATION: Duration = Duration::from_millis(200);
const MOST_DEPTH: usize = 3;
const MOST_SERIES: usize = 256;
const MOST_THREADS: usize = 256;

pub type LoopId = usize;

pub enum Tick {
    Counted,
    Due(SeriesId),
    /// The agent need not report this loop again.
    Retire,
}

#[derive(Default)]
pub struct Loops {
    /// Nothing once retired.
    watched: Vec<Option<Loop>>,
    /// For each thread, the loops that it was last seen in, outermost first.
    running: Map<usize, Vec<(LoopId, SeriesId)>>,
    series: Map<(LoopId, Option<SeriesId>), SeriesId>,
    /// Under `sys.monitoring`, the code object and offset at which each loop's body starts.
    pub heads: Map<(usize, i64), LoopId>,
}

impl Loops {
    pub fn register(&mut self, watched: Loop) -> LoopId {
        self.watched.push(Some(watched));
        self.watched.len() - 1
    }

    /// For a program that marks its own iterations.
    pub fn retire_unrequested(&mut self) {
        self.watched.iter_mut().for_each(|slot| _ = slot.take_if(|watched| !watched.requested));
    }

    pub fn after_fork(&mut self) {
        self.running.clear();
        self.series.clear();
    }

    /// Whether `stack` is inside an outermost loop that has begun.
    pub fn is_running(&self, stacks: &Stacks, stack: Option<Stack>) -> bool {
        self.running.values().filter_map(|running| running.first()).any(|(id, _)| self.encloses(*id, stacks, stack))
    }

    fn encloses(&self, id: LoopId, stacks: &Stacks, stack: Option<Stack>) -> bool {
        self.watched[id].as_ref().is_some_and(|outer| {
            stacks.python.lines(&stacks.tree, stack).any(|(function, line)| {
                (outer.line..=outer.last_line).contains(&line)
                    && function.name == outer.function
                    && *function.file == *outer.file
            })
        })
    }
}

impl Recorder {
    /// Counts the start of one iteration.
    pub fn tick(&mut self, id: LoopId) -> Tick {
        let now = sys::now();
        let Some(current) = self.enter_loop(id, now).filter(|series| self.is_wanted(*series)) else {
            self.loops.watched.get_mut(id).map(Option::take);
            return Tick::Retire;
        };
        self.series_mut(current).count(now);
        let series = self.series(current);
        let lasted = match series.within {
            None => series.span() >= PROBATION,
            Some(outer) => now - self.series(outer).latest >= LONG_ITERATION,
        };
        if lasted && !series.writing {
            self.start_writing(current);
        }
        if self.is_due(current, now) { Tick::Due(current) } else { Tick::Counted }
    }

    /// Whether no loop is really running: `torch.compile` works out the statement that we inserted as it reads it.
    pub fn is_tracing(&mut self) -> bool {
        let stack = self.stacks.python.current(&mut self.stacks.tree);
        let innermost = self.stacks.python.lines(&self.stacks.tree, stack).next();
        innermost.is_some_and(|(function, _)| function.file.contains("/_dynamo/"))
    }

    /// Whether an inner loop may yet have to stand in for the loops around it.
    pub(super) fn is_wanted(&self, id: SeriesId) -> bool {
        let series = self.series(id);
        let whole_passes =
            matches!(&series.source, Source::Loop(inner) if ["epoch", "episode"].contains(&inner.unit.as_str()));
        series.within.is_none_or(|outer| {
            let markers = self.series(outer).markers;
            self.is_wanted(outer) && (markers == 1 || markers < ENOUGH_MARKERS && (series.writing || whole_passes))
        })
    }

    fn enter_loop(&mut self, id: LoopId, now: Duration) -> Option<SeriesId> {
        self.loops.watched.get(id)?.as_ref()?;
        let thread = thread::current().id();
        if let Some(&(last, series)) = self.loops.running.get(&thread).and_then(|running| running.last())
            && last == id
        {
            return Some(series);
        }
        if self.loops.running.len() >= MOST_THREADS {
            self.loops.running.clear();
        }
        let stack = self.stacks.python.current(&mut self.stacks.tree);
        let mut running = self.loops.running.remove(&thread).unwrap_or_default();
        let previous_outermost = running.first().map(|(outermost, _)| *outermost);
        let around =
            running.iter().take_while(|(outer, _)| *outer != id && self.loops.encloses(*outer, &self.stacks, stack));
        running.truncate(around.count());
        let within = running.last().map(|(_, series)| *series);
        // A loop that comes back after another has run is a new phase of the program.
        if within.is_none() && previous_outermost.is_some_and(|previous| previous != id) {
            self.loops.series.remove(&(id, None));
        }
        let known = self.loops.series.get(&(id, within)).copied();
        let series = known.or_else(|| (running.len() < MOST_DEPTH).then(|| self.begin_loop(id, within, stack, now))?);
        running.extend(series.map(|series| (id, series)));
        self.loops.running.insert(thread, running);
        series
    }

    fn begin_loop(
        &mut self,
        id: LoopId,
        within: Option<SeriesId>,
        stack: Option<Stack>,
        now: Duration,
    ) -> Option<SeriesId> {
        let watched = self.loops.watched[id].clone()?;
        // A DataLoader's worker follows the job's markers. A module's loops while it is imported only set it up.
        let serves = self.stacks.python.lines(&self.stacks.tree, stack).any(|(function, _)| {
            function.name == "_worker_loop" || !watched.trains && function.file.starts_with("<frozen importlib")
        });
        if !watched.requested && (serves || self.is_marked_explicitly()) || self.series.len() >= MOST_SERIES {
            return None;
        }
        let certain = within.is_none() && (watched.trains || watched.requested);
        let series = self.add_series(Series::new(Source::Loop(watched), within, false, now));
        self.loops.series.insert((id, within), series);
        if certain {
            self.start_writing(series);
        }
        Some(series)
    }
}
