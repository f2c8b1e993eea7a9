//! The objects and blocks that a search has met, and the references between them, in flat arrays.
//!
//! Each node belongs to the holder of the path that reached it first, so those first references form a tree. The tree
//! tells a pile from what only contains one:
//!
//! ```text
//! layers -> [layer, layer]          under one layer are blocks of every age
//! layer.seen -> [a, b, c, d]        under `a` are blocks of one age, so `seen` is the pile
//! ```
//!
//! The other references tell whether emptying a holder would free anything: see [`retention`].

mod retention;
mod sharing;

use std::collections::BTreeMap;

pub use retention::MOST_HOLDERS;

use super::addresses::Addresses;
use super::paths::{HolderId, NOBODY};
use crate::sys::Map;

pub type NodeId = u32;

/// Stands for the variables.
pub const ROOT: NodeId = 0;

#[derive(Clone, Copy)]
struct Node {
    /// Zero for a block.
    object: usize,
    holder: HolderId,
    parent: NodeId,
}

/// A reference to something that was met before. An object's address is even, and a block has twice its node plus one.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, packed(4))]
struct Reference(NodeId, usize);

pub struct Graph {
    /// Parents come first.
    nodes: Vec<Node>,
    /// The node of each block, its bytes, and the bit of its age.
    blocks: Vec<(NodeId, f32, u32)>,
    references: Vec<Reference>,
    /// The objects that count as parts of a node, and that something else may refer to as well.
    parts: Vec<(usize, NodeId)>,
    /// The objects of the nodes, and those that count as parts of them.
    pub met: Addresses,
    /// The node whose references are being listed.
    pub current: NodeId,
}

impl Graph {
    pub fn new() -> Self {
        let nodes = vec![Node { object: 0, holder: NOBODY, parent: ROOT }];
        Self {
            nodes,
            blocks: Vec::new(),
            references: Vec::new(),
            parts: Vec::new(),
            met: Addresses::default(),
            current: ROOT,
        }
    }

    /// Adds an object that the current one is the first to refer to.
    #[inline]
    pub fn add(&mut self, object: usize, holder: HolderId) -> NodeId {
        self.nodes.push(Node { object, holder, parent: self.current });
        self.nodes.len() as NodeId - 1
    }

    /// The same for a block.
    pub fn add_block(&mut self, holder: HolderId, bytes: f32, age: u32) -> NodeId {
        let node = self.add(0, holder);
        self.blocks.push((node, bytes, age));
        node
    }

    /// From now on, a reference to this object counts as one to the current node.
    pub fn add_part(&mut self, object: usize) {
        self.parts.push((object, self.current));
    }

    /// Notes a reference from the current object to one that was met before.
    #[inline]
    pub fn refer(&mut self, object: usize) {
        let reference = Reference(self.current, object);
        if self.references.last() != Some(&reference) {
            self.references.push(reference);
        }
    }

    /// The same for a block.
    pub fn refer_to_block(&mut self, block: NodeId) {
        if self.nodes[block as usize].parent != self.current {
            self.refer(2 * block as usize + 1);
        }
    }

    /// A node's object, which is zero for a block, and its holder.
    pub fn get(&self, node: NodeId) -> Option<(usize, HolderId)> {
        self.nodes.get(node as usize).map(|node| (node.object, node.holder))
    }

    /// The address and the holder of each object, in the order in which they were met.
    pub fn objects(&self) -> impl Iterator<Item = (usize, HolderId)> {
        self.nodes.iter().filter(|node| node.object != 0).map(|node| (node.object, node.holder))
    }

    /// For each holder with blocks under it: their bytes, and over how many spans those under one object were born.
    pub fn weigh(&self) -> Map<HolderId, (f32, f32)> {
        let mut under = BTreeMap::from_iter(self.blocks.iter().map(|&(node, bytes, age)| (node, (bytes, age))));
        let mut sums: Map<HolderId, (f32, f32)> = Map::default();
        while let Some((index, (bytes, ages))) = under.pop_last().filter(|(index, _)| *index != ROOT) {
            let node = self.nodes[index as usize];
            let above = under.entry(node.parent).or_default();
            *above = (above.0 + bytes, above.1 | ages);
            // A linked list is one holder, and counts once.
            if bytes > 0.0 && self.nodes[node.parent as usize].holder != node.holder {
                let sum = sums.entry(node.holder).or_default();
                *sum = (sum.0 + bytes, sum.1 + bytes * ages.count_ones() as f32);
            }
        }
        sums.into_iter().map(|(holder, (bytes, weighted))| (holder, (bytes, weighted / bytes))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::retention::Retention;
    use super::*;

    /// Variables with one list each, which is also the number of its holder. Item `n` owns a block of age `n`.
    fn lists(all: &[&[usize]]) -> Graph {
        let mut graph = Graph::new();
        let nodes = Vec::from_iter((0..all.len()).map(|list| graph.add(16 * list + 16, list as HolderId)));
        for (list, items) in all.iter().enumerate() {
            for item in *items {
                let (object, holder) = (1024 + 16 * item, 100 + list as HolderId);
                graph.current = nodes[list];
                if graph.met.insert(object) {
                    graph.current = graph.add(object, holder);
                    graph.add_block(holder, 10.0, 1 << item);
                } else {
                    graph.refer(object);
                }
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
    fn a_block_that_two_objects_point_at_is_kept_by_either() {
        let mut graph = lists(&[&[0, 1], &[5]]);
        graph.current = graph.nodes.len() as NodeId - 2;
        graph.refer_to_block(graph.blocks[0].0);
        let alone = Vec::from_iter(graph.retentions(&[0, 1]).into_iter().map(|retention| retention.alone));
        assert_eq!(alone, [0.5, 1.0]);
    }
}
