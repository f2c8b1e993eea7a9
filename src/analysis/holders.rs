//! Compares two holder searches to find the paths that grew between them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use memcreep_format::{Census, Holder, Place, Role, Root, Sample, SiteId, Step};

use super::thresholds::{HEAVY_SHARE, LEAST_HOLDER_BYTES, MOST_COMPARED, NODE_BYTES};
use crate::store::timeline::Timeline;

/// How many items a holder has, and gains in an iteration. Nothing when only its size grows.
type Items = Option<(u64, f64)>;

/// The outermost place on a path at which things pile up.
#[derive(Clone, Debug)]
pub struct GrowingHolder {
    pub root: Root,
    /// From the root to the holder.
    pub path: Vec<Holder>,
    /// From the holder down to the objects that own most of its memory.
    pub below: Vec<Holder>,
    pub items: Items,
    /// The recorded bytes under it.
    pub blocks: BTreeMap<SiteId, u64>,
    /// The roles under it, each with the recorded bytes under that role.
    pub roles: HashMap<Role, u64>,
    pub graph_nodes: u64,
    /// The packages whose objects are under it.
    pub packages: BTreeSet<String>,
}

/// What the searches of a series show.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub holders: Vec<GrowingHolder>,
    /// Of the last search.
    pub iteration: u64,
    /// Whether the searches covered libraries and unreachable objects too.
    pub thorough: bool,
    pub collector_enabled: bool,
}

struct Tree<'a> {
    holders: &'a [Holder],
    children: Vec<Vec<usize>>,
    /// Recorded bytes at and under each holder.
    bytes: Vec<u64>,
}

/// What grew up to the last search in a timeline. Something that is added to only now and then shows against an older one.
pub fn compare(censuses: &[Census], timeline: &Timeline) -> Option<Search> {
    let own = searches_of(censuses, timeline);
    let (&(iteration, after), earlier) = own.split_last().filter(|(_, earlier)| !earlier.is_empty())?;
    let new = Tree::new(&after.holders);
    let mut grown: Vec<(usize, Items)> = Vec::new();
    for (then, before) in earlier.iter().rev().take(MOST_COMPARED) {
        let taken: BTreeSet<_> = grown.iter().map(|(index, _)| *index).collect();
        let above: BTreeSet<_> = taken.iter().flat_map(|index| new.ancestry(*index)).collect();
        let is_new = |(index, _): &(usize, Items)| {
            !above.contains(index) && new.ancestry(*index).all(|step| !taken.contains(&step))
        };
        let iterations = iteration.saturating_sub(*then).max(1) as f64;
        grown.extend(new.grown_since(&Tree::new(&before.holders), iterations).into_iter().filter(is_new));
    }
    let holders = grown.into_iter().map(|(index, items)| new.growing(index, items)).collect();
    let thorough = after.thorough && earlier.iter().any(|(_, before)| before.thorough);
    Some(Search { holders, iteration, thorough, collector_enabled: after.collector_enabled })
}

/// The searches to compare, in order, each with its iteration in this timeline.
///
/// They are all from the markers of one series, since at other moments the job holds other things. That is the
/// timeline's own, or else one that ran beside it or inside it.
fn searches_of<'a>(censuses: &'a [Census], timeline: &Timeline) -> Vec<(u64, &'a Census)> {
    let mut by_series: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for census in censuses {
        let is_own = census.series == timeline.id;
        let iteration =
            if is_own { Some(census.iteration) } else { census.seconds.and_then(|at| timeline.iteration_at(at)) };
        by_series.entry(census.series).or_default().extend(iteration.map(|iteration| (iteration, census)));
    }
    by_series.values_mut().for_each(|searches| searches.sort_by_key(|(_, census)| census.iteration));
    let spans_iterations = |searches: &Vec<(u64, _)>| searches.first().map(|it| it.0) < searches.last().map(|it| it.0);
    let best = by_series.into_iter().filter(|(_, searches)| spans_iterations(searches));
    best.max_by_key(|(series, searches)| (*series == timeline.id, searches.len())).map(|(_, it)| it).unwrap_or_default()
}

/// The container with the most recorded bytes of the given sites among its items, whether or not it grows.
pub fn largest_container(censuses: &[Census], is_wanted: impl Fn(SiteId) -> bool) -> Option<GrowingHolder> {
    let tree = Tree::new(&censuses.last()?.holders);
    let wanted = |index: usize| {
        tree.holders[index]
            .blocks
            .iter()
            .filter(|(site, _)| is_wanted(*site))
            .map(|(_, bytes)| *bytes)
            .fold(0, u64::saturating_add)
    };
    let heaviest = (0..tree.holders.len()).filter(|index| wanted(*index) > 0).max_by_key(|index| wanted(*index))?;
    let most = tree.ancestry(heaviest).map(|index| tree.holders[index].items).max()?;
    let container = tree.ancestry(heaviest).filter(|index| tree.holders[*index].items >= (most / 100).max(2)).last()?;
    Some(tree.growing(container, Some((tree.holders[container].items, 0.0))))
}

impl<'a> Tree<'a> {
    fn new(holders: &'a [Holder]) -> Self {
        let (mut children, mut bytes) = (vec![Vec::new(); holders.len()], vec![0u64; holders.len()]);
        for (index, holder) in holders.iter().enumerate().rev() {
            bytes[index] = holder.blocks.iter().map(|(_, bytes)| *bytes).fold(bytes[index], u64::saturating_add);
            if let Some(parent) = holder.parent.map(|parent| parent as usize) {
                children[parent].push(index);
                bytes[parent] = bytes[parent].saturating_add(bytes[index]);
            }
        }
        Self { holders, children, bytes }
    }

    /// The outermost holders that have more objects, items or bytes than they had in `old`.
    fn grown_since(&self, old: &Tree, iterations: f64) -> Vec<(usize, Items)> {
        let pair = |now: &[usize], then: &[usize]| -> Vec<(usize, usize)> {
            let known: HashMap<_, _> =
                then.iter().map(|at| ((old.holders[*at].root, &old.holders[*at].step), *at)).collect();
            // Without an earlier count, nothing says that a holder grew.
            now.iter()
                .filter_map(|at| Some((*at, *known.get(&(self.holders[*at].root, &self.holders[*at].step))?)))
                .collect()
        };
        let own = |holder: &Holder| holder.blocks.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
        let mut grown = Vec::new();
        let mut queue = pair(&Vec::from_iter(self.roots()), &Vec::from_iter(old.roots()));
        while let Some((index, earlier)) = queue.pop() {
            let (now, then) = (&self.holders[index], &old.holders[earlier]);
            let counts =
                [(now.objects, then.objects), (now.items, then.items)].into_iter().find(|(now, then)| now > then);
            let is_heavier = self.bytes[index] >= old.bytes[earlier].saturating_add(LEAST_HOLDER_BYTES);
            let items = counts
                .filter(|_| is_heavier || !self.is_in_graph(index))
                .map(|(now, then)| (now, (now - then) as f64 / iterations));
            if items.is_some() || own(now) >= own(then).saturating_add(LEAST_HOLDER_BYTES) {
                grown.push((index, items));
            } else {
                queue.extend(pair(&self.children[index], &old.children[earlier]));
            }
        }
        grown
    }

    /// The parts of a TensorFlow graph refer to each other, and each counts for the path that reaches it first. That
    /// changes from one search to the next, so a higher count alone is no growth there.
    fn is_in_graph(&self, index: usize) -> bool {
        self.ancestry(index).skip(1).any(|above| self.holders[above].role == Some(Role::Operations))
    }

    fn roots(&self) -> impl Iterator<Item = usize> {
        (0..self.holders.len()).filter(|index| self.holders[*index].parent.is_none())
    }

    fn ancestry(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |index| self.holders[*index].parent.map(|parent| parent as usize))
    }

    fn growing(&self, index: usize, items: Items) -> GrowingHolder {
        let mut path: Vec<_> = self.ancestry(index).map(|index| self.holders[index].clone()).collect();
        path.reverse();
        let root = path[0].root.unwrap_or(Root::Library);
        let (blocks, roles, packages) = Default::default();
        let mut found = GrowingHolder {
            root,
            path,
            below: self.heaviest_path(index),
            items,
            blocks,
            roles,
            graph_nodes: 0,
            packages,
        };
        let mut queue = vec![index];
        while let Some(index) = queue.pop() {
            let holder = &self.holders[index];
            for (site, bytes) in &holder.blocks {
                found.blocks.entry(*site).and_modify(|sum| *sum = sum.saturating_add(*bytes)).or_insert(*bytes);
            }
            let outermost =
                |role: &Role| self.ancestry(index).skip(1).all(|above| self.holders[above].role != Some(*role));
            if let Some(role) = holder.role {
                let sum = found.roles.entry(role).or_default();
                *sum = sum.saturating_add(if outermost(&role) { self.bytes[index] } else { 0 });
            }
            if holder.role == Some(Role::Graph) {
                found.graph_nodes = found.graph_nodes.saturating_add(holder.items);
            }
            found.packages.extend(holder.package.clone());
            queue.extend(&self.children[index]);
        }
        found
    }

    /// Follows the children that have most of the bytes. A graph's nodes count too, though no block of theirs is known.
    fn heaviest_path(&self, start: usize) -> Vec<Holder> {
        let weight = |index: usize| {
            let graphs = std::iter::once(&index).chain(&self.children[index]).map(|index| &self.holders[*index]);
            let nodes: f64 =
                graphs.filter(|holder| holder.role == Some(Role::Graph)).map(|holder| holder.items as f64).sum();
            self.bytes[index] as f64 + nodes * NODE_BYTES
        };
        let heaviest = |index: &usize| {
            let child = self.children[*index].iter().copied().max_by(|a, b| weight(*a).total_cmp(&weight(*b)))?;
            (weight(child) > 0.0 && weight(child) >= weight(*index) * HEAVY_SHARE).then_some(child)
        };
        std::iter::successors(Some(start), heaviest).skip(1).map(|index| self.holders[index].clone()).collect()
    }
}

impl GrowingHolder {
    pub fn last(&self) -> &Holder {
        &self.path[self.path.len() - 1]
    }

    /// Every step from the root down to the memory.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &Holder> {
        self.path.iter().chain(&self.below)
    }

    /// Whether most of the memory is behind objects with this role, on one path or on many.
    pub fn passes(&self, role: Role) -> bool {
        self.steps().any(|step| step.role == Some(role))
            || self.roles.get(&role).is_some_and(|bytes| *bytes > self.bytes() / 2)
    }

    pub fn bytes(&self) -> u64 {
        self.blocks.values().copied().fold(0, u64::saturating_add)
    }

    pub fn stored_at(&self) -> &[Place] {
        let inner = self.below.iter().filter(|_| self.root != Root::User && self.root != Root::Library);
        std::iter::once(self.last())
            .chain(inner)
            .map(|step| step.stored_at.as_slice())
            .find(|places| !places.is_empty())
            .unwrap_or_default()
    }

    /// The tensor or array that the holder keeps.
    pub fn sample(&self) -> Option<&Sample> {
        std::iter::once(self.last()).chain(&self.below).find_map(|step| step.sample.as_ref())
    }

    /// The last variable or attribute on the way to the holder, with its keys, to use in advice.
    pub fn name(&self) -> Vec<Step> {
        let is_key = |step: &Step| matches!(step, Step::Item | Step::Key(_) | Step::Index(_) | Step::Hidden);
        let named = self.path.iter().rposition(|step| !is_key(&step.step)).unwrap_or(0);
        self.path[named..].iter().map(|step| step.step.clone()).take_while(|step| *step != Step::Item).collect()
    }

    /// The way to the memory, as far as it means something to a user. The inside of a cache or a graph does not.
    pub fn outline(&self) -> Path {
        const MOST_BELOW: usize = 6;
        let is_opaque =
            |step: &Holder| matches!(step.role, Some(Role::Cache | Role::Traces | Role::Operations | Role::Figure));
        let shown = self.steps().skip(self.path.len() - 1).position(is_opaque).unwrap_or(MOST_BELOW);
        let steps = |holders: &[Holder]| holders.iter().map(|holder| holder.step.clone()).collect();
        Path {
            root: self.root,
            steps: steps(&self.path),
            below: steps(&self.below[..shown.min(self.below.len())]),
            role: self.last().role,
        }
    }
}

/// The way from a variable to a holder, and on to its memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub root: Root,
    pub steps: Vec<Step>,
    pub below: Vec<Step>,
    /// The holder's.
    pub role: Option<Role>,
}

#[cfg(test)]
mod tests;
