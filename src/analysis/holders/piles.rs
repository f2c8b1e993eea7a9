//! Finds where things pile up from one search alone, by the ages of the blocks.
//!
//! The holder is the deepest one whose blocks were born over many iterations, while each of its items has about one age:
//!
//! ```text
//! trainer.callbacks              ages 0 1 2 3 4     one of its items has them all, so go on
//! trainer.callbacks[*].states    ages 0 1 2 3 4     the pile
//!     ...states[*]               each has one age
//! ```

use std::collections::BTreeMap;

use memcreep_format::{Holder, Role, SiteId, Step};

use super::tree::Tree;
use crate::analysis::thresholds::{HOLDER_NOISE, REPEATS};
use crate::store::timeline::Timeline;

/// The heaviest first, so that a small cache which shares its items with a large pile does not take its place.
/// `stands_still` says that a holder had as many items at an earlier search.
pub fn piles(tree: &Tree, stands_still: impl Fn(usize) -> bool) -> Vec<usize> {
    let (mut found, mut queue) = (Vec::new(), Vec::from_iter(tree.roots()));
    while let Some(index) = queue.pop() {
        if is_aged(tree.ages[index]) {
            let is_counted = is_opaque(&tree.holders[index]) && !stands_still(index) && !is_only_the_way(tree, index);
            if is_counted || is_pile(tree, index) || is_chain(tree, index) {
                found.push(index)
            } else {
                queue.extend(&tree.children[index])
            }
        }
    }
    found.sort_by_key(|index| std::cmp::Reverse(tree.bytes[*index]));
    found
}

fn is_aged(ages: u32) -> bool {
    ages.count_ones() >= REPEATS as u32
}

/// Whether it counts things whose inside means nothing to a user, and has enough of them to be the pile.
fn is_opaque(holder: &Holder) -> bool {
    let counts = matches!(holder.role, Some(Role::Cache | Role::Graph | Role::Operations | Role::Traces));
    counts && holder.items >= REPEATS as u64
}

/// Whether most of a graph's memory is in the variables of generators, which it leads to but are not its operations.
fn is_only_the_way(tree: &Tree, index: usize) -> bool {
    let heaviest = |at: &usize| tree.children[*at].iter().copied().find(|it| 2 * tree.bytes[*it] > tree.bytes[index]);
    let mut below = std::iter::successors(heaviest(&index), heaviest);
    tree.holders[index].role == Some(Role::Operations)
        && below.any(|at| matches!(tree.holders[at].step, Step::Local { .. }))
}

fn is_pile(tree: &Tree, index: usize) -> bool {
    let (holder, children) = (&tree.holders[index], &tree.children[index]);
    // The links of a list are about as many as their contents.
    let has_items_of_one_age =
        |child: &usize| tree.holders[*child].objects > (holder.objects / 2).max(1) && tree.are_each_of_one_age(*child);
    // Cycles, and the variables of many threads, pile up with nothing around them.
    let is_many_roots = holder.parent.is_none() && holder.objects > 1 && tree.are_each_of_one_age(index);
    is_many_roots
        || holder.ages.iter().copied().any(is_aged)
        || children.iter().any(has_items_of_one_age)
        || has_one_site_in_many_fields(tree, children)
}

/// Whether it is the head of a list made of tuples or dictionaries, as by `last = (item, last)`. The same step then repeats
/// more often than data is nested, and leaves some bytes behind.
pub fn is_chain(tree: &Tree, index: usize) -> bool {
    let heaviest = |at: &usize| tree.children[*at].iter().copied().max_by_key(|child| tree.bytes[*child]);
    let links = Vec::from_iter(std::iter::successors(heaviest(&index), heaviest).take(2 * REPEATS));
    links.len() == 2 * REPEATS
        && tree.holders[links[0]].items == tree.holders[index].items
        && links.iter().all(|link| tree.holders[*link].step == tree.holders[links[0]].step)
        && tree.bytes[links[links.len() - 1]] < tree.bytes[links[0]]
}

/// Whether the items have names, as in a short dictionary, and one line has made them over many iterations.
fn has_one_site_in_many_fields(tree: &Tree, children: &[usize]) -> bool {
    let mut queue = Vec::from_iter(children.iter().copied().filter(|child| !is_aged(tree.ages[*child])));
    let mut ages: BTreeMap<SiteId, u32> = BTreeMap::new();
    while let Some(index) = queue.pop() {
        let holder = &tree.holders[index];
        holder.blocks.iter().zip(&holder.ages).for_each(|((site, _), born)| *ages.entry(*site).or_default() |= born);
        queue.extend(&tree.children[index]);
    }
    ages.into_values().any(is_aged)
}

/// The holders that own most of a site which had grown by the search's iteration. One array that is replaced by a larger
/// one has a single age, and so has a pile that has only begun.
pub fn owners_of_growth(tree: &Tree, timeline: &Timeline, iteration: u64) -> Vec<(usize, SiteId)> {
    let Some(now) = timeline.points.iter().rposition(|point| point.iteration <= iteration).filter(|now| *now > 1)
    else {
        return Vec::new();
    };
    let owns = |(site, bytes): &&(SiteId, u64)| {
        timeline.sites.get(site).is_some_and(|history| {
            let (grown, size) = (history.bytes[now] - history.bytes[1], history.bytes[now]);
            grown >= HOLDER_NOISE as f64 && 2.0 * grown >= size && 2.0 * *bytes as f64 > size
        })
    };
    let mut found = Vec::new();
    for (index, holder) in tree.holders.iter().enumerate() {
        // The memory behind a tensor is the tensor's.
        let named = tree.ancestry(index).find(|at| !matches!(tree.holders[*at].step, Step::Link(_))).unwrap_or(index);
        // Items that are each made from themselves grow in size, whatever their container does.
        let owner = if holder.is_carried_over == Some(true) { named } else { tree.container(named) };
        found.extend(holder.blocks.iter().filter(owns).map(|(site, _)| (owner, *site)));
    }
    found
}

/// The holders that were seen to be added to, and whose ages do not say otherwise. They have hardly any blocks, or their
/// newest items have gone to shorter paths, such as the loop's variables.
pub fn filling(tree: &Tree) -> impl Iterator<Item = usize> {
    (0..tree.holders.len()).filter(|index| {
        let holder = &tree.holders[*index];
        let was_added_to =
            !holder.seen_at.is_empty() || holder.role == Some(Role::Traces) && !holder.stored_at.is_empty();
        let ages = tree.children[*index].iter().fold(0, |all, child| all | tree.ages[*child]);
        let may_pile_up = tree.bytes[*index] < HOLDER_NOISE || ages.count_ones() > 1;
        was_added_to && holder.items >= REPEATS as u64 && may_pile_up
    })
}
