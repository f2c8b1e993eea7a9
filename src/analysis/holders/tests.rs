use memcreep_format::Census;

use super::*;
use crate::analysis::evidence::{census, list, looping};

/// The name of each holder that grew, with the items that it gains in an iteration.
fn grown(censuses: &[Census]) -> Vec<(String, Option<f64>)> {
    let holders = find(censuses, &looping(10, [0.0, 20.0], 0..20).timeline).unwrap().holders;
    holders.iter().map(|it| (it.last().step.name().unwrap().into(), it.items.and_then(|(_, gain)| gain))).collect()
}

#[test]
fn a_holder_is_one_that_grew_and_not_one_that_is_large_or_new() {
    let before = census(10, 3, vec![list("data", 1, 900), list("kept", 0, 3)]);
    let after = census(
        10,
        5,
        vec![Holder { ages: vec![0b100], ..list("new", 2, 50) }, list("data", 1, 900), list("kept", 0, 9)],
    );
    assert_eq!(grown(&[before, after]), [("kept".into(), Some(3.0))]);
}

#[test]
fn what_is_added_now_and_then_shows_against_an_older_search() {
    let searches =
        [(3, 1), (11, 3), (12, 3)].map(|(iteration, items)| census(10, iteration, vec![list("kept", 0, items)]));
    assert_eq!(grown(&searches), [("kept".into(), Some(2.0 / 9.0))]);
}

#[test]
fn garbage_that_piled_up_is_a_holder_though_the_collector_ran_before_the_last_search() {
    let searches = |root| {
        [(4, 4), (12, 12), (19, 1)].map(|(at, items)| census(10, at, vec![Holder { root, ..list("Net", 0, items) }]))
    };
    assert_eq!([Root::Garbage, Root::User].map(|root| grown(&searches(Some(root))).len()), [1, 0]);
}

#[test]
fn searches_of_a_loop_alongside_are_counted_in_this_loops_iterations() {
    let at =
        |seconds, items| Census { seconds, since: seconds - 9.0, ..census(99, items, vec![list("kept", 0, items)]) };
    assert_eq!(grown(&[at(4.0, 100), at(14.0, 200)]), [("kept".into(), Some(10.0))]);
    assert!(find(&[at(40.0, 100), at(50.0, 200)], &looping(10, [0.0, 20.0], 0..20).timeline).is_none());
}

#[test]
fn one_late_search_of_a_loop_alongside_is_better_than_two_early_ones_of_another() {
    let at = |line, seconds, holders| Census { seconds, ..census(line, seconds as u64, holders) };
    let searches = [at(98, 15.0, vec![list("kept", 0, 15)]), at(99, 1.0, Vec::new()), at(99, 2.0, Vec::new())];
    assert_eq!(grown(&searches), [("kept".into(), None)]);
}

#[test]
fn a_higher_count_in_a_part_of_a_graph_is_no_growth() {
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
    assert_eq!(names(graph, [(243, 134, 45_000), (250, 152, 56_000)]), ["graph"]);
    assert_eq!(names(None, [(243, 134, 45_000), (243, 152, 56_000)]), ["_part"]);
}

/// A search with ages, at the end of twenty iterations.
fn aged(holders: Vec<Holder>) -> Census {
    census(10, 20, holders)
}

/// Objects under another holder, which own one MiB for each of their ages.
fn under(parent: u32, step: Step, objects: u64, ages: u32, spread: f32) -> Holder {
    let blocks = Vec::from_iter((ages != 0).then_some((SiteId(7), u64::from(ages.count_ones()) << 20)));
    Holder { parent: Some(parent), step, objects, ages: vec![ages; blocks.len()], blocks, spread, ..Holder::default() }
}

fn variable(name: &str, items: u64) -> Holder {
    Holder { blocks: Vec::new(), ages: Vec::new(), ..list(name, 0, items) }
}

#[test]
fn a_graph_that_only_leads_to_generators_is_not_the_pile() {
    let batch = Step::Local { class: None, function: "get".into(), name: "batch".into() };
    let holders = vec![
        Holder { role: Some(Role::Operations), ..variable("graph", 42) },
        Holder { items: 8, ..under(0, Step::Attribute("iterators".into()), 1, 0, 8.0) },
        under(1, Step::Item, 8, 0, 1.0),
        under(2, batch, 8, 0xff, 1.0),
    ];
    assert_eq!(grown(&[aged(holders)]), [("iterators".into(), None)]);
}

#[test]
fn one_search_finds_the_deepest_container_whose_items_have_many_ages() {
    let layers = vec![
        variable("layers", 2),
        under(0, Step::Item, 2, 0, 8.0),
        Holder { items: 16, ..under(1, Step::Attribute("seen".into()), 2, 0, 8.0) },
        under(2, Step::Item, 16, 0xff, 1.0),
        variable("this_epoch", 50),
        under(4, Step::Item, 50, 0x80, 1.0),
    ];
    assert_eq!(grown(&[aged(layers)]), [("seen".into(), None)]);
}

#[test]
fn a_window_that_turns_its_items_over_is_no_holder() {
    let window = |capacity| vec![Holder { capacity, ..variable("recent", 4) }, under(0, Step::Item, 4, 0xf0, 1.0)];
    assert_eq!(grown(&[aged(window(Some(4)))]), []);
    assert_eq!(grown(&[Census { iteration: 9, ..aged(window(None)) }, aged(window(None))]), []);
    assert_eq!(grown(&[aged(window(Some(5)))]).len(), 1);
}

#[test]
fn a_holder_that_ends_with_its_loop_is_taken_from_the_search_before() {
    let early = Census { iteration: 4, ..aged(vec![variable("seen", 4), under(0, Step::Item, 4, 0xf, 1.0)]) };
    assert_eq!(grown(&[early, Census { is_after_loop: true, ..aged(Vec::new()) }]), [("seen".into(), None)]);
}

#[test]
fn of_two_holders_of_the_same_items_the_unbounded_one_is_named_first() {
    let holders = vec![
        Holder { capacity: Some(100), shared_with: vec![2], ..variable("recent", 4) },
        under(0, Step::Item, 4, 0xf, 1.0),
        variable("all", 4),
    ];
    let found = find(&[aged(holders)], &looping(10, [0.0, 20.0], 0..20).timeline).unwrap().holders;
    let names = [found[0].last().step.name(), found[0].also[0].steps[0].name()];
    assert_eq!((found.len(), names, found[0].capacity), (1, [Some("all"), Some("recent")], None));
}

#[test]
fn a_small_cache_does_not_take_the_place_of_the_pile_that_shares_its_items() {
    let holders = vec![
        variable("figures", 8),
        under(0, Step::Item, 8, 0xff, 1.0),
        Holder { shared_with: vec![0], ..variable("metrics", 3) },
        under(2, Step::Item, 3, 0x7, 1.0),
    ];
    assert_eq!(grown(&[aged(holders)]), [("figures".into(), None), ("metrics".into(), None)]);
}
