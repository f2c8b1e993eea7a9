//! One search's holders, with what lies under each.

use std::collections::HashMap;

use memcreep_format::{Holder, Role, Root, SiteId, Step};

use super::{GrowingHolder, Items, Path};
use crate::analysis::thresholds::{LEADING, NODE_BYTES, REPEATS};

pub struct Tree<'a> {
    pub holders: &'a [Holder],
    pub children: Vec<Vec<usize>>,
    /// Recorded bytes at and under each holder, and the spans in which they were born.
    pub bytes: Vec<u64>,
    pub ages: Vec<u32>,
}

impl<'a> Tree<'a> {
    pub fn new(holders: &'a [Holder]) -> Self {
        let (mut children, mut bytes) = (vec![Vec::new(); holders.len()], vec![0u64; holders.len()]);
        let mut ages = vec![0; holders.len()];
        for (index, holder) in holders.iter().enumerate().rev() {
            ages[index] = holder.ages.iter().fold(ages[index], |all, ages| all | ages);
            bytes[index] = holder.blocks.iter().map(|(_, bytes)| *bytes).fold(bytes[index], u64::saturating_add);
            if let Some(parent) = holder.parent.map(|parent| parent as usize) {
                children[parent].push(index);
                ages[parent] |= ages[index];
                bytes[parent] = bytes[parent].saturating_add(bytes[index]);
            }
        }
        Self { holders, children, bytes, ages }
    }

    /// The holder with the same path as one of another search.
    pub fn find<'p>(&self, mut path: impl Iterator<Item = &'p Holder>) -> Option<usize> {
        let is_same = |ours: usize, theirs: &Holder| {
            (self.holders[ours].root, &self.holders[ours].step) == (theirs.root, &theirs.step)
        };
        let root = path.next()?;
        let start = self.roots().find(|ours| is_same(*ours, root))?;
        path.try_fold(start, |at, next| self.children[at].iter().copied().find(|child| is_same(*child, next)))
    }

    /// Whether any block of a site is at or under a holder.
    pub fn owns(&self, index: usize, site: SiteId) -> bool {
        let mut queue = vec![index];
        std::iter::from_fn(|| queue.pop().inspect(|at| queue.extend(&self.children[*at])))
            .any(|at| self.holders[at].blocks.iter().any(|(own, _)| *own == site))
    }

    /// Whether one of two holders is the other, or is under it.
    pub fn overlap(&self, a: usize, b: usize) -> bool {
        self.ancestry(a.max(b)).any(|above| above == a.min(b))
    }

    /// How many things pile up in a holder: its items, or else the objects of a linked list.
    pub fn count(&self, index: usize) -> Option<u64> {
        let Holder { items, objects, .. } = self.holders[index];
        Some(items).filter(|items| *items > 0).or((objects > 1).then_some(objects))
    }

    /// Whether the blocks under a holder have many ages, and those under each of its objects have about one.
    pub fn are_each_of_one_age(&self, index: usize) -> bool {
        let (spread, ages) = (self.holders[index].spread, self.ages[index].count_ones());
        ages >= REPEATS as u32 && spread > 0.0 && spread <= f32::max(REPEATS as f32 - 1.0, ages as f32 / 2.0)
    }

    /// A queue keeps its items in a container of its own. Bounded containers that themselves pile up have no bound.
    pub fn capacity(&self, index: usize) -> Option<u64> {
        let holder = &self.holders[index];
        let queue =
            holder.parent.map(|parent| &self.holders[parent as usize]).filter(|it| it.role == Some(Role::Queue));
        holder
            .capacity
            .or(queue.and_then(|queue| queue.capacity))
            .filter(|_| holder.objects < REPEATS as u64 || !self.are_each_of_one_age(index))
    }

    /// The container that a holder's objects are in, unless it has only one object.
    pub fn container(&self, index: usize) -> usize {
        let is_item = |at: &usize| self.holders[*at].step == Step::Item && self.holders[*at].objects > 1;
        let outermost = self.ancestry(index).take_while(|at| self.holders[*at].objects != 1).filter(is_item).last();
        outermost.and_then(|item| self.ancestry(item).nth(1)).unwrap_or(index)
    }

    /// The containers that have most of a holder's items too. A variable that has them for the moment does not count.
    pub fn sharers(&self, index: usize) -> impl Iterator<Item = (usize, usize)> {
        let known = self.holders[index].shared_with.iter().map(|other| *other as usize);
        let containers = known.filter(|other| *other < self.holders.len()).map(|other| (self.container(other), other));
        containers.filter(move |(container, _)| self.holders[*container].items > 1 && !self.overlap(*container, index))
    }

    pub fn path(&self, index: usize) -> Vec<Holder> {
        let mut path: Vec<_> = self.ancestry(index).map(|index| self.holders[index].clone()).collect();
        path.reverse();
        path
    }

    /// The outermost holders that have more objects or items than they had in `old`.
    pub fn grown_since(&self, old: &Tree, iterations: f64) -> Vec<(usize, Items)> {
        let pair = |now: &[usize], then: &[usize]| -> Vec<(usize, usize)> {
            let known: HashMap<_, _> =
                then.iter().map(|at| ((old.holders[*at].root, &old.holders[*at].step), *at)).collect();
            // Without an earlier count, nothing says that a holder grew.
            now.iter()
                .filter_map(|at| Some((*at, *known.get(&(self.holders[*at].root, &self.holders[*at].step))?)))
                .collect()
        };
        let mut grown = Vec::new();
        let mut queue = pair(&Vec::from_iter(self.roots()), &Vec::from_iter(old.roots()));
        while let Some((index, earlier)) = queue.pop() {
            let (now, then) = (&self.holders[index], &old.holders[earlier]);
            let counts =
                [(now.objects, then.objects), (now.items, then.items)].into_iter().find(|(now, then)| now > then);
            match counts.filter(|_| !self.is_in_graph(index)) {
                Some((now, then)) => grown.push((index, Some((now, Some((now - then) as f64 / iterations))))),
                None => queue.extend(pair(&self.children[index], &old.children[earlier])),
            }
        }
        grown
    }

    /// The parts of a TensorFlow graph refer to each other, and each counts for the path that reaches it first. That
    /// changes from one search to the next, so a higher count is no growth there.
    fn is_in_graph(&self, index: usize) -> bool {
        self.ancestry(index).skip(1).any(|above| self.holders[above].role == Some(Role::Operations))
    }

    pub fn roots(&self) -> impl Iterator<Item = usize> {
        (0..self.holders.len()).filter(|index| self.holders[*index].parent.is_none())
    }

    pub fn ancestry(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |index| self.holders[*index].parent.map(|parent| parent as usize))
    }

    /// A tensor that only native code refers to may be kept by this very holder, as those are that its graphs have saved.
    fn is_share_known(&self, index: usize) -> bool {
        let is_natives = |other: &Holder| other.root == Some(Root::Native) && other.role == Some(Role::Tensor);
        let mut sharers = self.holders[index].shared_with.iter().filter_map(|other| self.holders.get(*other as usize));
        self.holders[index].role != Some(Role::Graph) && !sharers.any(is_natives)
    }

    pub fn growing(&self, index: usize, items: Items) -> GrowingHolder {
        let path = self.path(index);
        let also = self.sharers(index).map(|(container, inner)| {
            let whole = self.path(inner);
            let (path, below) = whole.split_at(self.ancestry(container).count());
            Path::new(path, below)
        });
        let (blocks, roles, packages) = Default::default();
        let mut found = GrowingHolder {
            root: super::root_of(&path),
            retained: self.holders[index].retained.filter(|_| self.is_share_known(index)),
            also: also.collect(),
            capacity: None,
            path,
            below: self.heaviest_path(index),
            items,
            iteration: 0,
            keeps_its_count: false,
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
            (weight(child) > 0.0 && weight(child) >= weight(*index) * LEADING).then_some(child)
        };
        std::iter::successors(Some(start), heaviest).skip(1).map(|index| self.holders[index].clone()).collect()
    }
}
