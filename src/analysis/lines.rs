//! The lines of a leak: where its memory is made and where it is stored, in the user's code and in anyone's.
//!
//! The user's lines say what the job did to set the leak off. Where a library does the work, its own lines say what goes
//! wrong. They are the lines that would be named if that library were the user's checkout.

use std::collections::{BTreeMap, BTreeSet};

use memcreep_format::{Owner, Place, Python, Root, package_of};

use super::causes::{self, Cause, Cycle, Evidence};
use super::holders::GrowingHolder;
use super::thresholds::{MOST_LISTED, NEGLIGIBLE, TRACE};
use crate::knowledge::{self, pools};
use crate::store::stack::{PythonFrame, Stack};
use crate::store::timeline::History;
use crate::symbols::{Line, Names};

#[derive(Clone, Debug, Default)]
pub struct Lines {
    /// The user's, the largest first. Where the user's code has no part in the leak, they are the two below.
    pub allocated_at: Vec<Line>,
    pub kept_at: Option<Line>,
    /// In whoever's code.
    pub made_at: Option<Line>,
    pub stored_at: Option<Line>,
    /// The user's lines that lead to the first of `allocated_at`, innermost first.
    pub callers: Vec<Line>,
    /// Every line of the user's on the stacks, with the share of the growth that was allocated under it.
    pub passed: Vec<(Place, f64)>,
}

impl Lines {
    /// `holder` is the one that the finding names.
    pub fn of(evidence: &Evidence, cause: &Cause, holder: Option<&GrowingHolder>, names: &Names) -> Self {
        let mut allocated_at = allocating_lines(evidence, names);
        allocated_at.extend(allocated_at.is_empty().then(|| handing_line(evidence, names)).flatten());
        let kept_at = kept_at(cause, holder, allocated_at.first(), evidence, names);
        let has_statement = !matches!(cause, Cause::CopyOnWrite { .. } | Cause::ThreadsPileUp);
        let inside = holder.filter(|_| has_statement).and_then(|it| storing_line(it, cause, evidence, names));
        let made_at = making_line(evidence, inside.as_ref().and_then(|line| package_of(&line.file)), names);
        Self {
            made_at: made_at.clone().or(allocated_at.first().cloned()),
            stored_at: inside.clone().or(kept_at.clone()),
            allocated_at: if allocated_at.is_empty() { Vec::from_iter(made_at) } else { allocated_at },
            kept_at: kept_at.or(inside),
            callers: callers(evidence, names),
            passed: passed(evidence),
        }
    }

    /// The innermost caller that another leak with the same allocating line does not have.
    pub fn caller_beside(&self, other: &Self) -> Option<&Line> {
        self.allocated_at.first().zip(other.allocated_at.first()).filter(|(ours, theirs)| ours.is_at(theirs))?;
        self.callers.iter().find(|caller| !other.callers.contains(caller))
    }

    /// Adds the rates of the same leak in another process.
    pub fn absorb(&mut self, other: Self) {
        let add = |known: &mut Line, line: &Line| {
            known.bytes_per_iteration = known.bytes_per_iteration.zip(line.bytes_per_iteration).map(|(a, b)| a + b);
        };
        if let Some((ours, theirs)) = self.made_at.as_mut().zip(other.made_at).filter(|(a, b)| a.is_at(b)) {
            add(ours, &theirs);
        }
        for line in other.allocated_at {
            match self.allocated_at.iter_mut().find(|known| known.is_at(&line)) {
                Some(known) => add(known, &line),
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

fn callers(evidence: &Evidence, names: &Names) -> Vec<Line> {
    let heaviest = evidence.sites.iter().max_by(|a, b| a.1.total_cmp(&b.1));
    let frames = heaviest.into_iter().flat_map(|(site, _)| site.stack.python().filter(|frame| frame.is_users));
    let line = |frame: PythonFrame| Line::at(frame.file.to_owned(), Some(frame.line), names, evidence.process.began());
    frames.skip(1).take(MOST_LISTED).map(line).collect()
}

fn passed(evidence: &Evidence) -> Vec<(Place, f64)> {
    let mut shares: BTreeMap<Place, f64> = BTreeMap::new();
    for (site, rate) in &evidence.sites {
        let places = BTreeSet::from_iter(site.stack.python().filter(|it| it.is_users).map(|it| it.place()));
        places.into_iter().for_each(|place| *shares.entry(place).or_default() += rate / evidence.growth.rate);
    }
    shares.into_iter().collect()
}

/// A pool's thread has no frame of the user's when it was given a library's function. If only one line hands that function
/// to a pool, that line asked for the memory.
fn handing_line(evidence: &Evidence, names: &Names) -> Option<Line> {
    let rate_of = |name: &str| -> f64 {
        let is_under = |site: &History| site.stack.called_by(pools::TASK_RUNNERS).is_some_and(|it| it.function == name);
        evidence.sites.iter().filter(|(site, _)| is_under(site)).map(|(_, rate)| rate).sum()
    };
    let lines = evidence.search?.hand_overs.iter().map(|(name, place)| (place, rate_of(name)));
    let [(place, rate)] = Vec::from_iter(lines.filter(|(_, rate)| *rate > evidence.growth.rate / 2.0))[..] else {
        return None;
    };
    let line = Line::at(place.file.clone(), Some(place.line), names, evidence.process.began());
    Some(Line { bytes_per_iteration: Some(rate.round() as u64), driven: true, ..line })
}

/// The line that makes most of the growth, if it has a real share. `storing` is the package that stores it.
fn making_line(evidence: &Evidence, storing: Option<&str>, names: &Names) -> Option<Line> {
    let python = evidence.process.python.as_ref()?;
    let mut rates = BTreeMap::new();
    for (site, rate) in &evidence.sites {
        if let Some(frame) = maker(&site.stack, storing, python) {
            rates.entry((frame.file, frame.line)).or_insert((frame, site.stack.driven, 0.0)).2 += rate;
        }
    }
    let (frame, driven, rate) = rates.into_values().max_by(|a, b| a.2.total_cmp(&b.2))?;
    (rate >= evidence.growth.rate * NEGLIGIBLE).then(|| Line {
        function: Some(frame.function.to_owned()),
        bytes_per_iteration: Some(rate.round() as u64),
        driven,
        ..Line::at(frame.file.to_owned(), Some(frame.line), names, evidence.process.began())
    })
}

/// The innermost frame that asks for the memory. Everyone's arrays and strings come from the frameworks and the standard
/// library, so a line in `numpy.ones` or `json.loads` would tell nobody anything.
fn maker<'a>(stack: &'a Stack, storing: Option<&str>, python: &Python) -> Option<PythonFrame<'a>> {
    let package = |frame: &PythonFrame| match python.owner_of(frame.file) {
        Owner::Installed(package) => Some((Some(package) == storing, knowledge::of_package(package).is_none())),
        _ => None,
    };
    let user = stack.user_frame();
    let mut inside = stack.python().take_while(|frame| Some(*frame) != user);
    let storer = inside.find(|frame| package(frame).is_some_and(|(stores, _)| stores));
    let asks = |frame: &PythonFrame| Some(*frame) == user || package(frame).is_some_and(|(_, is_plain)| is_plain);
    let has_file =
        |frame: &PythonFrame| !frame.file.starts_with('<') && !python.launchers.iter().any(|it| it == frame.file);
    storer.or_else(|| stack.python().find(asks)).or_else(|| stack.python().find(has_file))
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
    let suspect = || causes::suspect_call(evidence).map(|(call, _)| at(call.file, Some(call.line), false));
    // The user's object grows in a library's statement, under a call that the user makes again in each iteration.
    let is_fed_by_its_maker = |holder: Option<&GrowingHolder>| {
        let is_users = holder.is_some_and(|it| it.root == Root::User && !it.stored_inside().is_empty());
        is_users && evidence.is_users_loop
    };
    match cause {
        // Nothing stores the copies. What matters is where the objects were made.
        Cause::CopyOnWrite { .. } => where_made(false),
        Cause::ProcessesPileUp | Cause::SharedFiles => where_made(true),
        Cause::ThreadsPileUp => {
            names.origin(&evidence.threads??.stack).and_then(|it| Some(at(it.file?, it.line, true)))
        }
        Cause::TasksPileUp => closest(holder?.tasks()?.stored_at.iter(), &[], evidence, names),
        Cause::LeakedReference(_) => suspect(),
        Cause::LibraryLeak { .. } | Cause::NativeReferences if holder.is_some_and(|it| it.root == Root::Native) => {
            suspect()
        }
        Cause::SwitchedOn(place, _) => Some(at(place.file.clone(), Some(place.line), false)),
        Cause::ReferenceCycle(Cycle::ThroughHook) => where_made(false),
        Cause::ReferenceCycle(Cycle::ThroughGradient) => {
            evidence.retaining_call().map(|call| at(call.file.clone(), Some(call.line), false))
        }
        // A library's cache is fed by the call that it allocates under.
        Cause::NativeCache(Some(_)) | Cause::Retracing(_) if holder.is_none() => where_made(false),
        _ => {
            keeping_line(holder?, evidence, names).or_else(|| where_made(false).filter(|_| is_fed_by_its_maker(holder)))
        }
    }
}

fn keeping_line(holder: &GrowingHolder, evidence: &Evidence, names: &Names) -> Option<Line> {
    // The line that starts a program stores nothing into a library's holder, though every stack passes through it.
    let is_starter = |place: &&Place| !holder.is_mine() && (place.file.starts_with('<') || !place.file.contains(".py"));
    let places = Some(holder.stored_at()).filter(|places| !places.is_empty()).unwrap_or(holder.seen_at());
    closest(places.iter().filter(|place| !is_starter(place)), holder.seen_at(), evidence, names)
}

/// The statement of a library that stores.
fn storing_line(holder: &GrowingHolder, cause: &Cause, evidence: &Evidence, names: &Names) -> Option<Line> {
    if *cause == Cause::TasksPileUp {
        return closest(holder.tasks()?.stored_inside.iter(), &[], evidence, names);
    }
    let package = holder.storing_package()?;
    let places = holder.stored_inside().iter().filter(|place| package_of(&place.file) == Some(package));
    closest(places, &holder.last().seen_inside, evidence, names)
}

/// Of several statements that store into the holder, the one that the leaked bytes passed through or came just before.
fn closest<'a>(
    places: impl DoubleEndedIterator<Item = &'a Place>,
    seen: &[Place],
    evidence: &Evidence,
    names: &Names,
) -> Option<Line> {
    let closeness = |place: &&Place| -> f64 {
        let near = |history: &History| {
            let frames = history.stack.python().filter(|frame| frame.file == place.file);
            // Blocks are mostly stored after the line that makes them.
            let distance =
                frames.map(|it| it.line.abs_diff(place.line).saturating_mul(if it.line > place.line { 4 } else { 1 }));
            distance.min().map_or(0.0, |distance| 1.0 / (1.0 + f64::from(distance)))
        };
        evidence.sites.iter().map(|(history, rate)| rate * near(history)).sum()
    };
    let place = places.rev().max_by(|a, b| closeness(a).total_cmp(&closeness(b)))?;
    let line = Line::at(place.file.clone(), Some(place.line), names, evidence.process.began());
    Some(Line { observed: Some(seen.contains(place)), ..line })
}
