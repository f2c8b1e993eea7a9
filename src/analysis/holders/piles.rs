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

use memcreep_format::{Role, SiteId, Step};

use super::tree::Tree;
use crate::analysis::thresholds::{LEAST_AGES, LEAST_HOLDER_BYTES, ONE_AGE};
use crate::store::timeline::Timeline;

pub fn piles(tree: &Tree) -> Vec<usize> {
    let (mut found, mut queue) = (Vec::new(), Vec::from_iter(tree.roots()));
    while let Some(index) = queue.pop() {
        if is_aged(tree.ages[index]) {
            if is_pile(tree, index) { found.push(index) } else { queue.extend(&tree.children[index]) }
        }
    }
    found
}

fn is_aged(ages: u32) -> bool {
    ages.count_ones() >= LEAST_AGES
}

fn is_pile(tree: &Tree, index: usize) -> bool {
    let (holder, children) = (&tree.holders[index], &tree.children[index]);
    let has_items_of_one_age = |child: &usize| {
        let (items, ages) = (&tree.holders[*child], tree.ages[*child]);
        let is_narrow = items.spread > 0.0 && items.spread <= ONE_AGE.max(ages.count_ones() as f32 / 2.0);
        items.objects > holder.objects && is_aged(ages) && is_narrow
    };
    // Its inside means nothing to a user.
    let is_opaque = matches!(holder.role, Some(Role::Cache | Role::Graph | Role::Operations | Role::Traces));
    is_opaque
        || holder.ages.iter().copied().any(is_aged)
        || children.iter().any(has_items_of_one_age)
        || has_one_site_in_many_fields(tree, children)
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
            grown >= LEAST_HOLDER_BYTES as f64 && 2.0 * grown >= size && 2.0 * *bytes as f64 > size
        })
    };
    let mut found = Vec::new();
    for (index, holder) in tree.holders.iter().enumerate() {
        // The memory behind a tensor is the tensor's.
        let named = tree.ancestry(index).find(|at| !matches!(tree.holders[*at].step, Step::Link(_))).unwrap_or(index);
        found.extend(holder.blocks.iter().filter(owns).map(|(site, _)| (tree.container(named), *site)));
    }
    found
}

/// The holders that have no blocks to tell their age by, and that were seen to be added to.
pub fn filling(tree: &Tree) -> impl Iterator<Item = usize> {
    (0..tree.holders.len()).filter(|index| {
        let holder = &tree.holders[*index];
        let was_added_to =
            !holder.seen_at.is_empty() || holder.role == Some(Role::Traces) && !holder.stored_at.is_empty();
        was_added_to && holder.items >= LEAST_AGES.into() && tree.bytes[*index] < LEAST_HOLDER_BYTES
    })
}
