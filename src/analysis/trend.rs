//! Decides whether a series of sizes is leaking. `docs/verdict.md` states the rule in words.

pub use memcreep_format::LEAST_MARKERS;

use crate::units::{Bytes, KIB, MIB};

const PARTS: usize = 4;
/// Growth this slow an iteration is a leak anyway once it has taken this share of the memory.
const LARGE_SHARE: f64 = 0.05;

/// How much growth is a leak.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    pub min_growth: Bytes,
    pub min_rate: Bytes,
}

impl Default for Rule {
    fn default() -> Self {
        Self { min_growth: Bytes(4.0 * MIB), min_rate: Bytes(KIB) }
    }
}

impl Rule {
    pub fn calls_leak(&self, growth: &Growth, limit: Option<f64>) -> bool {
        let large = limit.is_some_and(|limit| growth.added >= LARGE_SHARE * limit);
        growth.added >= self.min_growth.0 && (growth.rate >= self.min_rate.0 || large)
    }
}

/// Steady growth that is still going on at the last marker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    /// The index of the point that it starts from.
    pub from: usize,
    /// The index from which `rate` is measured.
    pub current: usize,
    pub added: f64,
    /// Bytes for each unit of the axis.
    pub rate: f64,
}

/// The longest steady growth that runs to the end. `error(i)` is the sampling error of the change since point `i`.
pub fn growth(axis: &[f64], sizes: &[f64], error: impl Fn(usize) -> f64) -> Option<Growth> {
    if sizes.len() < LEAST_MARKERS {
        return None;
    }
    let last = sizes.len() - 1;
    let length = axis[last] - axis[1];
    // A short rise at the end of a long run may be one tooth of a saw.
    let long_enough = |from: &usize| axis[last] - axis[*from] >= length / 10.0 || last - from >= 3 * PARTS;
    let found = (1..=last + 1 - PARTS).filter(long_enough).filter_map(|from| rise(axis, sizes, from));
    found.take(PARTS).find(|growth| growth.added >= 3.0 * error(growth.from))
}

/// How much the last two steps added, if they and no earlier ones rose: too little to tell a leak from a one-off.
pub fn late_rise(sizes: &[f64]) -> Option<f64> {
    let [_, earlier @ .., a, b, c] = sizes else { return None };
    let added = c - earlier.iter().fold(*a, |highest, size| highest.max(*size));
    ((b - a).min(c - b) >= added / 4.0 && added > 2.0 * largest_drop(&sizes[1..]) && !earlier.is_empty())
        .then_some(added)
}

/// How much was added after the warm-up, if it came in steps that each outgrew the last, as a capacity's do.
pub fn doubling(sizes: &[f64]) -> Option<f64> {
    const LEAST_FACTOR: f64 = 1.4;
    let changes = sizes.windows(2).skip(1).map(|pair| pair[1] - pair[0]);
    let steps: Vec<_> = changes.filter(|change| *change != 0.0).collect();
    let widens = steps.is_sorted_by(|earlier, later| *earlier > 0.0 && *later >= earlier * LEAST_FACTOR);
    (steps.len() >= 2 && widens).then(|| steps.iter().sum())
}

fn rise(axis: &[f64], sizes: &[f64], from: usize) -> Option<Growth> {
    let (xs, ys) = (&axis[from..], &sizes[from..]);
    let (lows, highs) = parts(xs, ys)?;
    let steps: [f64; PARTS - 1] = std::array::from_fn(|part| lows[part + 1] - lows[part]);
    let climbed = lows[PARTS - 1] - lows[0];
    let every_part_rises = climbed > 0.0 && steps.iter().all(|step| *step >= climbed / 20.0);
    let levels_off = steps.is_sorted_by(|earlier, later| earlier > later) && steps[PARTS - 2] < steps[0] / 2.0;
    if !every_part_rises || levels_off {
        return None;
    }
    // A spike early in the run, before a long rise, is warm-up. Any other fall shows how far this memory swings without leaking.
    let first_quarter = axis.partition_point(|x| *x <= axis[1] + (axis[axis.len() - 1] - axis[1]) / 4.0);
    let swing = largest_drop(&sizes[if ys.len() > PARTS + 1 { from.min(first_quarter) } else { 1 }..]);
    let many_teeth = ys.len() >= PARTS * PARTS
        && largest_drop(ys) >= swing / 2.0
        && highs.is_sorted_by(|earlier, later| earlier < later);
    if climbed < if many_teeth { swing / 2.0 } else { swing * 2.0 } {
        return None;
    }
    let rises = rises(xs, ys, climbed / (xs[xs.len() - 1] - xs[0]));
    let longest_pause = rises.windows(2).map(|pair| pair[1] - pair[0] - 1).max()?;
    if ys.len() - 1 - rises.last()? > 2 * longest_pause {
        return None;
    }
    let start = rises[0] - 1;
    let (current, rate) = if longest_pause == 0 {
        let middle = xs.partition_point(|x| *x < (xs[start] + xs[xs.len() - 1]) / 2.0);
        let current = middle.min(xs.len().saturating_sub(PARTS)).max(start);
        (current, median_slope(&xs[current..], &ys[current..]))
    } else {
        (start, slope(&xs[start..], &ys[start..]))
    };
    let added = climbed.max((ys[ys.len() - 1] - lows[0]).min(rate * (xs[xs.len() - 1] - xs[start])));
    (rate > 0.0).then_some(Growth { from: from + start, current: from + current, added, rate })
}

/// The least and the greatest size in each of four equal stretches of the axis.
fn parts(xs: &[f64], ys: &[f64]) -> Option<([f64; PARTS], [f64; PARTS])> {
    let (mut lows, mut highs) = ([f64::INFINITY; PARTS], [f64::NEG_INFINITY; PARTS]);
    for (x, y) in xs.iter().zip(ys) {
        let part = (((x - xs[0]) / (xs[xs.len() - 1] - xs[0]) * PARTS as f64) as usize).min(PARTS - 1);
        (lows[part], highs[part]) = (lows[part].min(*y), highs[part].max(*y));
    }
    lows.iter().all(|low| low.is_finite()).then_some((lows, highs))
}

/// The points at which memory that never came back was added, at no less than a tenth of the usual rate.
fn rises(xs: &[f64], ys: &[f64], usual: f64) -> Vec<usize> {
    let mut floor = ys.to_vec();
    for index in (1..floor.len()).rev() {
        floor[index - 1] = floor[index - 1].min(floor[index]);
    }
    (1..floor.len()).filter(|&at| floor[at] - floor[at - 1] > usual * (xs[at] - xs[at - 1]) / 10.0).collect()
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
    let mut slopes: Vec<_> =
        pairs.map(|(i, j)| (ys[j] - ys[i]) / (xs[j] - xs[i])).filter(|slope| slope.is_finite()).collect();
    slopes.sort_by(f64::total_cmp);
    slopes.get(slopes.len() / 2).map_or(0.0, |upper| (upper + slopes[(slopes.len() - 1) / 2]) / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The leak's rate in MiB, for sizes in MiB at successive iterations.
    fn leak(sizes: impl IntoIterator<Item = f64>) -> Option<f64> {
        let sizes: Vec<_> = sizes.into_iter().map(|size| size * MIB).collect();
        let axis: Vec<_> = (0..sizes.len()).map(|index| index as f64).collect();
        growth(&axis, &sizes, |_| 0.0)
            .filter(|growth| Rule::default().calls_leak(growth, None))
            .map(|growth| growth.rate / MIB)
    }

    fn series(length: u32, size: impl Fn(u32) -> u32) -> impl Iterator<Item = f64> {
        (0..length).map(move |index| size(index).into())
    }

    #[test]
    fn steady_growth_leaks_at_its_current_rate() {
        assert_eq!(leak(series(5, |i| 100 + 8 * i)), Some(8.0));
        assert_eq!(leak([0.0, 500.0, 560.0, 580.0, 582.0, 584.0, 586.0, 588.0]), Some(2.0), "after a long warm-up");
        assert_eq!(leak(series(10, |i| 6 * i.saturating_sub(5))), Some(6.0), "late onset");
        assert_eq!(leak(series(200, |i| 6 * i.saturating_sub(185))), Some(6.0), "very late onset");
        assert_eq!(leak([0.0, 900.0, 10.0, 13.0, 16.0, 19.0, 22.0, 25.0]), Some(3.0), "after a spike");
    }

    #[test]
    fn uneven_growth_leaks_at_its_average_rate() {
        for length in 21..40 {
            let stairs = leak(series(length, |i| 50 * (i / 5))).unwrap();
            assert!((8.0..12.0).contains(&stairs), "{stairs} over {length}");
        }
        let saw = leak(series(60, |i| i + 20 * (i % 4))).unwrap();
        assert!((0.8..1.2).contains(&saw), "{saw}");
    }

    #[test]
    fn warm_up_caches_steps_and_saws_are_clean() {
        for length in 8..70 {
            assert_eq!(leak(series(length, |i| 100 * i.min(1))), None, "warm-up");
            assert_eq!(leak(series(length, |i| 10 * i.min(length - 2))), None, "a cache that has just filled");
            assert_eq!(leak(series(length, |i| 100 * u32::from(i > 3) + 100 * u32::from(i > 5))), None, "two steps");
            assert_eq!(leak((0..length).map(|i| 500.0 * (1.0 - 0.6f64.powi(i as i32)))), None, "levelling off");
            for period in 2..=length / 2 {
                assert_eq!(leak(series(length, |i| 10 * (i % period))), None, "a saw of {period} in {length}");
            }
        }
    }

    #[test]
    fn small_or_slow_growth_is_no_leak() {
        assert_eq!(leak((0..8).map(|fold| f64::from(fold) * 0.226)), None);
        let axis: Vec<_> = (0..50).map(|index| f64::from(index) * 20_000.0).collect();
        let sizes: Vec<_> = axis.iter().map(|step| 32.0 * step).collect();
        let history = growth(&axis, &sizes, |_| 0.0).unwrap();
        assert!(!Rule::default().calls_leak(&history, Some(16_000.0 * MIB)));
        assert!(Rule::default().calls_leak(&history, Some(256.0 * MIB)), "it has taken a large share");
        assert_eq!(growth(&axis, &sizes, |_| 20.0 * MIB), None, "it is inside the sampling error");
    }

    #[test]
    fn random_sizes_are_seldom_called_a_leak() {
        let mut state = 1u64;
        let mut random = move || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 54) as f64
        };
        for length in [8, 12, 30] {
            let alarms =
                (0..2000).filter(|_| leak((0..length).map(|_| random()).collect::<Vec<_>>()).is_some()).count();
            assert!(alarms <= 20, "{alarms} of 2000 series of {length}");
        }
    }

    #[test]
    fn only_widening_steps_are_doubling() {
        assert_eq!(doubling(&[0.0, 4.0, 12.0, 12.0, 12.0, 28.0, 28.0]), Some(24.0));
        assert_eq!(doubling(&[0.0, 4.0, 4.0, 4.0, 28.0, 28.0]), None, "one step");
        assert_eq!(doubling(&[0.0, 4.0, 12.0, 12.0, 20.0, 20.0]), None, "equal steps");
        assert_eq!(doubling(&[0.0, 4.0, 2.0, 2.0, 28.0, 28.0]), None, "a fall");
    }

    #[test]
    fn two_late_steps_are_noticed() {
        assert_eq!(late_rise(&[0.0, 5.0, 5.0, 5.0, 15.0, 25.0]), Some(20.0));
        assert_eq!(late_rise(&[0.0, 5.0, 5.0, 5.0, 5.0, 25.0]), None);
        assert_eq!(late_rise(&[0.0, 25.0, 5.0, 5.0, 15.0, 25.0]), None);
    }
}
