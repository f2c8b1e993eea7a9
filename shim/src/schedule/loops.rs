//! The loops that the agent watches, and which series each of their iterations belongs to.
//!
//! That is read from the stack, and not from the order of events. The loops around an iteration are those whose lines
//! its callers stand on, so threads and coroutines can interleave freely. One loop has a series for each way that it is
//! reached: an `evaluate()` that runs in every epoch, and again after the last, is two.

use std::cmp::Reverse;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use memcreep_format::{Loop, Repeats, SeriesId, Source};

use super::known_frames::KnownFrames;
use super::series::Series;
use super::timer::SHORTEST_PERIOD;
use super::tree::Tree;
use crate::stack::Stacks;
use crate::stack::python::Function;
use crate::stack::tree::Stack;
use crate::sys::Map;
use crate::sys::memo::Key;

const MOST_SERIES: usize = 4096;
/// A loop has a series for each way in which it is reached, up to this many.
const MOST_WAYS: u32 = 32;
/// An iteration this soon after the last is taken to be in the same series, except now and then.
pub const MOMENT: Duration = Duration::from_micros(25);
/// So is one that comes this soon under the same frames. For slower ones, looking the stack up costs nothing to speak of.
const SHORT_ITERATION: Duration = Duration::from_millis(5);
const RECHECK_EVERY: u64 = 64;
/// After this many iterations, a loop that is too fast to count, or that belongs to no series, is no longer watched.
pub const TRIAL_ITERATIONS: u64 = 2048;

pub type LoopId = usize;

struct Watched {
    description: Loop,
    muted: bool,
    ways: u32,
    strays: u64,
    latest: Option<SeriesId>,
    /// Stands for the frames under which that series was found.
    frames: Option<Key>,
}

#[derive(Default)]
pub struct Loops {
    watched: Vec<Watched>,
    /// Outer loops come before their inner ones.
    by_file: Map<String, Vec<LoopId>>,
    /// Under `sys.monitoring`, the offsets in each code object at which a loop's iterations begin, or it is left.
    events: Map<usize, Vec<(i64, Event)>>,
    /// By the loop, the series around it, and a digest of the lines in between.
    series: Map<(LoopId, Option<SeriesId>, u64), SeriesId>,
    known: Map<(LoopId, Stack), Option<SeriesId>>,
}

#[derive(Clone, Copy)]
pub enum Event {
    Tick(LoopId),
    Leave(LoopId),
}

impl Loops {
    /// A module that is loaded again has the same loops.
    pub fn register(&mut self, description: Loop) -> LoopId {
        let (id, in_file) = (self.watched.len(), self.by_file.entry(description.file.clone()).or_default());
        let is_same = |known: &Loop| known.line == description.line && *known == description;
        if let Some(known) = in_file.iter().find(|known| is_same(&self.watched[**known].description)) {
            return *known;
        }
        let (lines, watched) = (|it: &Loop| (it.line, Reverse(it.last_line)), &self.watched);
        in_file.insert(in_file.partition_point(|known| lines(&watched[*known].description) <= lines(&description)), id);
        self.watched.push(Watched { description, muted: false, ways: 0, strays: 0, latest: None, frames: None });
        id
    }

    pub fn add_event(&mut self, (code, offset): (usize, i64), event: Event) {
        self.events.entry(code).or_default().push((offset, event));
    }

    /// Code is known by its address, which other code may have had before.
    pub fn forget_events(&mut self, code: usize) {
        self.events.remove(&code);
    }

    pub fn event(&self, (code, offset): (usize, i64), index: usize) -> Option<Event> {
        self.events.get(&code)?.iter().filter(|(at, _)| *at == offset).nth(index).map(|(_, event)| *event)
    }

    pub fn only_event(&self, place: (usize, i64)) -> Option<Event> {
        self.event(place, 0).filter(|_| self.event(place, 1).is_none())
    }

    pub fn is_watched(&self, id: LoopId) -> bool {
        self.watched.get(id).is_some_and(|watched| !watched.muted)
    }

    pub fn mute(&mut self, id: LoopId) {
        self.watched[id].muted = true;
    }

    pub fn latest_series(&self, id: LoopId) -> Option<SeriesId> {
        self.watched.get(id)?.latest
    }

    /// A forked child has no series yet. The old tables are left alone, since freeing them would copy their pages.
    pub fn forget_series(&mut self) {
        std::mem::forget((std::mem::take(&mut self.series), std::mem::take(&mut self.known)));
        let begun = self.watched.iter_mut().filter(|watched| watched.ways > 0);
        begun.for_each(|watched| (watched.ways, watched.latest) = (0, None));
    }

    /// The loop's latest series, if this iteration can be taken for its next without a look at the stack.
    /// Does not allocate.
    pub fn goes_on(&self, id: LoopId, now: Duration, stacks: &Stacks, tree: &Tree) -> Option<SeriesId> {
        let watched = self.watched.get(id).filter(|watched| !watched.muted)?;
        watched.latest.filter(|series| {
            let Series { ended, latest, markers, writing, .. } = tree[*series];
            // What is being written may want a snapshot at any iteration.
            let is_short = || now - latest < SHORT_ITERATION && !writing && !tree.is_outermost(*series);
            let follows = now - latest < MOMENT || is_short() && watched.frames == frames_of(stacks);
            ended.is_none() && follows && !(markers + 1).is_multiple_of(RECHECK_EVERY)
        })
    }

    /// The series of the iteration that this thread is beginning, if it is to be counted.
    pub fn series_of(
        &mut self,
        id: LoopId,
        now: Duration,
        stacks: &mut Stacks,
        known_frames: &KnownFrames,
        tree: &mut Tree,
    ) -> Option<SeriesId> {
        if let Some(series) = self.goes_on(id, now, stacks, tree) {
            return Some(series);
        }
        let stack = stacks.python.of_marker(&mut stacks.tree)?;
        let series = self.known.get(&(id, stack)).copied().unwrap_or_else(|| {
            let frames: Vec<_> = stacks.python.lines(&stacks.tree, Some(stack)).collect();
            let series = self.counts(id, &frames, known_frames).then(|| self.nest(id, &frames, now, tree)).flatten();
            series.inspect(|series| _ = tree[*series].marked_at.get_or_insert(stack));
            *self.known.entry((id, stack)).or_insert(series)
        });
        let watched = &mut self.watched[id];
        if series.is_some() {
            (watched.latest, watched.frames) = (series, frames_of(stacks));
        }
        watched.strays += u64::from(series.is_none());
        watched.muted |= watched.strays > TRIAL_ITERATIONS;
        series
    }

    /// Whether an iteration under these frames, innermost first, is one of the job's own.
    fn counts(&mut self, id: LoopId, frames: &[(&Function, u32)], known_frames: &KnownFrames) -> bool {
        let Watched { description, muted, .. } = &mut self.watched[id];
        // A compiler that reads bytecode works out the statement that the agent inserted, and no loop is running.
        let is_own = frames.first().is_some_and(|(function, _)| is_function_of(description, function));
        let mut functions = frames.iter().map(|(function, _)| *function);
        // A worker follows the markers of the process that it serves.
        *muted = !description.requested && functions.clone().any(|function| known_frames.is_worker(function));
        // A function repeats only if a library calls it. Otherwise the loop around the call is the one to watch.
        let caller = functions.clone().skip(1).find(|caller| caller.name != "<lambda>");
        let is_plain_call = description.repeats == Repeats::Calls
            && !description.discovered
            && caller.is_some_and(|it| !known_frames.is_library(it));
        // The loops of a module that is being imported only set it up.
        let sets_up = !description.trains && functions.any(Function::is_importing);
        is_own && !*muted && !is_plain_call && (description.requested || !sets_up)
    }

    /// Follows the frames inwards, and finds or makes the series of each loop on the way.
    fn nest(&mut self, id: LoopId, frames: &[(&Function, u32)], now: Duration, tree: &mut Tree) -> Option<SeriesId> {
        let (mut within, mut way, mut met) = (None, rustc_hash::FxHasher::default(), Vec::new());
        let is_declared = |id: &LoopId| !self.watched[*id].description.discovered;
        // A discovered loop does not take the place of a callback or a loop inside it that was found in the source.
        let declared_at =
            frames.iter().position(|&(function, line)| self.enclosing(function, line).any(|it| is_declared(&it)));
        // Loops are discovered at any time, and the way to a series must stay the same.
        let has_declared = |file: &str| self.by_file.get(file).is_some_and(|loops| loops.iter().any(is_declared));
        let is_on_the_way = Vec::from_iter(frames.iter().map(|(function, _)| has_declared(&function.file)));
        for (depth, &(function, line)) in frames.iter().enumerate().rev() {
            let may_enclose = |outer: &LoopId| {
                let is_inside_all = declared_at.is_none_or(|declared| depth < declared);
                (is_inside_all || !self.watched[*outer].description.discovered)
                    && (depth > 0 || self.encloses(*outer, id))
            };
            let mut around = Vec::from_iter(self.enclosing(function, line).filter(may_enclose));
            around.extend((depth == 0).then_some(id));
            for outer in around {
                if met.contains(&outer) {
                    // Recursion is no repetition.
                    (outer != id).then_some(())?;
                    continue;
                }
                met.push(outer);
                within = Some(self.find_or_add(outer, within, std::mem::take(&mut way).finish(), now, tree)?);
            }
            if is_on_the_way[depth] {
                (function, line).hash(&mut way);
            }
        }
        within
    }

    fn find_or_add(
        &mut self,
        id: LoopId,
        within: Option<SeriesId>,
        way: u64,
        now: Duration,
        tree: &mut Tree,
    ) -> Option<SeriesId> {
        let watched = &mut self.watched[id];
        let is_told_apart = watched.ways < MOST_WAYS || self.series.contains_key(&(id, within, way));
        let key = (id, within, if is_told_apart { way } else { 0 });
        self.series.get(&key).copied().or_else(|| {
            (tree.len() < MOST_SERIES).then_some(())?;
            watched.ways += 1;
            let series = tree.add(Series::new(Source::Loop(watched.description.clone()), within, now));
            Some(*self.series.entry(key).or_insert(series))
        })
    }

    fn enclosing<'a>(&'a self, function: &'a Function, line: u32) -> impl Iterator<Item = LoopId> {
        self.by_file.get(&*function.file).into_iter().flatten().copied().filter(move |id| {
            let outer = &self.watched[*id].description;
            (outer.line..=outer.last_line).contains(&line) && outer.function == function.name
        })
    }

    /// For two loops of one function, of which both have a line in them.
    fn encloses(&self, outer: LoopId, inner: LoopId) -> bool {
        let order = |id: LoopId| (self.watched[id].description.line, id);
        order(outer) < order(inner)
    }

    pub fn first_lines_around<'a>(&'a self, function: &'a Function, line: u32) -> impl Iterator<Item = u32> {
        self.enclosing(function, line).map(|id| self.watched[id].description.line)
    }

    /// Whether the job's work is known: the stack is inside a loop that repeats, and that was found in the source or
    /// trains. Or a function of the user's was called a moment ago, and not for the first time.
    pub fn has_work(&self, stacks: &Stacks, stack: Option<Stack>, now: Duration, tree: &Tree) -> bool {
        let is_called = |series: &Series| series.counts_calls() && now - series.latest < SHORTEST_PERIOD;
        let mut declared = self.watched.iter().filter(|watched| !watched.description.discovered);
        self.repeating_around(stacks, stack, tree).any(|it| !it.is_discovered() || !it.is_doubtful())
            || declared.any(|it| it.latest.is_some_and(|id| is_called(&tree[id]) && !tree[id].is_mere_frame()))
    }

    /// Whether a stack stands inside a loop that has begun to repeat.
    pub fn is_inside_any(&self, stacks: &Stacks, stack: Option<Stack>, tree: &Tree) -> bool {
        self.repeating_around(stacks, stack, tree).next().is_some()
    }

    fn repeating_around<'a>(
        &'a self,
        stacks: &'a Stacks,
        stack: Option<Stack>,
        tree: &'a Tree,
    ) -> impl Iterator<Item = &'a Series> {
        let around =
            stacks.python.lines(&stacks.tree, stack).flat_map(|(function, line)| self.enclosing(function, line));
        let series = around.filter_map(|id| Some(&tree[self.watched[id].latest?]));
        series.filter(|series| !series.is_mere_frame() && !series.muted)
    }
}

fn frames_of(stacks: &Stacks) -> Option<Key> {
    Some(stacks.python.place(Key::default())?.key)
}

fn is_function_of(watched: &Loop, function: &Function) -> bool {
    function.name == watched.function && *function.file == *watched.file
}
