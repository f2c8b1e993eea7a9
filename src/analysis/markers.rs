//! Chooses which of a process's series of markers to judge it by.

use memcreep_format::Source;

use super::trend::LEAST_MARKERS;
use crate::store::timeline::Timeline;

/// A training loop wins over a longer series unless it took less than this share of that one's time.
const LEAST_SHARE: f64 = 0.05;
/// Shorter work outside the loop is loading or plotting.
const LONG_SECONDS: f64 = 10.0;

/// How surely a series is the job's training loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Moment,
    Timed,
    Loop,
    Following,
    Training,
    Explicit,
    Requested,
}

pub fn standing(source: &Source) -> Standing {
    match source {
        Source::Loop(watched) if watched.requested => Standing::Requested,
        Source::Explicit => Standing::Explicit,
        Source::Loop(watched) if watched.trains => Standing::Training,
        Source::Leader { .. } => Standing::Following,
        Source::Loop(_) => Standing::Loop,
        Source::Timer | Source::Signal => Standing::Timed,
        Source::Failure | Source::Exit => Standing::Moment,
    }
}

/// The outermost loop that repeats and spans the run's time, or else the best substitute.
pub fn choose(timelines: &[Timeline]) -> Option<&Timeline> {
    let cells = timelines.iter().find(|timeline| is_cells(&timeline.source));
    if let Some(cells) = cells.filter(|cells| !has_just_trained(cells, timelines)) {
        return Some(cells);
    }
    let outermost = || timelines.iter().filter(|timeline| timeline.within.is_none() && !is_cells(&timeline.source));
    let longest = outermost().map(|timeline| span(timeline, timelines)).fold(0.0, f64::max);
    let merit = |timeline: &&Timeline| {
        let (standing, span) = (best_standing(timeline, timelines), span(timeline, timelines));
        let dwarfed = standing <= Standing::Training && longest >= LONG_SECONDS && span < longest * LEAST_SHARE;
        // A plain loop is no better than the timer: it may only prepare the data.
        let standing = if dwarfed || standing == Standing::Loop { standing.min(Standing::Timed) } else { standing };
        (standing, (span * 1e6) as u64)
    };
    let outer = outermost().max_by_key(merit)?;
    let inward = std::iter::successors(Some(outer), |outer| inner(outer, timelines).max_by_key(merit));
    inward.take(timelines.len()).find(|timeline| timeline.points.len() >= LEAST_MARKERS).or(Some(outer))
}

/// The cells of a notebook are recorded as a loop that has no line.
pub fn is_cells(source: &Source) -> bool {
    matches!(source, Source::Loop(watched) if watched.line == 0 && watched.unit == "cell")
}

/// Whether a training loop that can be judged ran in the notebook's current cell or in the one before.
fn has_just_trained(cells: &Timeline, all: &[Timeline]) -> bool {
    let since = cells.points[cells.points.len().saturating_sub(2)].seconds;
    all.iter().any(|timeline| {
        timeline.id != cells.id
            && standing(&timeline.source) >= Standing::Training
            && timeline.points.len() >= LEAST_MARKERS
            && timeline.last().seconds > since
    })
}

/// Series are numbered as they begin, so an inner one has the higher id.
fn inner<'a>(outer: &Timeline, all: &'a [Timeline]) -> impl Iterator<Item = &'a Timeline> + use<'a> {
    let id = outer.id;
    all.iter().filter(move |timeline| timeline.within == Some(id) && timeline.id > id)
}

fn best_standing(timeline: &Timeline, all: &[Timeline]) -> Standing {
    inner(timeline, all).map(|inner| best_standing(inner, all)).fold(standing(&timeline.source), Standing::max)
}

fn span(timeline: &Timeline, all: &[Timeline]) -> f64 {
    let start = timeline.points[0].seconds;
    inner(timeline, all).map(|inner| inner.last().seconds).fold(timeline.last().seconds, f64::max) - start
}

/// What one step of a timeline's axis is called.
pub fn unit(source: &Source) -> &str {
    match source {
        Source::Loop(watched) => &watched.unit,
        Source::Timer | Source::Signal => "second",
        _ => "iteration",
    }
}
