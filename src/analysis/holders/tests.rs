use super::*;
use crate::analysis::evidence::{census, list, looping};

/// The name of each holder that grew, with the items that it gains in an iteration.
fn grown(censuses: &[Census]) -> Vec<(String, Option<f64>)> {
    let holders = compare(censuses, &looping(10, [0.0, 20.0], 0..20).timeline).unwrap().holders;
    holders.iter().map(|it| (it.last().step.name().unwrap().into(), it.items.map(|(_, gain)| gain))).collect()
}

#[test]
fn a_holder_is_one_that_grew_and_not_one_that_is_large_or_new() {
    let before = census(10, 3, vec![list("data", 1, 900), list("kept", 0, 3)]);
    let after = census(10, 5, vec![list("new", 2, 50), list("data", 1, 900), list("kept", 0, 9)]);
    assert_eq!(grown(&[before, after]), [("kept".into(), Some(3.0))]);
}

#[test]
fn what_is_added_now_and_then_shows_against_an_older_search() {
    let searches =
        [(3, 1), (11, 3), (12, 3)].map(|(iteration, items)| census(10, iteration, vec![list("kept", 0, items)]));
    assert_eq!(grown(&searches), [("kept".into(), Some(2.0 / 9.0))]);
}

#[test]
fn searches_of_a_loop_alongside_are_counted_in_this_loops_iterations() {
    let at = |seconds, items| Census { seconds: Some(seconds), ..census(99, items, vec![list("kept", 0, items)]) };
    assert_eq!(grown(&[at(4.0, 100), at(14.0, 200)]), [("kept".into(), Some(10.0))]);
    assert!(compare(&[at(40.0, 100), at(50.0, 200)], &looping(10, [0.0, 20.0], 0..20).timeline).is_none());
}

#[test]
fn a_part_of_a_graph_grows_only_if_its_bytes_do() {
    let names = |role, searches: [(u64, u64, u64); 2]| {
        let search = |(iteration, (items, objects, bytes))| {
            let graph = Holder { role, items, ..list("graph", 0, 0) };
            let (step, blocks) = (Step::Attribute("_part".into()), vec![(SiteId(0), bytes)]);
            census(10, iteration, vec![graph, Holder { parent: Some(0), step, objects, blocks, ..Holder::default() }])
        };
        Vec::from_iter(grown(&Vec::from_iter((3..).zip(searches).map(search))).into_iter().map(|(name, _)| name))
    };
    let graph = Some(Role::Operations);
    assert_eq!(names(graph, [(243, 134, 45_000), (243, 152, 56_000)]), [""; 0]);
    assert_eq!(names(graph, [(243, 134, 45_000), (243, 152, 956_000)]), ["_part"]);
    assert_eq!(names(graph, [(243, 134, 45_000), (250, 152, 56_000)]), ["graph"]);
    assert_eq!(names(None, [(243, 134, 45_000), (243, 152, 56_000)]), ["_part"]);
}
