use super::*;
use crate::analysis::evidence::{Sketch, judged, looping, recording};

fn training(times: [f64; 2]) -> Sketch {
    looping(20, times, [9; 8]).training()
}

#[test]
fn growth_after_training_is_a_leak_and_before_it_gets_a_note() {
    let after = judged(&[recording([training([0.0, 9.0]), looping(30, [9.0, 12.0], 0..16)])]);
    assert_eq!((after.verdict(), after.lead().unwrap().1.series.0), (Verdict::Leak, 30));
    let before = judged(&[recording([looping(10, [0.0, 3.0], 0..16), training([3.0, 12.0])])]);
    assert!(matches!((before.verdict(), &before.notes[..]), (Verdict::Clean, [Note::Excused { .. }])));
}

#[test]
fn growth_that_cannot_be_judged_is_never_clean() {
    let doubt = |job: JudgedJob| job.doubt.clone().filter(|_| job.verdict() == Verdict::Inconclusive);
    let few = recording([training([0.0, 9.0]), looping(30, [9.0, 12.0], [0, 100, 200, 300])]);
    assert!(matches!(doubt(judged(&[few])), Some(Doubt::EachOfFew { iterations: 4, .. })));
    let mut undumped = recording([training([0.0, 9.0]), looping(30, [9.0, 12.0], 0..16)]);
    undumped.timelines.pop();
    assert!(matches!(doubt(judged(&[undumped])), Some(Doubt::Undumped { .. })));
    assert!(matches!(doubt(judged(&[recording([looping(10, [0.0, 9.0], [9; 3])])])), Some(Doubt::TooFew { .. })));
    assert_eq!(doubt(judged(&[])), Some(Doubt::NoDump));
}

#[test]
fn the_same_leak_in_several_ranks_is_told_once() {
    let ranks = [0, 1, 2].map(|rank| {
        let mut job = recording([looping(10, [0.0, 9.0], (0..16).map(|step| step * rank)).training()]);
        (job.process.pid, job.process.rank) = (100 + rank, Some(rank));
        job
    });
    let job = judged(&ranks);
    assert_eq!((job.ranks.len(), job.leaks.len()), (3, 1));
}
