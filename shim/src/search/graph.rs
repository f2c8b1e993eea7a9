//! The objects and blocks that a search has met, and the references between them.
//!
//! Each node belongs to the holder of the path that reached it first, so those first references form a tree. The tree
//! tells a pile from what only contains one:
//!
//! ```text
//! layers -> [layer, layer]          under one layer are blocks of every age
//! layer.seen -> [a, b, c, d]        under `a` are blocks of one age, so `seen` is the pile
//! ```
//!
//! The other references tell whether emptying a holder would free anything. That is worked out here and never tried on
//! the heap, where it would run destructors.

use crate::sys::Map;

/// An index into the agent's list of holders.
pub type HolderId = u32;
type NodeId = u32;

/// Stands for the variables.
const ROOT: NodeId = 0;
const NOBODY: HolderId = HolderId::MAX;
const MOST_SHARERS: usize = 4;

struct Node {
    holder: HolderId,
    parent: NodeId,
    /// How many nodes refer to it, and the latest of them.
    referrers: (u32, NodeId),
    /// For a block: its bytes, and the bit of its age.
    bytes: f32,
    age: u32,
}

pub struct Graph {
    nodes: Vec<Node>,
    /// An object by its address, and a block by its address plus one.
    known: Map<usize, NodeId>,
    edges: Vec<(NodeId, NodeId)>,
    /// The object whose references are being listed.
    current: NodeId,
}

/// What would become of the blocks under a holder if it were emptied.
#[derive(Debug, PartialEq)]
pub struct Retention {
    /// The share that would be freed.
    pub alone: f32,
    /// The holders that would each keep most of them.
    pub shared_with: Vec<HolderId>,
}

impl Graph {
    pub fn new() -> Self {
        let root = Node { holder: NOBODY, parent: ROOT, referrers: (0, ROOT), bytes: 0.0, age: 0 };
        Self { nodes: vec![root], known: Map::default(), edges: Vec::new(), current: ROOT }
    }

    /// Later references are this object's, or a variable's if it is not known.
    pub fn visit(&mut self, object: usize) {
        self.current = self.known.get(&object).copied().unwrap_or(ROOT);
    }

    /// Notes a reference from the current object. A target that is new belongs to `holder`, or is ignored without one.
    pub fn refer(&mut self, object: usize, holder: Option<HolderId>) {
        match (self.known.get(&object), holder) {
            (Some(&target), _) => {
                let (count, latest) = &mut self.nodes[target as usize].referrers;
                if std::mem::replace(latest, self.current) != self.current || self.current == ROOT {
                    *count += 1;
                    self.edges.push((self.current, target));
                }
            }
            (None, Some(holder)) => {
                self.known.insert(object, self.nodes.len() as NodeId);
                self.edges.push((self.current, self.nodes.len() as NodeId));
                let (parent, referrers) = (self.current, (1, self.current));
                self.nodes.push(Node { holder, parent, referrers, bytes: 0.0, age: 0 });
            }
            (None, None) => {}
        }
    }

    /// The same for a block.
    pub fn own(&mut self, block: usize, holder: HolderId, bytes: f32, age: u32) {
        let next = self.nodes.len();
        self.refer(block + 1, Some(holder));
        if let Some(new) = self.nodes.get_mut(next) {
            (new.bytes, new.age) = (bytes, age);
        }
    }

    /// The address and the holder of each object, in the order in which they were met.
    pub fn objects(&self) -> Vec<(usize, HolderId)> {
        let all = self.known.iter().filter(|(address, _)| address.is_multiple_of(2));
        let mut objects = Vec::from_iter(all.map(|(address, node)| (*node, *address)));
        objects.sort_unstable();
        objects.into_iter().map(|(node, address)| (address, self.nodes[node as usize].holder)).collect()
    }

    /// For each holder with blocks under it: their bytes, and over how many spans those under one object were born.
    pub fn weigh(&self) -> Map<HolderId, (f32, f32)> {
        let mut under = Vec::from_iter(self.nodes.iter().map(|node| (node.bytes, node.age)));
        let mut sums: Map<HolderId, (f32, f32)> = Map::default();
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            let ((bytes, ages), parent) = (under[index], node.parent as usize);
            under[parent] = (under[parent].0 + bytes, under[parent].1 | ages);
            // A linked list is one holder, and counts once.
            if bytes > 0.0 && self.nodes[parent].holder != node.holder {
                let sum = sums.entry(node.holder).or_default();
                *sum = (sum.0 + bytes, sum.1 + bytes * ages.count_ones() as f32);
            }
        }
        sums.into_iter().map(|(holder, (bytes, weighted))| (holder, (bytes, weighted / bytes))).collect()
    }

    /// The bytes under items that have references which the walk has not met. `count` gives an object's references, apart
    /// from the search's own.
    pub fn bytes_with_unknown_referrers(&self, count: impl Fn(usize) -> usize) -> f32 {
        let mut objects: Map<HolderId, u32> = Map::default();
        let all = || self.known.iter().filter(|(address, _)| address.is_multiple_of(2));
        all().for_each(|(_, node)| *objects.entry(self.nodes[*node as usize].holder).or_default() += 1);
        let mut marked = vec![false; self.nodes.len()];
        for (&address, &index) in all() {
            let node = &self.nodes[index as usize];
            marked[index as usize] = objects[&node.holder] > 1 && count(address) > node.referrers.0 as usize;
        }
        self.bytes_of(&self.with_descendants(marked))
    }

    /// The retention of each of these holders.
    pub fn retentions(&mut self, holders: &[HolderId]) -> Vec<Retention> {
        self.edges.sort_unstable();
        let mut starts = vec![0; self.nodes.len() + 1];
        self.edges.iter().for_each(|(from, _)| starts[*from as usize + 1] += 1);
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        holders.iter().map(|holder| self.retention(*holder, &starts)).collect()
    }

    fn retention(&self, holder: HolderId, starts: &[u32]) -> Retention {
        let inside = self.with_descendants(self.nodes.iter().map(|node| node.holder == holder).collect());
        let (total, mut cut, mut alone) = (self.bytes_of(&inside), Vec::new(), None);
        while cut.len() < MOST_SHARERS {
            let kept = self.kept_without(holder, &cut, &inside, starts);
            alone.get_or_insert(1.0 - kept.values().sum::<f32>() / total);
            let heaviest = kept.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)));
            match heaviest.filter(|(other, bytes)| *other != NOBODY && *bytes > total / 2.0) {
                Some((other, _)) => cut.push(other),
                None => break,
            }
        }
        Retention { alone: alone.unwrap_or(1.0).clamp(0.0, 1.0), shared_with: cut }
    }

    /// The bytes `inside` that variables still lead to without `holder` and `cut`, by the holder that leads in.
    fn kept_without(&self, holder: HolderId, cut: &[HolderId], inside: &[bool], starts: &[u32]) -> Map<HolderId, f32> {
        let (mut reached, mut kept) = (vec![false; self.nodes.len()], Map::default());
        let mut queue = vec![(ROOT as usize, NOBODY)];
        while let Some((from, way_in)) = queue.pop() {
            let way_in = if inside[from] { way_in } else { self.nodes[from].holder };
            for &(_, target) in &self.edges[starts[from] as usize..starts[from + 1] as usize] {
                let (target, node) = (target as usize, &self.nodes[target as usize]);
                let is_cut = inside[target] && (node.holder == holder || cut.contains(&way_in));
                if !is_cut && !std::mem::replace(&mut reached[target], true) {
                    queue.push((target, way_in));
                    if inside[target] && node.bytes > 0.0 {
                        *kept.entry(way_in).or_default() += node.bytes;
                    }
                }
            }
        }
        kept
    }

    fn with_descendants(&self, mut marked: Vec<bool>) -> Vec<bool> {
        self.nodes.iter().enumerate().for_each(|(index, node)| marked[index] |= marked[node.parent as usize]);
        marked
    }

    fn bytes_of(&self, marked: &[bool]) -> f32 {
        let nodes = self.nodes.iter().zip(marked).filter(|(_, is_marked)| **is_marked);
        nodes.map(|(node, _)| f64::from(node.bytes)).sum::<f64>() as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Variables with one list each, which is also the number of its holder. Item `n` owns a block of age `n`.
    fn lists(all: &[&[usize]]) -> Graph {
        let mut graph = Graph::new();
        (0..all.len()).for_each(|list| graph.refer(16 * list + 16, Some(list as HolderId)));
        for (list, items) in all.iter().enumerate() {
            for item in *items {
                let holder = 100 + list as HolderId;
                graph.visit(16 * list + 16);
                graph.refer(1000 + 16 * item, Some(holder));
                graph.visit(1000 + 16 * item);
                graph.own(5000 + 16 * item, holder, 10.0, 1 << item);
            }
        }
        graph
    }

    #[test]
    fn a_pile_has_many_ages_and_each_of_its_items_has_one() {
        let weights = lists(&[&[0, 1, 2, 3]]).weigh();
        assert_eq!([weights[&0], weights[&100]], [(40.0, 4.0), (40.0, 1.0)]);
    }

    #[test]
    fn every_holder_that_would_keep_the_blocks_is_named() {
        let retention = |all: &[&[usize]]| lists(all).retentions(&[0]).remove(0);
        assert_eq!(retention(&[&[0, 1, 2, 3], &[3, 4]]), Retention { alone: 0.75, shared_with: vec![] });
        let mut thrice = retention(&[&[0, 1, 2], &[0, 1, 2], &[7], &[0, 1, 2]]);
        thrice.shared_with.sort();
        assert_eq!(thrice, Retention { alone: 0.0, shared_with: vec![1, 3] });
    }

    #[test]
    fn a_reference_that_the_walk_has_not_met_shows_in_the_count() {
        let graph = lists(&[&[0, 1, 2], &[0]]);
        assert_eq!(graph.bytes_with_unknown_referrers(|_| 2), 20.0);
    }
}
