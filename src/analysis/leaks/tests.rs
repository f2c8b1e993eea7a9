use memcreep_format::{Device, Holder, Kind, Root, Sample, Step};

use super::*;
use crate::analysis::causes::Cause;
use crate::analysis::evidence::{FILE, Sketch, census, list, looping, recording, site};
use crate::analysis::notes::Refutation;
use crate::store::stack::Tables;
use crate::units::MIB;

fn examined(recording: &Recording) -> Found {
    find(recording, &recording.timelines[0], Rule::default(), &Names::default())
}

/// The line and the MiB per iteration of each leak.
fn leaks(sketch: Sketch) -> Vec<(Option<u32>, f64)> {
    let found = examined(&recording([sketch]));
    found.leaks.iter().map(|leak| (leak.lines.allocated_at[0].line, leak.growth.rate / MIB)).collect()
}

#[test]
fn batches_of_varying_size_do_not_hide_a_leak() {
    let batches = site(30, (0..16).map(|step| step * 37 % 11 * 40));
    assert_eq!(leaks(looping(10, [0.0, 9.0], 0..16).with(batches)), [(Some(11), 1.0)]);
}

#[test]
fn memory_that_moves_from_one_line_to_another_is_no_leak() {
    assert_eq!(leaks(looping(10, [0.0, 9.0], 0..16).with(site(30, (0..16).rev()))), []);
}

#[test]
fn a_rise_in_the_last_two_iterations_is_a_doubt() {
    let found = examined(&recording([looping(10, [0.0, 9.0], [9, 9, 9, 9, 9, 9, 9, 29, 49])]));
    assert!(matches!((&found.leaks[..], &found.doubts[..]), ([], [Doubt::Late { .. }])), "{found:?}");
}

#[test]
fn a_batch_that_was_larger_at_an_early_search_does_not_hold_another_lines_leak() {
    let batches = [0, 8, 19, 18, 4, 12, 30, 20, 17, 25, 21, 3, 26, 2, 29, 28, 22, 19, 31, 24, 15, 27, 28, 33];
    let mut job = recording([looping(10, [0.0, 9.0], (0..24).map(|step| step / 3 * 2)).with(site(30, batches))]);
    let out = Holder { items: 0, ages: vec![32], is_carried_over: Some(false), ..list("out", 1, 30) };
    job.censuses = vec![census(10, 6, vec![out])];
    let leaks = examined(&job).leaks;
    assert!(matches!(&leaks[..], [leak] if leak.holder.is_none()), "{leaks:?}");
}

#[test]
fn rare_steps_that_come_again_after_a_long_pause_are_a_doubt() {
    let doubts = |last: u32| {
        let steps = [11, 18, 27, 40, 43, 44, 53, last];
        let sizes = (0..200).map(|at| 8 * steps.iter().filter(|step| **step < at).count() as u32);
        let found = examined(&recording([looping(10, [0.0, 9.0], sizes)]));
        assert!(found.leaks.is_empty(), "{found:?}");
        found.doubts
    };
    assert!(matches!((&doubts(188)[..], &doubts(60)[..]), ([Doubt::Resumed(_)], [])));
}

#[test]
fn each_holder_has_a_leak_of_its_own() {
    let mut job = recording([looping(10, [0.0, 9.0], 0..16).with(site(30, (0..16).map(|step| 3 * step)))]);
    job.censuses = [4, 8].map(|at| census(10, at, vec![list("losses", 0, at), list("images", 1, 3 * at)])).into();
    let leaks = examined(&job).leaks;
    let told =
        leaks.iter().map(|leak| (leak.holder.as_ref().unwrap().steps[0].name().unwrap(), leak.growth.rate / MIB));
    assert_eq!(Vec::from_iter(told), [("images", 3.0), ("losses", 1.0)]);
}

#[test]
fn two_members_of_one_cycle_are_one_leak() {
    let mut job = recording([looping(10, [0.0, 9.0], 0..16).with(site(30, 0..16))]);
    let cycle = Holder { root: Some(Root::Garbage), blocks: Vec::new(), ages: Vec::new(), ..list("Net", 0, 0) };
    let member = |name: &str, site, at| Holder {
        parent: Some(0),
        root: None,
        step: Step::Attribute(name.into()),
        ..list(name, site, at)
    };
    job.censuses = [4, 8].map(|at| census(10, at, vec![cycle.clone(), member("a", 0, at), member("b", 1, at)])).into();
    assert_eq!(Vec::from_iter(examined(&job).leaks.iter().map(|leak| leak.growth.rate / MIB)), [2.0]);
}

#[test]
fn blocks_that_came_after_the_search_go_to_the_pile_and_not_to_a_lone_block_of_their_line() {
    let (once, early) = ((0..16).map(|step| u32::from(step > 1)), (0..16).map(|step| step.min(4)));
    let later = site(11, (0..16).map(|step| step.max(4) - 4));
    let mut job = recording([looping(10, [0.0, 9.0], early).with(site(11, once)).with(later)]);
    let holders = vec![list("kept", 0, 4), Holder { items: 0, ..list("first", 1, 1) }];
    job.censuses = vec![census(10, 4, holders)];
    assert_eq!(Vec::from_iter(examined(&job).leaks.iter().map(|leak| leak.growth.rate)), [MIB]);
}

#[test]
fn free_space_is_a_leak_only_beside_an_unbounded_pile_of_small_blocks() {
    let leaks = |capacity, shift: u32, searches: [u64; 2]| {
        let mut sketch = looping(10, [0.0, 9.0], [1; 16]);
        for point in &mut sketch.timeline.points {
            (point.usage.resident, point.usage.heap_free) = (point.iteration << shift, Some(point.iteration << shift));
        }
        let sample = Some(Sample { device: "cpu".into(), ..Sample::default() });
        let mut job = recording([sketch]);
        job.censuses = searches
            .map(|at| census(10, at, vec![Holder { capacity, sample: sample.clone(), ..list("kept", 0, at) }]))
            .into();
        examined(&job).leaks.len()
    };
    assert_eq!([leaks(None, 24, [4, 9]), leaks(Some(100), 24, [4, 9]), leaks(None, 20, [4, 9])], [1, 0, 0]);
    assert_eq!([leaks(None, 22, [4, 9]), leaks(None, 22, [2, 3])], [1, 0], "nothing shows that it went on piling up");
}

#[test]
fn the_latest_result_of_a_call_does_not_hold_the_small_blocks_that_the_call_loses() {
    let lost = History { mean_block: 4000.0, ..site(11, 0..16) };
    let result = History {
        stack: Tables::of_frames(&[(FILE, "<module>", 11), ("/venv/lib/site-packages/codec/io.py", "read", 3)]),
        ..site(11, [0; 16])
    };
    let result = History { bytes: (0..16).map(|at| f64::from(at > 1) * MIB).collect(), ..result };
    let mut job = recording([looping(10, [0.0, 9.0], [0; 16]).with(lost).with(result)]);
    job.censuses = [4, 15].map(|at| census(10, at, vec![list("frame", 2, 1)])).into();
    let leaks = examined(&job).leaks;
    assert!(matches!(&leaks[..], [leak] if leak.holder.is_none()), "{leaks:?}");
}

#[test]
fn a_bounded_cache_is_not_given_a_share_of_its_librarys_leak() {
    let frames = [(FILE, "<module>", 30), ("/venv/lib/site-packages/codec/io.py", "read", 3)];
    let native = History { stack: Tables::of_frames(&frames), ..site(30, 0..16) };
    let mut job = recording([looping(10, [0.0, 9.0], [1; 16]).with(native)]);
    let of_codec = |name, capacity, items| Holder {
        package: Some("codec".into()),
        capacity,
        blocks: Vec::new(),
        ..list(name, 0, items)
    };
    job.censuses =
        [4, 8].map(|at| census(10, at, vec![of_codec("cache", Some(99), at), of_codec("all", None, at)])).into();
    assert_eq!(Vec::from_iter(examined(&job).leaks.iter().map(|leak| leak.growth.rate)), [MIB]);
}

#[test]
fn counting_the_same_growth_in_finer_steps_changes_nothing() {
    for (mib_per_dump, mean_block, is_leak) in [(40, 100.0, true), (2, MIB, true), (2, 32.0, false)] {
        let mut sketch = looping(10, [0.0, 9.0], (0..16).map(|dump| dump * mib_per_dump));
        sketch.timeline.points.iter_mut().for_each(|point| point.iteration *= 400_000);
        sketch.timeline.sites.values_mut().for_each(|site| site.mean_block = mean_block);
        assert_eq!(!leaks(sketch).is_empty(), is_leak, "{mib_per_dump} MiB in blocks of {mean_block}");
    }
}

#[test]
fn samples_are_a_leak_only_if_the_exact_count_rose_with_them() {
    let found = |counted: u64| {
        let mut sketch = looping(10, [0.0, 9.0], (0..10).map(|at| 4 * at));
        let cohorts = sketch.timeline.sites.values_mut().flat_map(|site| &mut site.cohorts);
        cohorts.for_each(|cohort| cohort.variance = cohort.bytes * MIB / 2.0);
        sketch.timeline.points.iter_mut().for_each(|it| it.usage.heap_used = Some((counted * it.iteration) << 20));
        examined(&recording([sketch]))
    };
    assert_eq!([4, 5].map(|counted| found(counted).leaks[0].growth.rate / MIB), [4.0, 5.0], "the count has the say");
    assert!(matches!(found(0).notes[..], [Note::NoLeak(_, Refutation::NotCounted)]));
}

#[test]
fn a_block_that_another_thread_is_taking_or_freeing_refutes_no_leak() {
    // Such a block is in glibc's count, and not yet or no longer in the dump.
    let rate = |dumps: u32, variance: f64, in_flight: &dyn Fn(u64) -> u64| {
        let mut sketch = looping(10, [0.0, 9.0], (0..dumps).map(|at| 4 * at));
        let cohorts = sketch.timeline.sites.values_mut().flat_map(|site| &mut site.cohorts);
        cohorts.for_each(|cohort| cohort.variance = cohort.bytes * variance);
        for point in &mut sketch.timeline.points {
            point.usage.heap_used = Some((4 * point.iteration + in_flight(point.iteration)) << 20);
        }
        examined(&recording([sketch])).leaks.first().map(|leak| leak.growth.rate / MIB)
    };
    for (dumps, variance) in [(6, 0.0), (10, 0.0), (10, MIB), (30, 0.0), (30, MIB)] {
        for (size, period) in [7, 15, 24, 30, 40, 90, 400].into_iter().flat_map(|it| [(it, 2), (it, 3), (it, 99)]) {
            let rate = rate(dumps, variance, &|at| if at % period == 1 { size } else { 0 });
            assert!(rate.is_some_and(|it| (it - 4.0).abs() <= 1.0), "{rate:?}: {dumps} {variance} {size} {period}");
        }
    }
    assert_eq!(rate(6, 0.0, &|at| 40 * (5 - at)), Some(4.0), "a pool of threads that runs out of work");
}

#[test]
fn a_pools_mappings_are_a_leak_only_if_its_own_count_keeps_rising() {
    let leaks = |in_use: fn(u64) -> u64| {
        let mut sketch = looping(10, [0.0, 9.0], (0..30).map(|at| 70 + at / 3));
        for site in sketch.timeline.sites.values_mut() {
            (site.kind, site.stack) = (Kind::Mapping, Tables::of_library("/lib/libarrow.so"));
        }
        sketch.timeline.points.iter_mut().for_each(|it| it.usage.pooled = Some(in_use(it.iteration) << 20));
        examined(&recording([sketch])).leaks.len()
    };
    let with_a_dip = |at| if at == 4 { 4 } else { 7 + at % 3 * 2 };
    assert_eq!([leaks(|_| 7), leaks(with_a_dip), leaks(|at| 7 + at / 3 + at % 2 * 2)], [0, 0, 1]);
}

#[test]
fn a_holder_with_next_to_none_of_the_blocks_is_not_named() {
    let mut job = recording([looping(10, [0.0, 9.0], (0..16).map(|step| 40 * step))]);
    job.process.python = Some(Default::default());
    job.censuses = vec![census(10, 8, vec![list("weights", 0, 8)])];
    let leaks = examined(&job).leaks;
    assert!(leaks[0].holder.is_none() && leaks[0].cause == Cause::Unknown { was_searched: true }, "{leaks:?}");
}

/// A level loop on a card, where we saw so many MiB reserved at each iteration and NVML so many in the middle of each.
fn on_a_card(seen: impl Fn(u64) -> u64, by_nvml: impl Fn(u64) -> u64) -> Vec<(Cause, f64)> {
    let mut job = recording([looping(10, [0.0, 20.0], [9; 20])]);
    for point in &mut job.timelines[0].points {
        point.devices.push(Device { reserved: seen(point.iteration) << 20, ..Device::empty(Memory::Cuda(0)) });
        job.on_cards.push((point.seconds + 0.5, by_nvml(point.iteration) << 20));
    }
    examined(&job).leaks.into_iter().map(|leak| (leak.cause, leak.growth.rate)).collect()
}

#[test]
fn only_steady_growth_that_no_allocation_explains_is_put_down_to_the_driver() {
    assert_eq!(on_a_card(|step| 4 * step, |step| 500 + 20 * step), [(Cause::DriverGrowth, 16.0 * MIB)]);
    assert_eq!(on_a_card(|step| 20 * step, |step| 510 + 20 * step), [], "the framework's cache");
    assert_eq!(on_a_card(|_| 100, |step| if step < 9 { 600 } else { 900 }), [], "a library that starts");
}
