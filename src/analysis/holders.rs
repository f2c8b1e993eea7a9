//! Compares two holder searches to find the paths that grew between them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use memcreep_format::{Census, Holder, Place, Role, Root, Sample, SeriesId, SiteId};

/// Less growth in a holder's own bytes is batches of different sizes, or sampling.
const LEAST_BYTES: u64 = 256 << 10;
const LONGEST_PATH: usize = 160;

/// The outermost place on a path at which things pile up.
#[derive(Clone, Debug)]
pub struct Pile {
    pub root: Root,
    /// From the root to the holder.
    pub path: Vec<Holder>,
    /// From the holder down to the objects that own most of its memory.
    pub below: Vec<Holder>,
    /// How many items it has, and gains in an iteration. Nothing when only its size grows.
    pub items: Option<(u64, f64)>,
    /// The recorded bytes under it.
    pub blocks: BTreeMap<SiteId, u64>,
    /// The roles under it, each with the recorded bytes under that role.
    pub roles: HashMap<Role, u64>,
    pub graph_nodes: u64,
    /// The packages whose objects are under it.
    pub packages: BTreeSet<String>,
}

/// What the last two searches of a series show.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub piles: Vec<Pile>,
    /// Whether both searches covered libraries and unreachable objects too.
    pub thorough: bool,
    pub collector_enabled: bool,
    /// The sites that any object owns blocks of.
    pub owned: BTreeSet<SiteId>,
}

struct Tree<'a> {
    holders: &'a [Holder],
    children: Vec<Vec<usize>>,
    /// Recorded bytes at and under each holder.
    bytes: Vec<u64>,
}

pub fn compare(censuses: &[Census], series: SeriesId) -> Option<Search> {
    let mut own: Vec<_> = censuses.iter().filter(|census| census.series == series).collect();
    own.sort_by_key(|census| census.iteration);
    let [.., before, after] = own[..] else { return None };
    let iterations = (after.iteration - before.iteration).max(1) as f64;
    let (old, new) = (Tree::new(&before.holders), Tree::new(&after.holders));
    let old_roots: HashMap<_, _> =
        old.roots().map(|index| ((old.holders[index].root, &old.holders[index].step), index)).collect();
    let mut piles = Vec::new();
    let mut queue: Vec<_> =
        new.roots().map(|at| (at, old_roots.get(&(new.holders[at].root, &new.holders[at].step)).copied())).collect();
    while let Some((index, earlier)) = queue.pop() {
        // Without an earlier count, nothing says that it grew.
        let Some(earlier) = earlier else { continue };
        let (now, then) = (&new.holders[index], &old.holders[earlier]);
        let own = |holder: &Holder| holder.blocks.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
        let counts = [(now.objects, then.objects), (now.items, then.items)];
        let items = counts
            .into_iter()
            .find(|(now, then)| now > then)
            .map(|(now, then)| (now, (now - then) as f64 / iterations));
        if items.is_some() || own(now) >= own(then).saturating_add(LEAST_BYTES) {
            piles.push(new.pile(index, items));
        } else {
            let known: HashMap<_, _> =
                old.children[earlier].iter().map(|child| (&old.holders[*child].step, *child)).collect();
            queue.extend(
                new.children[index].iter().map(|child| (*child, known.get(&new.holders[*child].step).copied())),
            );
        }
    }
    let owned = after.holders.iter().flat_map(|holder| &holder.blocks).map(|(site, _)| *site).collect();
    Some(Search {
        piles,
        thorough: before.thorough && after.thorough,
        collector_enabled: after.collector_enabled,
        owned,
    })
}

/// The container with the most recorded bytes of the given sites among its items, whether or not it grows.
pub fn largest_container(censuses: &[Census], is_wanted: impl Fn(SiteId) -> bool) -> Option<Pile> {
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
    Some(tree.pile(container, Some((tree.holders[container].items, 0.0))))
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

    fn roots(&self) -> impl Iterator<Item = usize> {
        (0..self.holders.len()).filter(|index| self.holders[*index].parent.is_none())
    }

    fn ancestry(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |index| self.holders[*index].parent.map(|parent| parent as usize))
    }

    fn pile(&self, index: usize, items: Option<(u64, f64)>) -> Pile {
        let mut path: Vec<_> = self.ancestry(index).map(|index| self.holders[index].clone()).collect();
        path.reverse();
        let root = path[0].root.unwrap_or(Root::Library);
        let (blocks, roles, packages) = Default::default();
        let mut pile =
            Pile { root, path, below: self.heaviest_path(index), items, blocks, roles, graph_nodes: 0, packages };
        let mut queue = vec![index];
        while let Some(index) = queue.pop() {
            let holder = &self.holders[index];
            for (site, bytes) in &holder.blocks {
                pile.blocks.entry(*site).and_modify(|sum| *sum = sum.saturating_add(*bytes)).or_insert(*bytes);
            }
            if let Some(role) = holder.role {
                pile.roles
                    .entry(role)
                    .and_modify(|most| *most = self.bytes[index].max(*most))
                    .or_insert(self.bytes[index]);
            }
            if holder.role == Some(Role::Graph) {
                pile.graph_nodes = pile.graph_nodes.saturating_add(holder.items);
            }
            pile.packages.extend(holder.package.clone());
            queue.extend(&self.children[index]);
        }
        pile
    }

    /// Follows the children that have most of the bytes. A graph's nodes count too, though no block of theirs is known.
    fn heaviest_path(&self, start: usize) -> Vec<Holder> {
        let weight = |index: usize| {
            let graphs = std::iter::once(&index).chain(&self.children[index]).map(|index| &self.holders[*index]);
            let nodes: f64 =
                graphs.filter(|holder| holder.role == Some(Role::Graph)).map(|holder| holder.items as f64).sum();
            self.bytes[index] as f64 + nodes * super::NODE_BYTES
        };
        let heaviest = |index: &usize| {
            let child = self.children[*index].iter().copied().max_by(|a, b| weight(*a).total_cmp(&weight(*b)))?;
            (weight(child) > 0.0 && weight(child) >= weight(*index) * 0.4).then_some(child)
        };
        std::iter::successors(Some(start), heaviest).skip(1).map(|index| self.holders[index].clone()).collect()
    }
}

impl Pile {
    pub fn holder(&self) -> &Holder {
        &self.path[self.path.len() - 1]
    }

    /// Every step from the root down to the memory.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &Holder> {
        self.path.iter().chain(&self.below)
    }

    pub fn passes(&self, role: Role) -> bool {
        self.steps().any(|step| step.role == Some(role))
    }

    pub fn bytes(&self) -> u64 {
        self.blocks.values().copied().fold(0, u64::saturating_add)
    }

    pub fn stored_at(&self) -> &[Place] {
        let inner = self.below.iter().filter(|_| self.root != Root::User && self.root != Root::Library);
        std::iter::once(self.holder())
            .chain(inner)
            .map(|step| step.stored_at.as_slice())
            .find(|places| !places.is_empty())
            .unwrap_or_default()
    }

    /// The tensor or array that the holder keeps.
    pub fn sample(&self) -> Option<&Sample> {
        std::iter::once(self.holder()).chain(&self.below).find_map(|step| step.sample.as_ref())
    }

    /// The last variable or attribute on the way to the holder, to use in advice.
    pub fn name(&self) -> &str {
        let named = self
            .path
            .iter()
            .rev()
            .map(|step| step.step.as_str())
            .find(|step| step.starts_with(|first| first != '[' && first != ' '));
        named.and_then(|step| step.rsplit(['.', ' ']).next()).unwrap_or_default()
    }

    /// The path as a person would write it.
    pub fn text(&self) -> String {
        let prefix = match self.root {
            Root::Garbage => "an unreachable cycle: ",
            Root::Native => "native code: ",
            Root::User | Root::Library => "",
        };
        // The inside of a library's cache or graph means nothing to its user.
        let opaque = [Role::Cache, Role::Traces, Role::Operations, Role::Figure];
        let shown = self
            .steps()
            .skip(self.path.len() - 1)
            .position(|step| step.role.is_some_and(|role| opaque.contains(&role)));
        let mut steps: Vec<_> = self
            .steps()
            .take(self.path.len().saturating_add(shown.unwrap_or(6)))
            .map(|step| step.step.as_str())
            .collect();
        let length = |steps: &[&str]| steps.iter().map(|step| step.chars().count()).sum::<usize>();
        while length(&steps) > LONGEST_PATH && steps.len() > self.path.len() + 1 {
            steps.pop();
        }
        while length(&steps) > LONGEST_PATH && steps.len() > 4 {
            steps.splice(1..3, [" … "]);
        }
        let suffix = match self.holder().role {
            Some(Role::Cache) => " -> its cache",
            Some(Role::Traces) => " -> its traces",
            Some(Role::Operations) => " -> the graph's operations",
            _ => "",
        };
        format!("{prefix}{}{suffix}", steps.concat())
    }
}
