//! The one model of growth, fitted to a series of sizes, and the rule that says how much of it is a leak.
//!
//! The first size is warm-up and is left out. The rest are one of:
//!
//! ```text
//! level     5 5 6 5 5 6 5 5     noise, a saw that keeps coming back down, or one or two steps
//! bounded   1 4 6 7 7 7 7 7     it rose, and has stopped or is levelling off
//! linear    1 2 3 4 5 6 7 8     its lowest point rises in each quarter of a stretch that runs to the end
//! periodic  1 1 4 4 4 7 7 7     the same with pauses, as when every Nth step keeps something
//! doubling  1 2 4 4 8 8 8 8     each step is taller and later than the last, as when an array is outgrown
//! unclear   5 5 5 5 5 5 7 9     it began too late to tell
//! ```
//!
//! The height of a step says how much was needed only at the moment that it was taken. So uneven growth gets its rate
//! from the corners of its steps, and not from the flat stretches between them.

use serde::Serialize;

use super::thresholds::{
    ALIKE_FACTOR, ERRORS, LARGE_GROWTH, LARGE_SHARE, LEAST_DOUBLING, LEAST_MARKERS, LEAST_PART_SHARE, LEAST_STEP_SHARE,
    LEAST_STRETCH_SHARE, MIN_GROWTH, MIN_RATE, MOST_DRIFT_SHARE, NOTABLE, OVERDUE_FACTOR, PARTS, PAUSE_SHARE,
    SWING_FACTOR,
};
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

/// Growth that is still going on at the last marker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    pub pattern: Pattern,
    /// The index of the point that it starts from.
    pub from: usize,
    /// The index from which `rate` is measured.
    pub current: usize,
    pub added: f64,
    /// Bytes for each unit of the axis.
    pub rate: f64,
    /// Whether it is mostly made of blocks that are too large to be a few numbers. Sizes alone do not tell.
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
        let is_more_than_numbers = !self.rate_is_chosen && (growth.is_bulky || growth.added >= LARGE_GROWTH as f64);
        growth.added >= self.min_growth.0 && (growth.rate >= self.min_rate.0 || fills_memory || is_more_than_numbers)
    }
}

/// The growth that runs to the end, if there is any. `error(i)` is the sampling error of the change since point `i`.
pub fn fit(axis: &[f64], sizes: &[f64], error: impl Fn(usize) -> f64) -> Option<Growth> {
    if sizes.len() < LEAST_MARKERS {
        return None;
    }
    let (last, steps) = (sizes.len() - 1, steps(axis, sizes));
    let is_long = |from: &usize| {
        axis[last] - axis[*from] >= (axis[last] - axis[1]) * LEAST_STRETCH_SHARE || last - from >= 3 * PARTS
    };
    let noise = |from| ERRORS * error(from);
    let steady = (1..=last + 1 - PARTS).filter(is_long).filter_map(|from| steady(axis, sizes, from, noise)).take(PARTS);
    let clear = doubling(axis, &steps).or_else(|| past_one_setback(axis, sizes));
    let mut fits = clear.into_iter().chain(steady).chain(alike_steps(axis, &steps));
    fits.find(|growth| growth.added >= noise(growth.from))
}

/// The pattern of sizes for which [`fit`] may have found nothing.
pub fn pattern(axis: &[f64], sizes: &[f64]) -> Pattern {
    let settled = sizes.get(1..).unwrap_or_default();
    let risen = settled.last().zip(settled.first()).map_or(0.0, |(last, first)| last - first);
    match fit(axis, sizes, |_| 0.0) {
        Some(growth) if growth.added >= NOTABLE => growth.pattern,
        _ if late_rise(sizes).is_some_and(|added| added >= NOTABLE) => Pattern::Unclear,
        _ if risen >= NOTABLE.max(SWING_FACTOR * largest_drop(settled)) => Pattern::Bounded,
        _ => Pattern::Level,
    }
}

/// How much the last two steps added, if they and no earlier ones rose: too little to tell a leak from a one-off.
pub fn late_rise(sizes: &[f64]) -> Option<f64> {
    let [_, earlier @ .., a, b, c] = sizes else { return None };
    let added = c - earlier.iter().fold(*a, |highest, size| highest.max(*size));
    ((b - a).min(c - b) >= added / 4.0 && added > SWING_FACTOR * largest_drop(&sizes[1..]) && !earlier.is_empty())
        .then_some(added)
}

/// How much was added, if the latest step outgrew the one before. Two steps are too few to call it doubling.
pub fn may_be_doubling(axis: &[f64], sizes: &[f64]) -> Option<f64> {
    let [.., earlier, later] = steps(axis, sizes)[..] else { return None };
    (later.height >= earlier.height * LEAST_DOUBLING).then_some(earlier.height + later.height)
}

/// A rise between two neighbouring points.
#[derive(Clone, Copy)]
struct Step {
    /// The index of the point after it.
    index: usize,
    at: f64,
    /// The size before it, counted from the end of the warm-up.
    base: f64,
    height: f64,
}

/// Nothing unless a few tall steps explain the sizes.
fn steps(axis: &[f64], sizes: &[f64]) -> Vec<Step> {
    let [_, first, .., last] = sizes else { return Vec::new() };
    let all = (2..sizes.len()).map(|index| Step {
        index,
        at: (axis[index - 1] + axis[index]) / 2.0,
        base: sizes[index - 1] - first,
        height: sizes[index] - sizes[index - 1],
    });
    let (tall, rest): (Vec<_>, Vec<_>) = all.partition(|step| step.height > (last - first) * LEAST_STEP_SHARE);
    let drift: f64 = rest.iter().map(|step| step.height.abs()).sum();
    if drift < (last - first) * MOST_DRIFT_SHARE { tall } else { Vec::new() }
}

fn doubling(axis: &[f64], steps: &[Step]) -> Option<Growth> {
    let [.., a, b, c] = *steps else { return None };
    let factor = (b.height / a.height).min(c.height / b.height);
    let widens = factor >= LEAST_DOUBLING && c.at - b.at > b.at - a.at && c.index > b.index + 1;
    by_steps(Pattern::Doubling, axis, steps, c.height, (c.at - b.at) * factor).filter(|_| widens)
}

/// Three steps are a pattern, though they do not always fall into three different parts of the stretch.
fn alike_steps(axis: &[f64], steps: &[Step]) -> Option<Growth> {
    let [.., a, b, c] = *steps else { return None };
    let is_alike = |x: f64, y: f64| x.max(y) <= x.min(y) * ALIKE_FACTOR;
    let has_pauses = b.index > a.index + 1 && c.index > b.index + 1;
    let repeats = is_alike(a.height, b.height) && is_alike(b.height, c.height) && is_alike(b.at - a.at, c.at - b.at);
    let holds_up = c.height >= a.height / ALIKE_FACTOR && c.base - a.base >= (a.height + b.height) / ALIKE_FACTOR;
    by_steps(Pattern::Periodic, axis, steps, c.height * ALIKE_FACTOR.powi(2), c.at - b.at)
        .filter(|_| has_pauses && repeats && holds_up)
}

/// The growth that the last three steps show, unless the one that should come `next` after them is overdue. A step before
/// them that is over the `tallest` that fits their pattern was something else, which has stopped.
fn by_steps(pattern: Pattern, axis: &[f64], steps: &[Step], tallest: f64, next: f64) -> Option<Growth> {
    let [ref before @ .., earlier, _, last] = *steps else { return None };
    let first = steps[before.iter().rposition(|step| step.height > tallest).map_or(0, |at| at + 1)];
    (axis[axis.len() - 1] - last.at <= next * OVERDUE_FACTOR).then(|| Growth {
        pattern,
        from: first.index - 1,
        current: earlier.index - 1,
        added: last.base + last.height - first.base,
        rate: (last.base - earlier.base) / (last.at - earlier.at),
        is_bulky: false,
    })
}

/// A line that one event has set back, as a full collection does, and that goes on as before. The one fall of a saw takes
/// back more than half of what it would have climbed.
fn past_one_setback(axis: &[f64], sizes: &[f64]) -> Option<Growth> {
    let last = sizes.len() - 1;
    let slopes = Vec::from_iter((2..=last).map(|at| (sizes[at] - sizes[at - 1]) / (axis[at] - axis[at - 1])));
    let rate = median(slopes.clone());
    let is_usual = |slope: &&f64| (rate / ALIKE_FACTOR..=rate * ALIKE_FACTOR).contains(*slope);
    let [setback] = Vec::from_iter(slopes.iter().filter(|slope| !is_usual(slope)))[..] else { return None };
    let (added, is_inside) = (sizes[last] - sizes[1], [&slopes[0], &slopes[last - 2]].iter().all(is_usual));
    let is_line = slopes.len() > LEAST_MARKERS && *setback < rate && 2.0 * added > rate * (axis[last] - axis[1]);
    (is_line && is_inside && rate > 0.0).then_some(Growth {
        pattern: Pattern::Linear,
        from: 1,
        current: 1,
        added,
        rate,
        is_bulky: false,
    })
}

fn steady(axis: &[f64], sizes: &[f64], from: usize, noise: impl Fn(usize) -> f64) -> Option<Growth> {
    let (xs, ys) = (&axis[from..], &sizes[from..]);
    let (lows, highs) = parts(xs, ys)?;
    let gains: [f64; PARTS - 1] = std::array::from_fn(|part| lows[part + 1] - lows[part]);
    let climbed = lows[PARTS - 1] - lows[0];
    let every_part_rises = climbed > 0.0 && gains.iter().all(|gain| *gain >= climbed * LEAST_PART_SHARE);
    let levels_off = gains.is_sorted_by(|earlier, later| earlier > later) && gains[PARTS - 2] < gains[0] / ALIKE_FACTOR;
    if !every_part_rises || levels_off {
        return None;
    }
    // On a plateau, sampled blocks come and go. They must not pass for more of the clear rise that led there.
    let noise = noise(from);
    if gains[PARTS - 2] < noise && gains.iter().any(|gain| *gain > noise.max(gains[PARTS - 2] * ALIKE_FACTOR)) {
        return None;
    }
    // A spike early in the run, before a long rise, is warm-up. Any other fall shows how far this memory swings.
    let first_quarter = axis.partition_point(|x| *x <= axis[1] + (axis[axis.len() - 1] - axis[1]) / PARTS as f64);
    let swing = largest_drop(&sizes[if ys.len() > PARTS + 1 { from.min(first_quarter) } else { 1 }..]);
    // When many teeth of a saw all end higher, less growth is as sure.
    let many_teeth = ys.len() >= PARTS * PARTS
        && largest_drop(ys) >= swing / SWING_FACTOR
        && highs.is_sorted_by(|earlier, later| earlier < later);
    if climbed < if many_teeth { swing / SWING_FACTOR } else { swing * SWING_FACTOR } {
        return None;
    }
    let (floor, usual) = (floor(ys), climbed / (xs[xs.len() - 1] - xs[0]));
    let rises: Vec<_> =
        (1..ys.len()).filter(|&at| floor[at] - floor[at - 1] > usual * (xs[at] - xs[at - 1]) * PAUSE_SHARE).collect();
    let longest_pause = rises.windows(2).map(|pair| pair[1] - pair[0] - 1).max()?;
    if ys.len() - 1 - rises.last()? > 2 * longest_pause {
        return None;
    }
    let start = rises[0] - 1;
    let pattern = if 2 * rises.len() <= ys.len() - start { Pattern::Periodic } else { Pattern::Linear };
    let (current, rate) = if longest_pause == 0 {
        let middle = xs.partition_point(|x| *x < (xs[start] + xs[xs.len() - 1]) / 2.0);
        let current = middle.min(xs.len().saturating_sub(PARTS)).max(start);
        (current, median_slope(&xs[current..], &ys[current..]))
    } else if largest_drop(ys) < climbed * LEAST_PART_SHARE {
        let (at, corners): (Vec<_>, Vec<_>) = rises.iter().map(|&at| (xs[at], floor[at])).unzip();
        (start, slope(&at, &corners))
    } else {
        (start, slope(&xs[start..], &ys[start..]))
    };
    let added = climbed.max((ys[ys.len() - 1] - lows[0]).min(rate * (xs[xs.len() - 1] - xs[start])));
    (rate > 0.0).then_some(Growth {
        pattern,
        from: from + start,
        current: from + current,
        added,
        rate,
        is_bulky: false,
    })
}

/// The least and the greatest size in each equal part of the axis.
fn parts(xs: &[f64], ys: &[f64]) -> Option<([f64; PARTS], [f64; PARTS])> {
    let (mut lows, mut highs) = ([f64::INFINITY; PARTS], [f64::NEG_INFINITY; PARTS]);
    for (x, y) in xs.iter().zip(ys) {
        let part = (((x - xs[0]) / (xs[xs.len() - 1] - xs[0]) * PARTS as f64) as usize).min(PARTS - 1);
        (lows[part], highs[part]) = (lows[part].min(*y), highs[part].max(*y));
    }
    lows.iter().all(|low| low.is_finite()).then_some((lows, highs))
}

/// At each point, the memory that never came back.
fn floor(ys: &[f64]) -> Vec<f64> {
    let mut floor = ys.to_vec();
    for index in (1..floor.len()).rev() {
        floor[index - 1] = floor[index - 1].min(floor[index]);
    }
    floor
}

pub fn largest_drop(sizes: &[f64]) -> f64 {
    let fall = |(peak, drop): (f64, f64), size: &f64| (peak.max(*size), drop.max(peak - size));
    sizes.iter().fold((f64::NEG_INFINITY, 0.0), fall).1
}

/// By least squares, which is linear: the slopes of the parts add up to that of the whole.
pub fn slope(xs: &[f64], ys: &[f64]) -> f64 {
    let mean = xs.iter().sum::<f64>() / xs.len() as f64;
    let spread: f64 = xs.iter().map(|x| (x - mean).powi(2)).sum();
    if spread > 0.0 { xs.iter().zip(ys).map(|(x, y)| (x - mean) * (y - ys[0])).sum::<f64>() / spread } else { 0.0 }
}

/// By Theil and Sen's method, which one odd point does not move.
fn median_slope(xs: &[f64], ys: &[f64]) -> f64 {
    let pairs = (0..xs.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
    median(pairs.map(|(i, j)| (ys[j] - ys[i]) / (xs[j] - xs[i])).filter(|slope| slope.is_finite()).collect())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).map_or(0.0, |upper| (upper + values[(values.len() - 1) / 2]) / 2.0)
}

#[cfg(test)]
mod tests;
