//! Divides a memory's sites among the holders that grew, so that each leak is one group and no byte is in two.
//!
//! A site goes to the holders that own its blocks. Small native blocks have no owner that Python can see, so their
//! sites follow the other blocks of the same line, or else the holder of objects from the same package. A holder that
//! gains no items gets none of them: it is only the latest result of a call that leaks.

use std::collections::{BTreeMap, HashMap};

use memcreep_format::{Kind, Memory, Module, Place, Role, Root, SiteId, Step, package_of};

use super::holders::{GrowingHolder, Search};
use super::thresholds::{NEGLIGIBLE, SMALL_BLOCK};
use crate::knowledge::{self, family};
use crate::store::stack::PythonFrame;
use crate::store::timeline::{History, Timeline};

/// The sites of one leak, each with the share of it that belongs here.
#[derive(Default)]
pub struct Group<'a> {
    pub holders: Vec<&'a GrowingHolder>,
    pub sites: Vec<(SiteId, f64)>,
}

impl<'a> Group<'a> {
    /// The main holder's share of the recorded bytes under all of them. That is unknown where much is in a library's
    /// tables, which may drop their entries together with the user's objects, as JAX's caches do with a function.
    pub fn main_share(&self) -> Option<f64> {
        let all: f64 = self.holders.iter().map(|holder| holder.bytes() as f64).sum();
        let Some(main) = self.main_holder().filter(|_| all > 0.0) else { return Some(1.0) };
        let apart: f64 = self.holders.iter().filter(|it| it.root != main.root).map(|it| it.bytes() as f64).sum();
        (apart <= all * NEGLIGIBLE).then(|| main.bytes() as f64 / all)
    }

    /// The holder that speaks for the group: a traced function or a graph before the tables that serve it.
    pub fn main_holder(&self) -> Option<&'a GrowingHolder> {
        let most = self.holders.iter().map(|holder| holder.bytes()).max()?;
        let merit = |holder: &&GrowingHolder| {
            let is = |role| holder.last().role == Some(role);
            let is_users = holder.root == Root::User && !holder.stored_at().is_empty();
            let has_traces = is(Role::Traces) || holder.roles.contains_key(&Role::Traces);
            (is_users && has_traces, is(Role::Operations) && holder.bytes() >= most / 4, holder.bytes())
        };
        self.holders.iter().copied().max_by_key(merit)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key<'a> {
    Holder(usize),
    /// One statement may fill several containers, such as a metric's predictions and targets.
    Line(&'a Place),
    /// A library keeps one leak in many of its own tables.
    Library(&'a str),
    Unowned,
}

/// The package that the user's code called to make this allocation.
fn called(history: &History) -> Option<&str> {
    history.stack.packages().last().map(family)
}

pub fn divide<'a>(timeline: &'a Timeline, memory: Memory, search: Option<&'a Search>) -> Vec<Group<'a>> {
    let holders = search.map_or(&[][..], |search| &search.holders);
    let keys = keys(holders, timeline);
    let mut owners: HashMap<SiteId, BTreeMap<Key, f64>> = HashMap::new();
    let mut twins: HashMap<Twin, BTreeMap<Key, f64>> = HashMap::new();
    let mut lines: HashMap<Place, BTreeMap<Key, f64>> = HashMap::new();
    let mut groups: BTreeMap<Key, Group> = BTreeMap::new();
    for (holder, key) in holders.iter().zip(&keys) {
        groups.entry(*key).or_default().holders.push(holder);
        for (site, bytes) in &holder.blocks {
            *owners.entry(*site).or_default().entry(*key).or_default() += *bytes as f64;
            let Some(history) = timeline.sites.get(site) else { continue };
            *twins.entry(twin(history)).or_default().entry(*key).or_default() += *bytes as f64;
            if let Some(frame) = history.stack.user_frame().filter(|_| !holder.keeps_its_count) {
                *lines.entry(frame.place()).or_default().entry(*key).or_default() += *bytes as f64;
            }
        }
    }
    // No holder gets these by a guess.
    for (site, bytes) in search.iter().flat_map(|search| search.scan.explained()) {
        *owners.entry(site).or_default().entry(Key::Unowned).or_default() += bytes as f64;
    }
    for (id, history) in timeline.sites.iter().filter(|(_, history)| history.memory == memory && history.kind.is_live())
    {
        let by_line = || lines.get(&history.stack.user_frame()?.place()).filter(|_| is_small(history)).cloned();
        let by_package = || {
            search.filter(|search| !is_newer(history, timeline, search))?;
            by_package(history, holders, &keys)
        };
        let by_twin = || twins.get(&twin(history)).map(|weights| piles_first(weights, &groups));
        let weights = owners.get(id).cloned().or_else(by_twin).or_else(|| {
            if history.kind == Kind::Object { by_line().or_else(by_package) } else { by_package().or_else(by_line) }
        });
        let weights = weights.unwrap_or_else(|| [(Key::Unowned, 1.0)].into());
        let total: f64 = weights.values().sum();
        for (key, weight) in weights.into_iter().filter(|(_, weight)| *weight > 0.0) {
            groups.entry(key).or_default().sites.push((*id, weight / total));
        }
    }
    groups.into_values().filter(|group| !group.sites.is_empty()).collect()
}

/// A site that first allocated after the search is known by its twins: the same line and caller, reached another way.
type Twin<'a> = (Memory, Kind, Option<PythonFrame<'a>>, Option<PythonFrame<'a>>, Option<(&'a Module, u64)>);

fn twin(history: &History) -> Twin<'_> {
    let stack = &history.stack;
    // A thread without Python is charged to wherever the loop's thread happens to stand, which varies within a line.
    let innermost = stack.python().next().filter(|_| !stack.driven);
    (history.memory, history.kind, innermost, stack.user_frame(), stack.native().next())
}

/// New blocks go where items pile up, and not to a holder that has one old block from the same line.
fn piles_first<'a>(weights: &BTreeMap<Key<'a>, f64>, groups: &BTreeMap<Key<'a>, Group>) -> BTreeMap<Key<'a>, f64> {
    let is_pile = |key: &Key<'a>| groups[key].holders.iter().any(|holder| holder.items.is_some());
    let has_piles = weights.keys().any(is_pile);
    weights.iter().filter(|(key, _)| !has_piles || is_pile(key)).map(|(key, weight)| (*key, *weight)).collect()
}

/// Whether a site's first block came after the last search. Small blocks may only have been missed by sampling.
pub fn is_newer(history: &History, timeline: &Timeline, search: &Search) -> bool {
    let until = timeline.points.partition_point(|point| point.iteration <= search.iteration);
    !is_small(history) && history.bytes[..until].iter().all(|bytes| *bytes == 0.0)
}

pub fn is_small(history: &History) -> bool {
    history.mean_block < SMALL_BLOCK && history.kind != Kind::Tensor
}

/// A library's own tables grow with each compiled function or model that the user keeps, and are then part of that leak.
fn keys<'a>(holders: &'a [GrowingHolder], timeline: &'a Timeline) -> Vec<Key<'a>> {
    let own: Vec<_> = holders.iter().enumerate().map(|(index, holder)| key(index, holder, timeline)).collect();
    let keeper = |name: &str| {
        let keeps = |holder: &GrowingHolder| {
            [Role::Traces, Role::Operations].iter().any(|role| holder.roles.contains_key(role))
                && holder.packages.iter().any(|package| family(package) == name)
        };
        holders.iter().zip(&own).find(|(holder, key)| matches!(key, Key::Line(_)) && keeps(holder)).map(|(_, key)| *key)
    };
    // Whatever hangs from one cycle goes when that is broken.
    let first_of_cycle = |holder: &GrowingHolder| {
        let is_of_it = |it: &GrowingHolder| it.root == Root::Garbage && it.path[0].step == holder.path[0].step;
        (holder.root == Root::Garbage).then(|| holders.iter().position(is_of_it))?
    };
    let joined = holders.iter().zip(&own).map(|(holder, key)| first_of_cycle(holder).map_or(*key, |first| own[first]));
    joined.map(|key| if let Key::Library(name) = key { keeper(name).unwrap_or(key) } else { key }).collect()
}

fn key<'a>(index: usize, holder: &'a GrowingHolder, timeline: &'a Timeline) -> Key<'a> {
    let is_machinery = holder.last().role == Some(Role::Traces)
        || holder.path.iter().any(|step| step.role == Some(Role::Operations))
        || holder.root == Root::Library && holder.passes(Role::Figure);
    if holder.capacity.is_some() {
        return Key::Holder(index);
    }
    // Any other library's leak is told apart by its line, as a checkout's would be.
    let is_plain = |place: &&Place| package_of(&place.file).is_some_and(|it| knowledge::of_package(it).is_none());
    if let Some(place) =
        holder.stored_inside().iter().find(is_plain).filter(|_| holder.stored_at().is_empty() && !is_machinery)
    {
        return Key::Line(place);
    }
    if !is_machinery && (holder.root == Root::User || !holder.stored_at().is_empty()) && !is_inside_machinery(holder) {
        return holder.stored_at().first().map_or(Key::Holder(index), Key::Line);
    }
    let heaviest = holder.blocks.iter().max_by_key(|(_, bytes)| **bytes).and_then(|(site, _)| timeline.sites.get(site));
    let owner = holder.steps().find_map(|step| step.package.as_deref()).map(family);
    owner.or_else(|| called(heaviest?)).map_or(Key::Holder(index), Key::Library)
}

/// Whether a path from the user's variable ends in a library's private state, which no line of the user's fills.
fn is_inside_machinery(holder: &GrowingHolder) -> bool {
    let is_private = |step: &Step| matches!(step, Step::Attribute(name) if name.starts_with('_'));
    let private = holder.path.windows(2).any(|pair| pair[0].package.is_some() && is_private(&pair[1].step));
    private && holder.stored_at().is_empty() && holder.last().role != Some(Role::Graph)
}

fn by_package<'a>(history: &'a History, holders: &[GrowingHolder], keys: &[Key<'a>]) -> Option<BTreeMap<Key<'a>, f64>> {
    let families: Vec<_> = history.stack.packages().map(family).collect();
    let (mut unbounded, mut bounded) = (BTreeMap::new(), BTreeMap::new());
    for (holder, key) in holders.iter().zip(keys).filter(|(holder, _)| !holder.keeps_its_count) {
        let weights = if holder.capacity.is_some() { &mut bounded } else { &mut unbounded };
        let has =
            |name: &str| holder.packages.iter().any(|package| family(package) == name) || *key == Key::Library(name);
        let could_be_its = |name: &str| {
            let is_claimed = knowledge::of_package(name).is_some_and(|framework| framework.large_blocks_are_claimed);
            // The search claims no block for the nodes of an autograd graph.
            !is_claimed || is_small(history) || holder.graph_nodes > 0 && name == knowledge::pytorch::FRAMEWORK.package
        };
        let related = families.iter().any(|name| has(name) && could_be_its(name));
        if related {
            let objects = holder.items.map_or(1.0, |(count, _)| count as f64);
            *weights.entry(*key).or_default() += objects + holder.graph_nodes as f64;
        }
    }
    // This is a guess, and what it gives to a bounded holder would be excused.
    [unbounded, bounded].into_iter().find(|weights| !weights.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::evidence::{FILE, site};
    use crate::store::stack::Tables;

    #[test]
    fn another_threads_blocks_are_twins_wherever_in_one_call_the_loop_stood() {
        let twins = |driven: bool| {
            let [first, second] = [231, 869].map(|line| {
                let mut stack = Tables::of_frames(&[(FILE, "<module>", 24), ("/site-packages/torch/a.py", "f", line)]);
                stack.driven = driven;
                History { stack, ..site(24, [1]) }
            });
            twin(&first) == twin(&second)
        };
        assert_eq!([true, false].map(twins), [true, false]);
    }
}
