//! Says whether a series of sizes keeps rising, and how much of that is a leak.
//!
//! This is the one test of a curve. `ages` applies it to the blocks that do not die, and `leaks` to the counters that
//! have no ages, such as the resident size. The first size is warm-up and is left out. The test looks at the floor of
//! the rest, which is the memory that never came back:
//!
//! ```text
//! level     5 5 6 5 5 6 5 5     the floor rises less than three times
//! bounded   1 4 6 7 7 7 7 7     it has stopped, or is levelling off
//! linear    1 2 3 4 5 6 7 8     it keeps rising
//! periodic  1 1 4 4 4 7 7 7     the same with pauses, as when every Nth step keeps something
//! doubling  1 2 4 4 8 8 8 8     the same with ever taller steps, as when an array is outgrown
//! unclear   5 5 5 5 5 5 7 9     it began too late to tell
//! ```

use serde::Serialize;

use super::thresholds::{
    ALIKE, ERRORS, LARGE_GROWTH, LARGE_SHARE, LEADING, LEAST_MARKERS, MIN_GROWTH, MIN_RATE, NEGLIGIBLE, NOTABLE,
    REPEATS, SUBSTANTIAL,
};
use crate::statistics::{interpolate, largest_drop, median, median_slope, slope};
use crate::units::Bytes;

/// The more alarming sorts later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    #[default]
    Level,
    Bounded,
    Unclear,
    Linear,
    Periodic,
    Doubling,
}

/// What becomes of the growing blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fate {
    /// They stay. Beside them, others may die at up to this age.
    Kept { lifespan: Option<f64> },
    /// They die, but ever later.
    #[default]
    Backlog,
    /// The same, but by steps that chance could have taken.
    Wandering,
    /// They die as soon as ever, and larger ones take their place.
    Replaced,
}

/// Growth that is still going on at the last marker.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Growth {
    pub pattern: Pattern,
    pub fate: Fate,
    /// The index of the point that it starts from.
    pub from: usize,
    /// The index from which `rate` is measured.
    pub current: usize,
    /// How many times the floor rose.
    pub rises: usize,
    pub added: f64,
    /// Bytes for each unit of the axis.
    pub rate: f64,
    /// The standard error that sampling gives the rate, as a share of it.
    pub error: f64,
    /// Whether it is mostly made of blocks that are too large to be a few numbers.
    pub is_bulky: bool,
}

/// How much growth is a leak.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    pub min_growth: Bytes,
    pub min_rate: Bytes,
    /// Whether the user set `min_rate`, and so accepts slower growth of any kind. The default excuses only what looks
    /// like a list of numbers, so that counting the same work in finer steps changes nothing.
    pub rate_is_chosen: bool,
}

impl Default for Rule {
    fn default() -> Self {
        Self { min_growth: Bytes(MIN_GROWTH), min_rate: Bytes(MIN_RATE), rate_is_chosen: false }
    }
}

impl Rule {
    pub fn calls_leak(&self, growth: &Growth, limit: Option<f64>) -> bool {
        let fills_memory = limit.is_some_and(|limit| growth.added >= LARGE_SHARE * limit);
        let is_more_than_numbers = !self.rate_is_chosen && (growth.is_bulky || growth.added >= LARGE_GROWTH);
        growth.added >= self.min_growth.0 && (growth.rate >= self.min_rate.0 || fills_memory || is_more_than_numbers)
    }
}

/// The longest stretch of growth that runs to the end, for sizes that are exact.
pub fn fit(axis: &[f64], sizes: &[f64]) -> Option<Growth> {
    fit_sampled(axis, sizes, &vec![0.0; sizes.len()])
}

/// The same, where `variance[i]` is what sampling adds to the change from point `i` to the end.
pub fn fit_sampled(axis: &[f64], sizes: &[f64], variance: &[f64]) -> Option<Growth> {
    let mut floor = sizes.to_vec();
    (1..floor.len()).rev().for_each(|at| floor[at - 1] = floor[at - 1].min(floor[at]));
    let gains = Vec::from_iter(floor.windows(2).map(|pair| pair[1] - pair[0]));
    let mut starts = (1..sizes.len().saturating_sub(REPEATS)).filter(|from| gains[*from] > 0.0);
    starts.find_map(|from| stretch(axis, sizes, variance, from, &without_one_offs(&axis[from..], &gains[from..])))
}

/// The changes between the points of `axis`, with the usual in place of those that dwarf the ones that repeat. An
/// optimizer's state, or one full collection, is no trend. A change that is large only because its span is stays.
pub fn without_one_offs(axis: &[f64], changes: &[f64]) -> Vec<f64> {
    let rates = Vec::from_iter(changes.iter().zip(axis.windows(2)).map(|(change, span)| change / (span[1] - span[0])));
    let [tallest, fastest] = [changes, &rates].map(|values| {
        let mut sorted = values.to_vec();
        sorted.sort_by(|a, b| b.total_cmp(a));
        // An array that doubles has a last step of four times its third last, and a little more with padding.
        sorted.get(REPEATS - 1).map_or(0.0, |repeated| repeated * (ALIKE + SUBSTANTIAL).powi(2))
    });
    let usual = median(rates.clone()).min(fastest);
    let kept =
        |(change, rate): (&f64, f64)| if *change > tallest && rate > fastest { change * usual / rate } else { *change };
    changes.iter().zip(rates).map(kept).collect()
}

/// The growth from point `from` on, if `gains`, the rises of the floor from there, keep coming.
fn stretch(axis: &[f64], sizes: &[f64], variance: &[f64], from: usize, gains: &[f64]) -> Option<Growth> {
    let (xs, last) = (&axis[from..], gains.len());
    let mut climb = vec![0.0];
    gains.iter().for_each(|gain| climb.push(climb[climb.len() - 1] + gain));
    let (added, length, run) = (climb[last], xs[last] - xs[0], xs[last] - axis[1]);
    let is_rise = |at: &usize| gains[*at] > added / length * (xs[at + 1] - xs[*at]) * NEGLIGIBLE;
    let rises = Vec::from_iter((0..last).filter(is_rise));
    // A short rise at the very end may be the first tooth of a saw.
    let is_pattern = rises.len() >= REPEATS && (length >= run * NEGLIGIBLE || rises.len() >= 2 * LEAST_MARKERS);
    if !is_pattern || rises[0] != 0 || added < ERRORS * variance[from].sqrt() {
        return None;
    }

    // It has stopped if the last pause is far longer than any before, and should have had samples in it.
    let middle = |at: usize| (xs[at] + xs[at + 1]) / 2.0;
    let pauses = rises.windows(2).filter(|pair| pair[1] > pair[0] + 1).map(|pair| xs[pair[1] + 1] - middle(pair[0]));
    let (longest_pause, idle) = (pauses.fold(0.0, f64::max), xs[last] - xs[rises[rises.len() - 1] + 1]);
    let has_stopped = idle > longest_pause * ALIKE && added * idle / length > ERRORS * variance[from] / added;
    let first_third = interpolate(xs, &climb, xs[0] + length * LEADING);
    let levels_off = added - first_third < first_third;
    // A fall shows how far this memory swings without leaking. Before a long climb, an early spike is warm-up.
    let warm = axis.partition_point(|x| *x < axis[1] + run * SUBSTANTIAL).min(from).max(1);
    let swing = largest_drop(&sizes[if rises.len() >= LEAST_MARKERS { warm } else { 1 }..]);
    // The last size may be a peak, so only what has stayed for a marker is set against that. Any real fall also
    // takes one more rise to outweigh.
    let is_swing = climb[last - 1] < swing * ALIKE || rises.len() == REPEATS && swing > added * NEGLIGIBLE;
    if has_stopped || levels_off || is_swing {
        return None;
    }

    let (current, rate) = if largest_drop(&sizes[from..]) > added * NEGLIGIBLE {
        (0, slope(xs, &sizes[from..]))
    } else if longest_pause > 0.0 {
        // A step says how much was needed only at the moment that it was taken, so the line goes through their corners.
        let corner = |at: &usize| (middle(*at), climb[*at]);
        let (at, sizes): (Vec<_>, Vec<_>) = rises.iter().map(corner).unzip();
        (0, slope(&at, &sizes))
    } else {
        let half = xs.partition_point(|x| *x < xs[0] + length / 2.0).min(last - REPEATS);
        (half, median_slope(&xs[half..], &climb[half..]))
    };
    let &[.., a, b, c] = &rises[..] else { return None };
    let pattern = match () {
        _ if c > b + 1
            && xs[c] - xs[b] > xs[b] - xs[a]
            && gains[a] < gains[b]
            && gains[c] > gains[b].max(ALIKE * gains[a]) =>
        {
            Pattern::Doubling
        }
        // Sampling leaves gaps in growth that has none.
        _ if longest_pause > 0.0 && (variance[from] == 0.0 || 2 * rises.len() <= last) => Pattern::Periodic,
        _ => Pattern::Linear,
    };
    let error = variance[from + current].sqrt() / (added - climb[current]).max(1.0);
    let (current, rises) = (from + current, rises.len());
    (rate > 0.0).then_some(Growth { pattern, from, current, rises, added, rate, error, ..Growth::default() })
}

/// The pattern of sizes for which [`fit`] may have found nothing.
pub fn pattern(axis: &[f64], sizes: &[f64]) -> Pattern {
    let settled = sizes.get(1..).unwrap_or_default();
    let risen = settled.last().zip(settled.first()).map_or(0.0, |(last, first)| last - first);
    match fit(axis, sizes) {
        Some(growth) if growth.added >= NOTABLE => growth.pattern,
        _ if late_rise(sizes).is_some_and(|added| added >= NOTABLE) => Pattern::Unclear,
        _ if risen >= NOTABLE.max(ALIKE * largest_drop(settled)) => Pattern::Bounded,
        _ => Pattern::Level,
    }
}

/// How much the last two steps added, if both rose to new heights: too little to tell a leak from a one-off.
pub fn late_rise(sizes: &[f64]) -> Option<f64> {
    let [_, earlier @ .., a, b, c] = sizes else { return None };
    let added = c - earlier.iter().fold(*a, |highest, size| highest.max(*size));
    let both_rose = (b - a).min(c - b) >= added * SUBSTANTIAL;
    (both_rose && added > ALIKE * largest_drop(&sizes[1..]) && !earlier.is_empty()).then_some(added)
}

/// How much a row of like steps has added, if the latest came late in the run. [`fit`] takes steps that come ever more
/// rarely for a cache that fills, but chance spaces a rare leak's in that way too.
pub fn resumed_steps(axis: &[f64], sizes: &[f64]) -> Option<f64> {
    let settled = sizes.get(1..)?;
    let steps = Vec::from_iter(axis[1..].iter().zip(settled.windows(2)).map(|(at, pair)| (*at, pair[1] - pair[0])));
    let &(at, latest) = steps.iter().rfind(|(_, step)| *step >= NOTABLE)?;
    let alike = Vec::from_iter(
        steps.iter().map(|(_, step)| *step).filter(|step| (latest / ALIKE..latest * ALIKE).contains(step)),
    );
    let is_late = at >= axis[axis.len() - 1] - (axis[axis.len() - 1] - axis[1]) * SUBSTANTIAL;
    (is_late && alike.len() > LEAST_MARKERS && largest_drop(settled) < latest / ALIKE).then(|| alike.iter().sum())
}

#[cfg(test)]
mod tests;
