use super::Role::{Brief, Main, Other, SetUp};
use super::*;
use crate::analysis::evidence::{Sketch, looping, recording};

fn level(line: u32, times: [f64; 2]) -> Sketch {
    looping(line, times, [9; 8])
}

/// The line and the role of each phase.
fn roles<const N: usize>(loops: [Sketch; N]) -> Vec<(u32, Role)> {
    cut(&recording(loops)).iter().map(|phase| (phase.watched().unwrap().line, phase.role)).collect()
}

#[test]
fn loading_comes_before_training_and_evaluation_after_it() {
    let job = [level(10, [0.0, 50.0]), level(20, [50.0, 60.0]).training(), level(30, [60.0, 65.0])];
    assert_eq!(roles(job), [(10, SetUp), (20, Main), (30, Other)]);
}

#[test]
fn a_name_does_not_make_a_loading_loop_count() {
    for (unit, trains) in [("iteration", false), ("batch", true), ("epoch", true)] {
        let loading = level(10, [0.0, 5.0]).described(|it| (it.unit, it.trains) = (unit.into(), trains));
        assert_eq!(roles([loading, level(20, [5.0, 15.0])]), [(10, SetUp), (20, Main)], "{unit}");
    }
}

#[test]
fn without_training_a_loop_counts_unless_more_work_follows_it() {
    assert_eq!(roles([level(10, [0.0, 50.0]), level(20, [50.0, 55.0])]), [(10, Main), (20, Other)]);
}

#[test]
fn a_short_time_in_which_nothing_is_computed_or_taken_is_no_work() {
    let first_role = |seconds: f64, computed: Option<f64>, mib_a_marker: u32| {
        let mut after = looping(20, [0.01, seconds], (0..8).map(|at| 9 + at * mib_a_marker));
        (after.tally.source, after.tally.computed) = (Source::Timer, computed);
        cut(&recording([level(10, [0.0, 0.01]), after]))[0].role
    };
    assert_eq!(first_role(3.0, Some(0.1), 0), Main);
    for (seconds, computed, mib) in [(3.0, Some(2.0), 0), (3.0, Some(0.1), 1), (30.0, Some(0.1), 0), (3.0, None, 0)] {
        assert_eq!(first_role(seconds, computed, mib), SetUp, "{seconds} {computed:?} {mib}");
    }
}

#[test]
fn a_loop_that_keeps_watch_gives_way_to_one_beside_it() {
    let monitor = level(10, [0.0, 12.0]).described(|it| it.may_poll = true);
    assert_eq!(roles([monitor, level(20, [0.5, 12.0])]), [(20, Main)]);
}

#[test]
fn training_is_a_warm_up_only_before_far_more_of_it() {
    let twice = |end| roles([level(10, [0.0, 2.0]).training(), level(20, [2.0, end]).training()]);
    assert_eq!((twice(10.0), twice(100.0)), (vec![(10, Other), (20, Main)], vec![(10, SetUp), (20, Main)]));
}

#[test]
fn one_short_action_after_training_is_brief() {
    assert_eq!(roles([level(10, [0.0, 100.0]).training(), level(20, [100.0, 100.1])]), [(10, Main), (20, Brief)]);
}

#[test]
fn an_inner_loop_is_a_phase_only_if_the_outer_one_is_too_short_to_judge() {
    let steps = || looping(11, [0.0, 10.0], [9; 40]).inside(10);
    assert_eq!(roles([level(10, [0.0, 10.0]), steps()]), [(10, Main)]);
    for epochs in 1..LEAST_MARKERS {
        assert_eq!(roles([looping(10, [0.0, 10.0], vec![9; epochs]), steps()]), [(11, Main)]);
    }
}

#[test]
fn steps_that_were_seen_in_the_first_epoch_alone_do_not_stand_in_for_three() {
    assert_eq!(roles([looping(10, [0.0, 30.0], [9; 3]), level(11, [0.0, 5.0]).inside(10)]), [(10, Main)]);
}

#[test]
fn of_loops_side_by_side_the_one_that_trains_or_allocates_is_kept() {
    assert_eq!(roles([level(10, [0.0, 20.0]), level(20, [1.0, 19.0]).training()]), [(20, Main)]);
    assert_eq!(roles([level(10, [0.0, 20.0]), looping(20, [1.0, 19.0], 0..8)]), [(20, Main)]);
}

#[test]
fn the_loop_that_was_asked_for_is_the_only_phase() {
    let asked = level(11, [0.0, 9.0]).inside(10).described(|it| it.requested = true);
    assert_eq!(roles([level(10, [0.0, 9.0]).training(), asked, level(20, [9.0, 19.0])]), [(11, Main)]);
}

#[test]
fn a_function_is_counted_in_calls() {
    let step = level(10, [0.0, 9.0]).described(|it| (it.repeats, it.function) = (Repeats::Calls, "predict".into()));
    assert_eq!(Unit::of(&step.tally.source, Some(&step.timeline)), Unit::CallOf("predict".into()));
}

#[test]
fn one_more_pass_over_the_layers_is_one_action() {
    let after = |routine: u32| {
        let layers = looping(routine, [0.0, 3.0], [9; 200]).inside(10);
        let again = looping(50, [3.0, 3.1], 0..12).described(|it| (it.line, it.last_line) = (30, 35));
        roles([level(10, [0.0, 3.0]).training(), layers, again]).pop().map(|(_, role)| role)
    };
    assert_eq!([after(30), after(20)], [Some(Role::Brief), Some(Role::Other)]);
}
