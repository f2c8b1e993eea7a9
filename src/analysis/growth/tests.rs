use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::units::MIB;

/// The leak's rate in MiB, for sizes in MiB at successive iterations.
fn leak(sizes: impl IntoIterator<Item = f64>) -> Option<f64> {
    let sizes: Vec<_> = sizes.into_iter().map(|size| size * MIB).collect();
    let axis: Vec<_> = (0..sizes.len()).map(|index| index as f64).collect();
    fit(&axis, &sizes).filter(|growth| Rule::default().calls_leak(growth, None)).map(|growth| growth.rate / MIB)
}

fn series(length: u32, size: impl Fn(u32) -> u32) -> impl Iterator<Item = f64> {
    (0..length).map(move |index| size(index).into())
}

/// Numbers from 0 up to 1, the same in every run.
fn uniform() -> impl FnMut() -> f64 {
    let mut state = 1u64;
    move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 32) as f64 / 2f64.powi(32)
    }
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
fn a_gap_between_dumps_is_no_one_off() {
    let axis = Vec::from_iter((0..30).chain(60..70).map(f64::from));
    assert_eq!(fit(&axis, &axis).map(|growth| (growth.added, growth.rate)), Some((68.0, 1.0)));
}

#[test]
fn uneven_growth_leaks_at_its_average_rate() {
    for length in 21..40 {
        let stairs = leak(series(length, |i| 50 * (i / 5))).unwrap();
        assert!((8.0..12.0).contains(&stairs), "{stairs} over {length}");
    }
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
    let history = fit(&axis, &sizes).unwrap();
    assert!(!Rule::default().calls_leak(&history, Some(16_000.0 * MIB)));
    assert!(Rule::default().calls_leak(&history, Some(256.0 * MIB)), "it has taken a large share");
    assert_eq!(fit_sampled(&axis, &sizes, &[(20.0 * MIB).powi(2); 50]), None, "it is inside the sampling error");
}

#[test]
fn random_sizes_are_seldom_called_a_leak() {
    let mut random = uniform();
    for length in [8, 12, 30] {
        let alarms = (0..2000)
            .filter(|_| leak((0..length).map(|_| (random() * 1024.0).floor()).collect::<Vec<_>>()).is_some())
            .count();
        assert!(alarms <= 20, "{alarms} of 2000 series of {length}");
    }
}

#[test]
fn counting_the_same_work_in_finer_steps_changes_nothing() {
    let growth = |added: f64, steps: f64, is_bulky| Growth {
        added: added * MIB,
        rate: added * MIB / steps,
        is_bulky,
        ..Growth::default()
    };
    for steps in [60.0, 6e6] {
        assert!(Rule::default().calls_leak(&growth(600.0, steps, false), None));
        assert!(Rule::default().calls_leak(&growth(30.0, steps, true), None));
    }
    let chosen = Rule { rate_is_chosen: true, ..Rule::default() };
    assert!(!chosen.calls_leak(&growth(600.0, 6e6, true), None), "--min-rate accepts any slower growth");
}

#[test]
fn each_pattern_has_its_name() {
    let named = [
        ([0, 5, 5, 6, 5, 5, 6, 5, 5], Pattern::Level),
        ([0, 1, 4, 6, 7, 7, 7, 7, 7], Pattern::Bounded),
        ([0, 1, 2, 3, 4, 5, 6, 7, 8], Pattern::Linear),
        ([0, 1, 4, 4, 4, 7, 7, 7, 10], Pattern::Periodic),
        ([0, 1, 2, 4, 4, 8, 8, 8, 8], Pattern::Doubling),
        ([0, 5, 5, 5, 5, 5, 5, 7, 9], Pattern::Unclear),
    ];
    let axis: Vec<_> = (0..9).map(f64::from).collect();
    for (sizes, expected) in named {
        assert_eq!(pattern(&axis, &sizes.map(|size| f64::from(size) * MIB)), expected, "{sizes:?}");
    }
}

/// The iterations at which the shim dumps a fast loop: ever more seldom.
fn dumped(length: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(0), move |at| Some(at + (at / 8).max(1)).filter(|at| *at < length))
}

/// The rate in MiB of a leak that is seen only at those iterations.
fn thinned(length: u32, size: impl Fn(u32) -> f64) -> Option<f64> {
    let (axis, sizes): (Vec<_>, Vec<_>) = dumped(length).map(|at| (f64::from(at), size(at) * MIB)).unzip();
    fit(&axis, &sizes).map(|growth| growth.rate / MIB)
}

fn capacity(used: u32, factor: f64) -> f64 {
    factor.powf((f64::from(used.max(1)).ln() / factor.ln() - 1e-9).ceil())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_nth_step_gets_its_true_rate(period in 2..60u32, steps in 3..20u32, beyond in 1..60u32) {
        let length = period * steps + 1 + beyond % period;
        let rate = leak(series(length, |i| 50 * (i / period))).unwrap_or(0.0) * f64::from(period) / 50.0;
        prop_assert!((0.99..1.01).contains(&rate), "{rate}");
        let rate = thinned(length.max(5 * period), |i| f64::from(i / period)).unwrap_or(0.0) * f64::from(period);
        prop_assert!((0.8..1.2).contains(&rate), "{rate} when thinned");
    }

    #[test]
    fn doubling_gets_the_rate_at_which_it_fills(length in 20..3000u32, factor in prop_oneof![Just(1.5), Just(2.0)]) {
        let rate = thinned(length, |i| capacity(4 * i, factor)).unwrap_or(0.0);
        prop_assert!((3.2..4.8).contains(&rate), "{rate}");
    }

    #[test]
    fn an_array_that_has_stopped_doubling_is_no_leak(full in 4..200u32) {
        prop_assert_eq!(thinned(full * 8, |i| capacity(i.min(full), 2.0)), None);
    }
}

#[test]
fn two_late_steps_are_noticed() {
    assert_eq!(late_rise(&[0.0, 5.0, 5.0, 5.0, 15.0, 25.0]), Some(20.0));
    assert_eq!(late_rise(&[0.0, 5.0, 5.0, 5.0, 5.0, 25.0]), None);
    assert_eq!(late_rise(&[0.0, 25.0, 5.0, 5.0, 15.0, 25.0]), None);
}

#[test]
fn samples_that_come_and_go_on_a_plateau_do_not_continue_the_steps_that_led_there() {
    let alike = [(4, 2.7), (8, 2.7), (12, 2.7), (20, 0.3), (30, 0.3), (35, -0.6), (42, 0.3)];
    let doubling = [(4, 2.7), (8, 2.7), (12, 2.7), (16, 0.25), (26, 0.45), (35, -0.5), (44, 0.75)];
    for changes in [alike, doubling] {
        let size = |index| changes.iter().filter(|(at, _)| *at <= index).map(|(_, change)| change).sum();
        assert_eq!(leak((0..48).map(size)), None, "{changes:?}");
    }
}

#[test]
fn a_leak_of_forty_samples_is_nearly_always_found() {
    let mut random = uniform();
    for length in [8, 30] {
        let axis = Vec::from_iter((0..length).map(|at| at as f64));
        let is_missed = |_: &usize| {
            let mut add = |total: f64| total + (0..200).filter(|_| random() < 0.2 / (length - 2) as f64).count() as f64;
            let samples = Vec::from_iter(std::iter::successors(Some(0.0), |total| Some(add(*total))).take(length));
            fit_sampled(&axis, &samples, &Vec::from_iter(samples.iter().map(|it| samples[length - 1] - it))).is_none()
        };
        let misses = (0..2000).filter(is_missed).count();
        assert!(misses <= 20, "{misses} of 2000 series of {length}");
    }
}
