//! Brings what format 1 stored up to the present format.
//!
//! Format 1 kept the dumps of few loops and no tallies, and was judged by one series. It gets a tally for that series
//! alone, so a stored run gives the answer that it gave when it was made. Its holders' steps were display text, and this
//! is the only place that reads any. Its holders had no ages, and were found by comparing two searches.

use std::collections::HashMap;

use memcreep_format::{Census, Holder, LEAST_MARKERS, Link, Root, SeriesId, SiteId, Source, Step};
use serde::Deserialize;

use super::timeline::Timeline;

/// A training loop won over a longer series unless it took under a twentieth of that one's ten seconds or more.
const LEAST_SHARE: f64 = 0.05;
const LONG_SECONDS: f64 = 10.0;
/// The ranks that [`rank`] gives.
const TIMED: u8 = 1;
const PLAIN_LOOP: u8 = 2;
const TRAINING: u8 = 4;

/// The series that the run was judged by: the outermost loop that repeats and spans its time, or the best substitute.
pub fn judged(all: &[Timeline]) -> Option<&Timeline> {
    let cells = all.iter().find(|timeline| timeline.source.is_cells());
    if let Some(cells) = cells.filter(|cells| !cells.is_outdone_by_a_loop(all)) {
        return Some(cells);
    }
    let outermost = || all.iter().filter(|timeline| timeline.within.is_none() && !timeline.source.is_cells());
    let longest = outermost().map(|timeline| span(timeline, all)).fold(0.0, f64::max);
    let merit = |timeline: &&Timeline| {
        let (rank, span) = (rank(timeline, all), span(timeline, all));
        let is_dwarfed = rank <= TRAINING && longest >= LONG_SECONDS && span < longest * LEAST_SHARE;
        (if is_dwarfed || rank == PLAIN_LOOP { rank.min(TIMED) } else { rank }, (span * 1e6) as u64)
    };
    let outer = outermost().max_by_key(merit)?;
    let inward = std::iter::successors(Some(outer), |outer| inner(outer, all).max_by_key(merit));
    inward.take(all.len()).find(|timeline| timeline.points.len() >= LEAST_MARKERS).or(Some(outer))
}

fn inner<'a>(outer: &Timeline, all: &'a [Timeline]) -> impl Iterator<Item = &'a Timeline> + use<'a> {
    let id = outer.id;
    all.iter().filter(move |timeline| timeline.within == Some(id) && timeline.id > id)
}

fn rank(timeline: &Timeline, all: &[Timeline]) -> u8 {
    let own = match &timeline.source {
        Source::Failure | Source::Exit | Source::Peak => 0,
        Source::Timer | Source::Signal => TIMED,
        Source::Loop(watched) if watched.requested => TRAINING + 2,
        Source::Explicit => TRAINING + 1,
        Source::Loop(watched) if watched.trains => TRAINING,
        Source::Leader { .. } => PLAIN_LOOP + 1,
        Source::Loop(_) => PLAIN_LOOP,
    };
    inner(timeline, all).map(|inner| rank(inner, all)).fold(own, u8::max)
}

fn span(timeline: &Timeline, all: &[Timeline]) -> f64 {
    let start = timeline.points[0].seconds;
    inner(timeline, all).map(|inner| inner.last().seconds).fold(timeline.last().seconds, f64::max) - start
}

#[derive(Deserialize)]
pub struct OldCensus {
    series: SeriesId,
    iteration: u64,
    thorough: bool,
    collector_enabled: bool,
    holders: Vec<Holder<String>>,
}

pub fn census(old: OldCensus) -> Census {
    let OldCensus { series, iteration, thorough, collector_enabled, holders } = old;
    let holder = |old: Holder<String>| {
        let Holder { parent, root, type_name, package, role, objects, items, blocks, sample, stored_at, .. } = old;
        let step = root.map_or_else(|| step(&old.step), |root| root_step(root, &old.step));
        let rest = Holder::default();
        Holder { parent, step, root, type_name, package, role, objects, items, blocks, sample, stored_at, ..rest }
    };
    let holders = holders.into_iter().map(holder).collect();
    Census { format: 1, series, iteration, thorough, collector_enabled, holders, ..Census::default() }
}

/// Gives the searches their times and their holders' ages. Blocks that a path has gained since the search before were
/// born over several spans, and any others in one.
pub fn date(censuses: &mut [Census], timelines: &[Timeline]) {
    const ONE_SPAN: u32 = 0b1;
    const SEVERAL_SPANS: u32 = 0b111;
    let mut paths = HashMap::new();
    let mut latest: HashMap<SeriesId, HashMap<(usize, SiteId), u64>> = HashMap::new();
    for census in censuses {
        if let Some(timeline) = timelines.iter().find(|timeline| timeline.id == census.series) {
            let point = timeline.points.iter().find(|point| point.iteration >= census.iteration);
            (census.since, census.seconds) = (timeline.points[0].seconds, point.unwrap_or(timeline.last()).seconds);
        }
        let (before, mut now, mut numbers) = (latest.remove(&census.series), HashMap::new(), Vec::new());
        // A first search has nothing to compare with, and so cannot show that no holder grows.
        census.thorough &= before.is_some();
        for holder in &mut census.holders {
            let (next, parent) = (paths.len(), holder.parent.map(|parent| numbers[parent as usize]));
            let path = *paths.entry((parent, holder.root, holder.step.clone())).or_insert(next);
            numbers.push(path);
            now.extend(holder.blocks.iter().map(|(site, bytes)| ((path, *site), *bytes)));
            let earlier = |site: &SiteId| before.as_ref()?.get(&(path, *site));
            let has_gained = |(site, bytes): &(SiteId, u64)| {
                earlier(site).is_some_and(|then| *bytes > then.saturating_add(then / 4))
            };
            holder.ages =
                holder.blocks.iter().map(|it| if has_gained(it) { SEVERAL_SPANS } else { ONE_SPAN }).collect();
            holder.spread = 1.0;
        }
        latest.insert(census.series, now);
    }
}

/// `kept`, `utils.kept`, `Trainer.run(): kept`, `job.py: kept`, or the name of a type.
fn root_step(root: Root, text: &str) -> Step {
    let split = |text: &str| match text.rsplit_once('.') {
        Some((owner, name)) => (Some(owner.to_owned()), name.to_owned()),
        None => (None, text.to_owned()),
    };
    if matches!(root, Root::Garbage | Root::Native) {
        Step::Object(text.into())
    } else if let Some((function, name)) = text.split_once("(): ") {
        let (class, function) = split(function);
        Step::Local { class, function, name: name.into() }
    } else if let Some((file, name)) = text.rsplit_once(": ") {
        Step::Script { file: file.into(), name: name.into() }
    } else {
        let (module, name) = split(text);
        Step::Global { module, name }
    }
}

fn step(text: &str) -> Step {
    let between = |start: &str, end: &str| Some(text.strip_prefix(start)?.strip_suffix(end)?.to_owned());
    let local = |text: String| {
        let (function, name) = text.split_once("(): ")?;
        Some(Step::Local { class: None, function: function.into(), name: name.into() })
    };
    match text {
        "[*]" => Step::Item,
        " -> grad_fn" => Step::Link(Link::Graph),
        " -> saved tensors" => Step::Link(Link::Saved),
        " -> ctx" => Step::Link(Link::Context),
        " -> hooks" => Step::Link(Link::Hooks),
        " -> base" => Step::Link(Link::Base),
        " -> cache" => Step::Link(Link::Cache),
        _ => between(".", "")
            .map(Step::Attribute)
            .or_else(|| between("[\"", "\"]").map(Step::Key))
            .or_else(|| between("[", "]").map(Step::Index))
            .or_else(|| between(" -> closure ", "").map(Step::Closure))
            .or_else(|| between(" -> default ", "").map(Step::Default))
            .or_else(|| between(" -> ", "").and_then(local))
            .unwrap_or(Step::Hidden),
    }
}
