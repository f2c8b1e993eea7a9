//! One leak: where, how fast, what holds it and what to do.

use memcreep_format::{Memory, Place, Sample};

use super::causes::{self, Bound, Cause, Container, Cycle, Evidence, Fix, Library, Shape};
use super::growth::Growth;
use super::holders::{Anchor, GrowingHolder, Items, Path};
use super::phases::Unit;
use super::thresholds::{MOST_LISTED, NEGLIGIBLE, TRACE};
use crate::knowledge::leaks::KnownLeak;
use crate::symbols::{Line, Names};

#[derive(Clone, Debug)]
pub struct Leak {
    pub memory: Memory,
    pub growth: Growth,
    pub unit: Unit,
    pub since_iteration: u64,
    pub allocated_at: Vec<Line>,
    pub holder: Option<Path>,
    /// The other holders that must let go too, and the share of the growth that the holder alone retains.
    pub also_held_by: Vec<Path>,
    pub retained: Option<f64>,
    pub bound: Option<Bound>,
    pub kept_at: Option<Line>,
    pub cause: Cause,
    pub fix: Fix,
    pub known: Option<&'static KnownLeak>,
    /// The package that the leak is in, if it is not in the user's code.
    pub library: Option<Library>,
    pub items: Items,
    /// What the holder had before memcreep attached, if its items were then as large as they are now.
    pub bytes_before: Option<f64>,
    pub tensor: Option<Sample>,
    /// How many workers it is in; zero if it is only in the main process.
    pub workers: u32,
}

/// What makes a leak the same one in another process or phase.
#[derive(Clone, Debug)]
pub struct Identity {
    memory: Memory,
    holder: Option<Path>,
    line: Option<(String, Option<u32>)>,
    kept_at: Option<(String, Option<u32>)>,
}

impl Identity {
    /// Each rank has a device of its own, so all devices are alike.
    pub fn is_same(&self, other: &Self) -> bool {
        let on_device = |leak: &Self| matches!(leak.memory, Memory::Cuda(_));
        let same_place = match (&self.holder, &other.holder) {
            (Some(ours), Some(theirs)) if ours.function() == theirs.function() => {
                (ours.root, &ours.steps) == (theirs.root, &theirs.steps)
            }
            // A search starts from whichever function is running, so it may reach one holder by another way.
            (Some(ours), Some(theirs)) => {
                let is_kept_alike = self.kept_at.is_some() && self.kept_at == other.kept_at;
                is_kept_alike && self.line == other.line && ours.name() == theirs.name()
            }
            _ => self.line == other.line,
        };
        (self.memory == other.memory || on_device(self) && on_device(other)) && same_place
    }
}

impl Leak {
    pub fn new(evidence: &Evidence, unit: Unit, since_iteration: u64, names: &Names) -> Self {
        let diagnosis = causes::diagnose(evidence);
        let allocated_at = allocating_lines(evidence, names);
        let holder = evidence.holder.filter(|_| diagnosis.names_holder);
        let kept_at = kept_at(&diagnosis.cause, holder, allocated_at.first(), evidence, names);
        let native = match (&evidence.anchor, &diagnosis.cause) {
            (Some(Anchor::Held(path, _)), Cause::NativeCache(..)) => Some(path.clone()),
            _ => None,
        };
        let path = holder.map(GrowingHolder::outline).or(native);
        let lines = Vec::from_iter(allocated_at.iter().chain(&kept_at));
        let known = causes::known::find(evidence, &diagnosis.cause, path.as_ref(), &lines);
        let is_plain = matches!(diagnosis.cause, Cause::GrowingContainer(_, Container::Plain));
        let owner = evidence.owning_package().filter(|_| is_plain).or(known.map(|it| it.package.as_str()));
        let mut library = diagnosis.cause.library().cloned().or_else(|| Some(evidence.library(owner?)));
        if let Some(library) = &mut library
            && let Some(installed) = evidence.file_in(&library.package).and_then(|file| names.distribution(file))
        {
            library.distribution = Some(installed.name);
            library.version.get_or_insert(installed.version);
        }
        // A shell has many names for each result, and its cure drops them all.
        let sharing = holder.filter(|_| !matches!(diagnosis.cause, Cause::NotebookHistory(_)));
        Self {
            memory: evidence.memory,
            growth: evidence.growth,
            unit,
            since_iteration,
            allocated_at,
            holder: path,
            also_held_by: sharing.map(|holder| holder.also.clone()).unwrap_or_default(),
            retained: sharing.filter(|_| evidence.shape == Shape::Live).and_then(|it| it.retained).map(f64::from),
            bound: evidence.bound,
            kept_at,
            cause: diagnosis.cause,
            fix: diagnosis.fix,
            known,
            library,
            items: holder.and_then(|holder| holder.items),
            bytes_before: holder.filter(|_| evidence.process.running_since.is_some()).and_then(|holder| {
                let (items, gain) = holder.items?;
                let each = evidence.growth.rate / gain.filter(|gain| *gain > 0.0)?;
                Some((items as f64 * each - holder.bytes() as f64).max(0.0))
            }),
            tensor: holder.and_then(GrowingHolder::sample).cloned(),
            workers: 0,
        }
    }

    pub fn identity(&self) -> Identity {
        let [line, kept_at] = [self.allocated_at.first(), self.kept_at.as_ref()]
            .map(|line| line.map(|line| (line.file.clone(), line.line)));
        Identity { memory: self.memory, holder: self.holder.clone(), line, kept_at }
    }

    /// Whether another leak of the same rank is this one again.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.memory == other.memory && self.identity().is_same(&other.identity())
    }

    /// Adds the same leak in another process of the same rank.
    pub fn absorb(&mut self, mut other: Self) {
        if self.holder.is_none() && other.holder.is_some() {
            std::mem::swap(self, &mut other);
        }
        self.growth.rate += other.growth.rate;
        self.growth.added += other.growth.added;
        self.workers += other.workers;
        self.bytes_before = self.bytes_before.map(|ours| ours + other.bytes_before.unwrap_or(0.0));
        let (items, gain) = other.items.unwrap_or_default();
        self.items = self.items.map(|ours| (ours.0.saturating_add(items), ours.1.zip(gain).map(|(a, b)| a + b)));
        for line in other.allocated_at {
            match self.allocated_at.iter_mut().find(|known| (&known.file, known.line) == (&line.file, line.line)) {
                Some(known) => {
                    known.bytes_per_iteration =
                        known.bytes_per_iteration.zip(line.bytes_per_iteration).map(|(a, b)| a + b)
                }
                None => self.allocated_at.push(line),
            }
        }
        self.allocated_at.sort_by_key(|line| std::cmp::Reverse(line.bytes_per_iteration));
    }
}

fn allocating_lines(evidence: &Evidence, names: &Names) -> Vec<Line> {
    let mut lines =
        Line::weigh(evidence.sites.iter().map(|(site, rate)| (&site.stack, *rate)), names, evidence.process);
    // Lines with next to none of the growth only happen to be the user's: the rest has no such line.
    let total: f64 = lines.iter().map(|(_, rate)| rate.max(0.0)).sum();
    lines.retain(|(_, rate)| *rate > total * TRACE && total >= evidence.growth.rate * NEGLIGIBLE);
    let with_rate = |(line, rate): (Line, f64)| Line { bytes_per_iteration: Some(rate.round() as u64), ..line };
    lines.into_iter().take(MOST_LISTED).map(with_rate).collect()
}

fn kept_at(
    cause: &Cause,
    holder: Option<&GrowingHolder>,
    first: Option<&Line>,
    evidence: &Evidence,
    names: &Names,
) -> Option<Line> {
    let at = |file, line, seen| Line { observed: Some(seen), ..Line::at(file, line, names, evidence.process.began()) };
    let where_made = |seen| first.map(|line| Line { bytes_per_iteration: None, observed: Some(seen), ..line.clone() });
    match cause {
        // Nothing stores the copies. What matters is where the objects were made.
        Cause::CopyOnWrite { .. } => where_made(false),
        Cause::ProcessesPileUp | Cause::SharedFiles => where_made(true),
        Cause::ThreadsPileUp => {
            names.origin(&evidence.threads??.stack).and_then(|it| Some(at(it.file?, it.line, true)))
        }
        Cause::LeakedReference(_) => {
            causes::suspect_call(evidence).map(|(call, _)| at(call.file, Some(call.line), false))
        }
        Cause::ReferenceCycle(Cycle::ThroughGradient) => {
            evidence.retaining_call().map(|call| at(call.file.clone(), Some(call.line), false))
        }
        _ => keeping_line(holder?, evidence, names),
    }
}

/// Of several statements that store into the holder, the one that the leaked bytes passed through or came just before.
fn keeping_line(holder: &GrowingHolder, evidence: &Evidence, names: &Names) -> Option<Line> {
    let closeness = |place: &&Place| -> f64 {
        let near = |history: &crate::store::timeline::History| {
            let frames = history.stack.python().filter(|frame| frame.file == place.file);
            // Blocks are mostly stored after the line that makes them.
            let distance =
                frames.map(|it| it.line.abs_diff(place.line).saturating_mul(if it.line > place.line { 4 } else { 1 }));
            distance.min().map_or(0.0, |distance| 1.0 / (1.0 + f64::from(distance)))
        };
        evidence.sites.iter().map(|(history, rate)| rate * near(history)).sum()
    };
    // The line that starts a program stores nothing into a library's holder, though every stack passes through it.
    let is_starter = |place: &&Place| !holder.is_mine() && (place.file.starts_with('<') || !place.file.contains(".py"));
    let places = Some(holder.stored_at()).filter(|places| !places.is_empty()).unwrap_or(holder.seen_at());
    let place =
        places.iter().filter(|place| !is_starter(place)).rev().max_by(|a, b| closeness(a).total_cmp(&closeness(b)))?;
    let observed = Some(holder.seen_at().contains(place));
    Some(Line { observed, ..Line::at(place.file.clone(), Some(place.line), names, evidence.process.began()) })
}
