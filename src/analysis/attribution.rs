//! Divides a memory's sites among the holders that grew, so that each leak is one group and no byte is in two.
//!
//! A site goes to the holders that own its blocks. Small native blocks have no owner that Python can see, so their
//! sites follow the other blocks of the same line, or else the holder of objects from the same package.

use std::collections::{BTreeMap, HashMap};

use memcreep_format::{Kind, Memory, Module, Place, Role, Root, SiteId};

use super::holders::{Pile, Search};
use crate::store::stack::PythonFrame;
use crate::store::timeline::{History, Timeline};

/// A larger block of a tensor library would have been matched with its tensor.
const SMALL_BLOCK: f64 = 16.0 * 1024.0;

/// The sites of one leak, each with the share of it that belongs here.
#[derive(Default)]
pub struct Group<'a> {
    pub piles: Vec<&'a Pile>,
    pub sites: Vec<(SiteId, f64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key<'a> {
    Pile(usize),
    /// One statement may fill several containers, such as a metric's predictions and targets.
    Line(&'a Place),
    /// A library keeps one leak in many of its own tables.
    Library(&'a str),
    Unowned,
}

/// Packages that leak together.
pub fn family(package: &str) -> &str {
    match package {
        "keras" | "tf_keras" | "tensorflow_core" | "google" | "optree" => "tensorflow",
        "jaxlib" | "jax_plugins" => "jax",
        "mpl_toolkits" | "seaborn" => "matplotlib",
        other => other,
    }
}

/// The package that the user's code called to make this allocation.
fn called(history: &History) -> Option<&str> {
    history.stack.packages().last().map(family)
}

pub fn divide<'a>(timeline: &'a Timeline, memory: Memory, search: Option<&'a Search>) -> Vec<Group<'a>> {
    let piles = search.map_or(&[][..], |search| &search.piles);
    let keys = keys(piles, timeline);
    let mut owners: HashMap<SiteId, BTreeMap<Key, f64>> = HashMap::new();
    let mut twins: HashMap<Twin, BTreeMap<Key, f64>> = HashMap::new();
    let mut lines: HashMap<Place, BTreeMap<Key, f64>> = HashMap::new();
    let mut groups: BTreeMap<Key, Group> = BTreeMap::new();
    for (pile, key) in piles.iter().zip(&keys) {
        groups.entry(*key).or_default().piles.push(pile);
        for (site, bytes) in &pile.blocks {
            *owners.entry(*site).or_default().entry(*key).or_default() += *bytes as f64;
            let Some(history) = timeline.sites.get(site) else { continue };
            *twins.entry(twin(history)).or_default().entry(*key).or_default() += *bytes as f64;
            if let Some(frame) = history.stack.user_frame() {
                *lines.entry(frame.place()).or_default().entry(*key).or_default() += *bytes as f64;
            }
        }
    }
    for (id, history) in timeline.sites.iter().filter(|(_, history)| history.memory == memory && history.kind.is_live())
    {
        let by_line = || lines.get(&history.stack.user_frame()?.place()).filter(|_| is_small(history)).cloned();
        let by_package = || {
            search.filter(|search| !is_newer(history, timeline, search))?;
            by_package(history, piles, &keys)
        };
        let weights = owners.get(id).or_else(|| twins.get(&twin(history))).cloned().or_else(|| {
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
    (history.memory, history.kind, stack.python().next(), stack.user_frame(), stack.native().next())
}

/// Whether a site's first block came after the last search. Small blocks may only have been missed by sampling.
pub fn is_newer(history: &History, timeline: &Timeline, search: &Search) -> bool {
    let until = timeline.points.partition_point(|point| point.iteration <= search.iteration);
    !is_small(history) && history.bytes[..until].iter().all(|bytes| *bytes == 0.0)
}

fn is_small(history: &History) -> bool {
    history.mean_block < SMALL_BLOCK && history.kind != Kind::Tensor
}

/// A library's own tables grow with each compiled function or model that the user keeps, and are then part of that leak.
fn keys<'a>(piles: &'a [Pile], timeline: &'a Timeline) -> Vec<Key<'a>> {
    let own: Vec<_> = piles.iter().enumerate().map(|(index, pile)| key(index, pile, timeline)).collect();
    let keeper = |name: &str| {
        let keeps = |pile: &Pile| {
            [Role::Traces, Role::Operations].iter().any(|role| pile.roles.contains_key(role))
                && pile.packages.iter().any(|package| family(package) == name)
        };
        piles.iter().zip(&own).find(|(pile, key)| matches!(key, Key::Line(_)) && keeps(pile)).map(|(_, key)| *key)
    };
    own.iter().map(|key| if let Key::Library(name) = key { keeper(name).unwrap_or(*key) } else { *key }).collect()
}

fn key<'a>(index: usize, pile: &'a Pile, timeline: &'a Timeline) -> Key<'a> {
    let is_machinery = pile.holder().role == Some(Role::Traces)
        || pile.path.iter().any(|step| step.role == Some(Role::Operations))
        || pile.root == Root::Library && pile.passes(Role::Figure);
    if !is_machinery && (pile.root == Root::User || !pile.stored_at().is_empty()) && !is_inside_machinery(pile) {
        return pile.stored_at().first().map_or(Key::Pile(index), Key::Line);
    }
    let heaviest = pile.blocks.iter().max_by_key(|(_, bytes)| **bytes).and_then(|(site, _)| timeline.sites.get(site));
    let owner = pile.steps().find_map(|step| step.package.as_deref()).map(family);
    owner.or_else(|| called(heaviest?)).map_or(Key::Pile(index), Key::Library)
}

/// Whether a path from the user's variable ends in a library's private state, which no line of the user's fills.
fn is_inside_machinery(pile: &Pile) -> bool {
    let private = pile.path.windows(2).any(|pair| pair[0].package.is_some() && pair[1].step.starts_with("._"));
    private && pile.stored_at().is_empty() && pile.holder().role != Some(Role::Graph)
}

fn by_package<'a>(history: &'a History, piles: &[Pile], keys: &[Key<'a>]) -> Option<BTreeMap<Key<'a>, f64>> {
    let families: Vec<_> = history.stack.packages().map(family).collect();
    let mut weights = BTreeMap::new();
    for (pile, key) in piles.iter().zip(keys) {
        let has =
            |name: &str| pile.packages.iter().any(|package| family(package) == name) || *key == Key::Library(name);
        let related = families.iter().any(|name| match *name {
            "torch" => has(name) && (is_small(history) || pile.graph_nodes > 0),
            "numpy" => has(name) && is_small(history),
            _ => has(name),
        });
        if related {
            let objects = pile.items.map_or(1.0, |(count, _)| count as f64);
            *weights.entry(*key).or_default() += objects + pile.graph_nodes as f64;
        }
    }
    (!weights.is_empty()).then_some(weights)
}
