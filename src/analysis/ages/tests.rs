use super::*;

/// Blocks of so many MiB, each first seen at one dump and gone after so many more, in a run of `dumps`.
fn judge(dumps: usize, blocks: impl IntoIterator<Item = (usize, usize, usize)>) -> Option<(Fate, f64)> {
    let axis = Vec::from_iter((0..dumps).map(|at| at as f64));
    let cohort = |(born, life, mib): (usize, usize, usize)| Cohort {
        born,
        died: Some(born + life).filter(|died| *died < dumps),
        bytes: (mib << 20) as f64,
        variance: 0.0,
    };
    let growth = Population { axis: &axis, cohorts: blocks.into_iter().map(cohort).collect() }.growth()?;
    Some((growth.fate, (growth.rate / f64::from(1 << 20)).round()))
}

const FOR_EVER: usize = 1000;

#[test]
fn what_dies_young_does_not_hide_what_stays() {
    let kept = || (1..40).map(|at| (at, FOR_EVER, 1));
    let batches = (1..40).map(|at| (at, 1, at * 37 % 11 * 40));
    assert_eq!(judge(40, kept().chain(batches)), Some((Fate::Kept { lifespan: Some(0.0) }, 1.0)));
    let saw = (1..40).map(|at| (at, 8 - at % 8, 20));
    assert_eq!(judge(40, kept().chain(saw)), Some((Fate::Kept { lifespan: Some(7.0) }, 1.0)));
}

#[test]
fn a_window_is_level_however_long_its_items_live() {
    for life in 1..30 {
        let first = (0..life).map(|at| (0, at + 1, 3));
        assert_eq!(judge(20, first.chain((1..20).map(|at| (at, life, 3)))), None, "{life}");
    }
}

#[test]
fn one_collection_of_older_garbage_neither_hides_a_leak_nor_slows_it() {
    for at in 2..8 {
        assert_eq!(judge(8, (1..8).map(|at| (at, FOR_EVER, 7)).chain([(0, at, 90)])).unwrap().1, 7.0, "at {at}");
    }
}

#[test]
fn ages_tell_a_backlog_from_a_block_that_is_replaced() {
    assert_eq!(judge(30, (1..30).map(|at| (at, at, 2))), Some((Fate::Backlog, 1.0)));
    assert_eq!(judge(30, (1..30).map(|at| (at, 1, 2 * at))), Some((Fate::Replaced, 2.0)));
}

#[test]
fn the_rate_is_no_more_than_the_youngest_blocks_leave_room_for() {
    let steady = (1..10).map(|at| (at, FOR_EVER, 3));
    let tables = [(2, 3, 6), (3, 3, 6), (5, FOR_EVER, 6), (6, FOR_EVER, 6)];
    assert_eq!(judge(10, steady.chain(tables)), Some((Fate::Kept { lifespan: Some(2.0) }, 5.0)));
}
