use memcreep_format::{Holder, Link, Place, Root, Sample};

use super::*;
use crate::analysis::evidence::{FILE, census, list, looping, site};
use crate::analysis::growth::Pattern;
use crate::analysis::holders;
use crate::knowledge::pytorch;
use crate::store::stack::Tables;
use crate::units::MIB;

/// The diagnosis of a site that gains one MiB in an iteration, given what a search finds at an iteration.
fn diagnosis(history: &History, found: Option<&dyn Fn(u64) -> Vec<Holder>>) -> Diagnosis {
    let censuses: Vec<_> = found.iter().flat_map(|found| [4, 8].map(|at| census(10, at, found(at)))).collect();
    let search = holders::find(&censuses, &looping(10, [0.0, 9.0], 0..9).timeline);
    let growth =
        Growth { pattern: Pattern::Linear, from: 1, current: 1, added: 8.0 * MIB, rate: MIB, ..Growth::default() };
    diagnose(&Evidence {
        memory: history.memory,
        shape: Shape::Live,
        growth,
        sites: vec![(history, MIB)],
        holder: search.as_ref().and_then(|search| search.holders.first()),
        anchor: None,
        is_scattered: false,
        threads: None,
        is_users_loop: true,
        bound: None,
        search: search.as_ref(),
        process: &Process { python: Some(Default::default()), ..Process::default() },
    })
}

fn held_by(found: impl Fn(u64) -> Vec<Holder>) -> Diagnosis {
    diagnosis(&site(11, 0..9), Some(&found))
}

fn users(name: &str, role: Option<Role>, items: u64) -> Holder {
    Holder { role, stored_at: vec![Place { file: FILE.into(), line: 12 }], ..list(name, 0, items) }
}

#[test]
fn the_role_of_a_holder_names_the_cause_and_its_name_does_not() {
    for name in ["cache", "hooks", "x"] {
        let cause = |role| held_by(|at| vec![users(name, role, at)]).cause.name().unwrap();
        let causes = [None, Some(Role::Cache), Some(Role::Hooks), Some(Role::Exception)].map(cause);
        assert_eq!(causes, ["growing-container", "unbounded-cache", "hook-not-removed", "exception-traceback"]);
    }
}

#[test]
fn a_growing_graph_is_cut_by_the_shape_of_its_tensor() {
    let fix = |shape: &[u64]| {
        let sample = Some(Sample { shape: shape.into(), ..Sample::default() });
        let graph = |at| Holder { parent: Some(0), step: Step::Link(Link::Graph), ..users("", Some(Role::Graph), at) };
        held_by(|at| vec![Holder { sample: sample.clone(), ..users("total", Some(Role::Tensor), 0) }, graph(at)]).fix
    };
    assert_eq!([fix(&[]), fix(&[32, 64])], [pytorch::KEEP_THE_NUMBER, pytorch::DETACH_THE_STATE].map(Fix::Cure));
}

#[test]
fn garbage_is_a_cycle() {
    let found = held_by(|at| vec![Holder { root: Some(Root::Garbage), ..list("Node", 0, at) }]);
    assert_eq!(found.cause, Cause::ReferenceCycle(Cycle::CollectedTooSeldom));
}

#[test]
fn only_an_attribute_of_a_context_is_told_to_use_save_for_backward() {
    let fix = |step: Step| {
        let context = |at| Holder { root: Some(Root::Native), role: Some(Role::Context), ..list("Backward", 0, at) };
        let member = |at| Holder { parent: Some(0), step: step.clone(), ..list("", 0, at) };
        held_by(|at| vec![Holder { blocks: Vec::new(), ages: Vec::new(), ..context(at) }, member(at)]).fix
    };
    assert_eq!(fix(Step::Attribute("results".into())), Fix::Cure(pytorch::SAVE_FOR_BACKWARD));
    assert_ne!(fix(Step::Hidden), Fix::Cure(pytorch::SAVE_FOR_BACKWARD));
}

#[test]
fn blocks_are_native_or_a_librarys_only_after_a_search_found_no_holder() {
    let own = site(11, 0..9);
    let frames = [(FILE, "<module>", 11), ("/venv/lib/site-packages/codec/io.py", "read", 3)];
    let of_library = History { stack: Tables::of_frames(&frames), ..own.clone() };
    assert_eq!(
        diagnosis(&own, Some(&|_| Vec::new())).cause,
        Cause::NativeLeak { in_python: true, keeper: Keeper::Unknown }
    );
    assert_eq!(diagnosis(&of_library, Some(&|_| Vec::new())).cause.library().unwrap().package, "codec");
    for unsearched in [own, of_library] {
        assert_eq!(diagnosis(&unsearched, None).cause, Cause::Unknown { was_searched: false });
    }
}
