use memcreep_format::{Holder, Place, Source, Step};

use super::*;
use crate::analysis::evidence::{FILE, Sketch, census, judged, list, looping, recording};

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
    assert!(matches!(doubt(judged(&[few])), Some(Doubt::EachOfFew(_, 4))));
    let mut undumped = recording([training([0.0, 9.0]), looping(30, [9.0, 12.0], 0..16)]);
    undumped.timelines.pop();
    assert!(matches!(doubt(judged(&[undumped])), Some(Doubt::Undumped { .. })));
    assert!(matches!(doubt(judged(&[recording([looping(10, [0.0, 9.0], [9; 3])])])), Some(Doubt::TooFew { .. })));
    assert_eq!(doubt(judged(&[])), Some(Doubt::NoDump));
}

#[test]
fn a_worker_that_grows_between_the_few_markers_of_a_phase_is_not_clean() {
    let doubt = |step: u32| {
        let mut leader = recording([looping(10, [0.0, 9.0], [9; 7])]);
        let follow = |mut sketch: Sketch| {
            sketch.tally.source = Source::Leader { pid: 100, series: sketch.tally.id };
            sketch.timeline.source = sketch.tally.source.clone();
            sketch
        };
        let sizes = (0..16).map(|at| at * step);
        let mut worker = recording([looping(10, [0.0, 9.0], [9; 3]), looping(20, [0.0, 9.0], sizes)].map(follow));
        (leader.process.pid, worker.process.pid) = (100, 101);
        judged(&[leader, worker]).doubt
    };
    assert!(matches!([doubt(1), doubt(0)], [Some(Doubt::InWorker(_)), None]));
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

#[test]
fn a_longer_loop_before_them_does_not_vouch_for_two_epochs() {
    let verdict = |epochs: usize| {
        let epochs = looping(20, [9.0, 12.0], vec![9; epochs]).described(|it| it.trains = true);
        judged(&[recording([looping(10, [0.0, 9.0], [9; 30]), epochs])]).verdict()
    };
    assert_eq!([verdict(2), verdict(8)], [Verdict::Inconclusive, Verdict::Clean]);
}

#[test]
fn one_holder_is_one_leak_whichever_function_was_running_at_the_search() {
    let local = |name: &str| Step::Local { class: None, function: "work".into(), name: name.into() };
    let leaks = |starts: [Step; 2]| {
        let ranks = (0..).zip(starts).map(|(rank, step)| {
            let mut job = recording([looping(10, [0.0, 9.0], 0..16).training()]);
            (job.process.pid, job.process.rank) = (100 + rank, Some(rank));
            let holders = |items| {
                let (step, seen_at) = (step.clone(), vec![Place { file: FILE.into(), line: 12 }]);
                let owner = Holder { step, items: 0, blocks: Vec::new(), ..list("", 0, 0) };
                let step = Step::Attribute("rollouts".into());
                vec![owner, Holder { step, parent: Some(0), root: None, seen_at, ..list("", 0, items) }]
            };
            job.censuses = [4, 8].map(|at| census(10, at, holders(at))).into();
            job
        });
        judged(&Vec::from_iter(ranks)).leaks.len()
    };
    let global = Step::Global { module: None, name: "actor".into() };
    assert_eq!([leaks([global, local("self")]), leaks([local("actor"), local("critic")])], [1, 2]);
}
