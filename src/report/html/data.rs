//! What the page's scripts draw. It is kept small enough to open at once: past a budget, sites that move little are
//! summed by line, and then into one. No byte is dropped, so every total stays exact.

use std::collections::{BTreeMap, HashMap};

use memcreep_format::{Memory, SizeClass};
use serde::Serialize;

use super::Side;
use crate::analysis::diff::Difference;
use crate::analysis::thresholds::NOTABLE;
use crate::report::answer::Report;
use crate::report::overview::Overview;
use crate::report::printable;
use crate::report::quoting::Quoting;
use crate::report::tracks::{self, Track, frame_place};
use crate::store::timeline::History;
use crate::symbols::frames::Frame;

/// How many numbers the first process may take for whole stacks, and as many again for lines.
const BUDGET: usize = 300_000;
/// Roughly what a stack costs, in numbers.
const STACK_COST: usize = 40;
const MOST_PROCESSES: usize = 64;
const LONGEST_NAME: usize = 300;

#[derive(Serialize)]
pub struct Data {
    frames: Vec<Label>,
    processes: Vec<Process>,
    /// The process and the memory to show first.
    lead: (usize, Memory),
    /// How many processes did not fit.
    omitted: usize,
    /// Whether to begin with that process's rank and its workers together.
    together: bool,
    /// Less growth than this gets a flame graph only on request.
    least: f64,
}

/// A function, its place, whether it is the user's, and its line's text.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Label(String, String, bool, Option<String>);

#[derive(Default, Serialize)]
struct Process {
    label: String,
    unit: String,
    /// Empty in a diff, whose sites have one point.
    axis: Vec<f64>,
    baseline: Option<usize>,
    /// For a worker, the index of the process that it serves.
    serves: Option<usize>,
    overview: Overview,
    memories: Vec<Space>,
}

#[derive(Serialize)]
struct Space {
    name: Memory,
    limit: Option<u64>,
    footprint: Option<(&'static str, Vec<i64>)>,
    /// What ended the job in this memory, if anything did.
    failure: Option<String>,
    /// Titled histograms, each of `[up_to, blocks, bytes]`.
    sizes: Vec<(&'static str, Vec<[u64; 3]>)>,
    sites: Vec<Site>,
}

#[derive(Serialize)]
struct Site {
    /// Indexes into [`Data::frames`]: the line that the site is charged to, and its stack from the outside in.
    line: usize,
    stack: Vec<usize>,
    /// Pairs of a point's index and the change in bytes there.
    steps: Vec<i64>,
}

#[derive(Default)]
struct Labels {
    list: Vec<Label>,
    known: HashMap<Frame, usize>,
}

pub fn of_run(report: &Report, tracks: &[Track], lead: usize, quoting: Quoting) -> Data {
    let mut shown: Vec<_> = (0..tracks.len()).collect();
    shown.sort_by_key(|index| (*index != lead, tracks[*index].is_worker()));
    shown.truncate(MOST_PROCESSES);
    shown.sort_unstable();
    let mut labels = Labels::default();
    let process = |index: &usize| {
        let track = &tracks[*index];
        let budget = if *index == lead { BUDGET } else { BUDGET / (shown.len() - 1) };
        let mut sites = sites(track, budget, &mut labels, quoting);
        let space = |memory| Space {
            name: memory,
            limit: track.timeline.limit(memory),
            footprint: track.footprint(memory).map(|(name, bytes)| (name, bytes.iter().map(|b| *b as i64).collect())),
            failure: failure(report, track, memory),
            sizes: vec![("at the last marker", histogram(&track.timeline.sizes, memory))],
            sites: sites.remove(&memory).unwrap_or_default(),
        };
        Process {
            label: track.label() + if track.overview.leaks { ", leaks" } else { "" },
            unit: printable(track.unit(report)).into_owned(),
            axis: track.timeline.axis(),
            baseline: track.baseline(),
            serves: shown.iter().position(|other| track.serves(&tracks[*other])),
            overview: track.overview.clone(),
            memories: track.memories().into_iter().map(space).collect(),
        }
    };
    let processes = shown.iter().map(process).collect();
    let memory = report.oom.as_ref().map(|oom| oom.memory).or(report.findings.first().map(|finding| finding.memory));
    let memory = memory.or(report.memories.first().map(|course| course.memory)).unwrap_or(Memory::Host);
    let lead = (shown.iter().position(|index| *index == lead).unwrap_or(0), memory);
    let together = report.findings.first().is_some_and(|finding| finding.workers > 0);
    let least = if report.findings.is_empty() && report.oom.is_none() { NOTABLE } else { 0.0 };
    Data { frames: labels.list, processes, lead, omitted: tracks.len() - shown.len(), together, least }
}

pub fn of_difference(difference: &Difference, sides: &[Side; 2], lead: Memory) -> Data {
    let mut labels = Labels::default();
    let space = |memory: &Memory| {
        let changes = difference.changes().filter(|change| change.memory == *memory);
        let sites = changes.map(|change| {
            let at = change.at.as_ref();
            let is_origin = |frame: &&Frame| {
                at.is_some_and(|at| at.function.as_ref() == Some(&frame.function) && at.line == frame.line)
            };
            let origin = change.stack.iter().find(is_origin).or(change.stack.first());
            let source = at.and_then(|at| at.code().map(str::to_owned));
            let line = labels.index(origin.unwrap_or(&stand_in("(no stack)")), |_| source);
            (line, change)
        });
        // The lines come first, so that a frame that is also a line has its text.
        let sites: Vec<_> = sites.collect();
        let site = |(line, change): (usize, &crate::analysis::diff::Change)| {
            let stack = change.stack.iter().rev().map(|frame| labels.index(frame, |_| None)).collect();
            Site { line, stack, steps: vec![0, change.bytes_delta] }
        };
        let sizes =
            ["before", "after"].into_iter().zip(sides).map(|(title, side)| (title, histogram(&side.sizes, *memory)));
        let sites = sites.into_iter().map(site).collect();
        Space { name: *memory, limit: None, footprint: None, failure: None, sizes: sizes.collect(), sites }
    };
    let memories = difference.totals.keys().map(space).collect();
    let process = Process { memories, ..Process::default() };
    Data { frames: labels.list, processes: vec![process], lead: (0, lead), omitted: 0, together: false, least: 0.0 }
}

fn sites(track: &Track, budget: usize, labels: &mut Labels, quoting: Quoting) -> BTreeMap<Memory, Vec<Site>> {
    let has_history = track.baseline().is_some();
    let weight = |bytes: &[f64]| {
        let (low, high) = bytes.iter().fold((f64::MAX, 0.0f64), |(low, high), size| (low.min(*size), high.max(*size)));
        (if has_history { high - low } else { high }) as i64
    };
    let mut all: Vec<&History> = track.sites().collect();
    all.sort_by_cached_key(|site| std::cmp::Reverse(weight(&site.bytes)));
    let whole = fitting(all.iter().map(|site| &site.bytes).take_while(|bytes| weight(bytes) > 0), budget, STACK_COST);
    quoting.names.prepare(all[..whole].iter().map(|site| &site.stack), |_| true);

    let mut sites: BTreeMap<Memory, Vec<Site>> = BTreeMap::new();
    let mut add = |memory, origin: &Frame, frames: &[Frame], bytes: &[f64]| {
        let mut index = |frame| labels.index(frame, |frame| quoting.frame(frame));
        let site = Site { line: index(origin), stack: frames.iter().rev().map(index).collect(), steps: steps(bytes) };
        sites.entry(memory).or_default().push(site);
    };
    let mut lines: HashMap<(Memory, Frame), Vec<f64>> = HashMap::new();
    for (position, site) in all.iter().enumerate() {
        let origin = tracks::origin(&site.stack, quoting.names);
        if position < whole {
            add(site.memory, &origin, &quoting.names.frames(&site.stack), &site.bytes);
        } else {
            accumulate(lines.entry((site.memory, origin)).or_default(), &site.bytes);
        }
    }
    let mut lines: Vec<_> = lines.into_iter().collect();
    lines
        .sort_by_cached_key(|((_, frame), bytes)| (-weight(bytes), -(bytes[0] as i64), frame.file.clone(), frame.line));
    let named = fitting(lines.iter().map(|(_, bytes)| bytes), budget, STACK_COST / 2);
    let mut rest: BTreeMap<Memory, Vec<f64>> = BTreeMap::new();
    for (position, ((memory, origin), bytes)) in lines.iter().enumerate() {
        if position < named {
            add(*memory, origin, &[origin.clone(), stand_in("(smaller stacks)")], bytes);
        } else {
            accumulate(rest.entry(*memory).or_default(), bytes);
        }
    }
    rest.iter().for_each(|(memory, bytes)| add(*memory, &stand_in("(smaller sites)"), &[], bytes));
    sites
}

/// How many of the first histories fit in the budget.
fn fitting<'a>(histories: impl Iterator<Item = &'a Vec<f64>>, budget: usize, overhead: usize) -> usize {
    let mut spent = 0;
    let fits = |bytes: &&Vec<f64>| {
        spent += overhead + steps(bytes).len();
        spent <= budget
    };
    histories.take_while(fits).count()
}

fn steps(bytes: &[f64]) -> Vec<i64> {
    let changes = bytes.iter().zip([&0.0].into_iter().chain(bytes)).map(|(now, before)| (now - before) as i64);
    (0..).zip(changes).filter(|(_, change)| *change != 0).flat_map(<[i64; 2]>::from).collect()
}

fn accumulate(sum: &mut Vec<f64>, bytes: &[f64]) {
    sum.resize(bytes.len(), 0.0);
    sum.iter_mut().zip(bytes).for_each(|(sum, bytes)| *sum += bytes);
}

fn stand_in(name: &str) -> Frame {
    Frame { function: name.to_owned(), file: None, line: None, module: None, user: false }
}

fn histogram(sizes: &[SizeClass], memory: Memory) -> Vec<[u64; 3]> {
    sizes.iter().filter(|class| class.memory == memory).map(|class| [class.up_to, class.blocks, class.bytes]).collect()
}

fn failure(report: &Report, track: &Track, memory: Memory) -> Option<String> {
    let recorded = track.failure.as_ref().and_then(|dump| dump.failure.as_ref());
    let failed = report.oom.is_some() && recorded.is_some_and(|failure| failure.memory == memory);
    let killed = memory == Memory::Host && report.ending == Some(crate::store::launch::Ending::OutOfMemory);
    failed.then_some("out of memory").or(killed.then_some("killed, probably for lack of memory")).map(str::to_owned)
}

impl Labels {
    fn index(&mut self, frame: &Frame, source: impl FnOnce(&Frame) -> Option<String>) -> usize {
        if let Some(index) = self.known.get(frame) {
            return *index;
        }
        let shown = |text: &str| printable(text).chars().take(LONGEST_NAME).collect::<String>();
        let source = source(frame).map(|source| printable(&source).into_owned());
        self.list.push(Label(shown(&frame.function), shown(&frame_place(frame)), frame.user, source));
        self.known.insert(frame.clone(), self.list.len() - 1);
        self.list.len() - 1
    }
}
