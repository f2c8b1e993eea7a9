//! Works out which blocks a holder dominates, and so would free if it were emptied. Trying that on the heap would run
//! destructors.
//!
//! A holder is many objects, so a tree of single objects' dominators would not say it. But the tree of first references
//! gives a short cut. Call the nodes under a holder its inside. Every other node has a path that avoids the inside, and
//! stays alive. So a block inside survives only if a later reference leads in from outside, and on to the block without
//! passing the holder's own objects. Only those few references need following.

use rustc_hash::FxHashSet as Set;

use super::{Graph, NodeId, Reference};
use crate::search::addresses::Addresses;
use crate::search::paths::{HolderId, NOBODY};
use crate::sys::Map;

/// One bit for each of the holders that are asked about.
type Mask = u32;

pub const MOST_HOLDERS: usize = Mask::BITS as usize;
const MOST_SHARERS: usize = 4;

/// What would become of the blocks under a holder if it were emptied.
#[derive(Debug, PartialEq)]
pub struct Retention {
    /// The share that would be freed.
    pub alone: f32,
    /// The holders that would each keep most of them.
    pub shared_with: Vec<HolderId>,
}

/// The part of the graph that leads to the blocks of those holders.
struct Ways<'a> {
    graph: &'a Graph,
    /// For each node, the holders that it is inside.
    masks: Vec<Mask>,
    /// From and to, in order.
    edges: Vec<(NodeId, NodeId)>,
    bytes: Map<NodeId, f32>,
}

impl Graph {
    /// For up to [`MOST_HOLDERS`].
    pub fn retentions(&self, holders: &[HolderId]) -> Vec<Retention> {
        let bits: Map<HolderId, Mask> = holders.iter().enumerate().map(|(index, id)| (*id, 1 << index)).collect();
        let mut masks = vec![0; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            masks[index] = masks[node.parent as usize] | bits.get(&node.holder).unwrap_or(&0);
        }
        let bytes = self.blocks.iter().map(|&(node, bytes, _)| (node, bytes)).collect();
        let ways = Ways { graph: self, edges: self.edges_to_blocks(&masks), masks, bytes };
        holders.iter().map(|holder| ways.retention(*holder, bits[holder])).collect()
    }

    /// Goes backwards from the blocks, as far as the insides reach.
    fn edges_to_blocks(&self, masks: &[Mask]) -> Vec<(NodeId, NodeId)> {
        let (later, is_inside) = (self.later_references(masks), |node: &NodeId| masks[*node as usize] != 0);
        let mut queue = Vec::from_iter(self.blocks.iter().map(|block| block.0).filter(is_inside));
        let (mut edges, mut known) = (Vec::new(), Set::default());
        while let Some(to) = queue.pop() {
            for from in starting_at(&later, to).chain([self.nodes[to as usize].parent]) {
                edges.push((from, to));
                queue.extend(Some(from).filter(|from| is_inside(from) && known.insert(*from)));
            }
        }
        edges.sort_unstable();
        edges
    }

    /// Those that lead into any inside, as pairs of to and from, in order.
    fn later_references(&self, masks: &[Mask]) -> Vec<(NodeId, NodeId)> {
        let mut targets = Addresses::default();
        self.references.iter().filter(|it| it.1 % 2 == 0).for_each(|it| _ = targets.insert(it.1));
        let inside = (0..).zip(&self.nodes).filter(|(index, _)| masks[*index as usize] != 0);
        let mut shared: Map<usize, NodeId> = inside
            .filter(|(_, node)| targets.contains(node.object))
            .map(|(index, node)| (node.object, index))
            .collect();
        shared.extend(self.parts.iter().copied());
        let resolve = |&Reference(from, target): &Reference| match target % 2 {
            0 => Some((*shared.get(&target)?, from)),
            _ => Some(((target / 2) as NodeId, from)),
        };
        let mut later = Vec::from_iter(self.references.iter().filter_map(resolve));
        later.sort_unstable();
        later.dedup();
        later
    }
}

impl Ways<'_> {
    fn retention(&self, holder: HolderId, bit: Mask) -> Retention {
        let is_inside = |node: NodeId| self.masks[node as usize] & bit != 0;
        let inside = self.bytes.iter().filter(|(node, _)| is_inside(**node));
        let total = inside.map(|(_, bytes)| f64::from(*bytes)).sum::<f64>() as f32;
        let holder_of = |node: NodeId| self.graph.nodes[node as usize].holder;
        // A string has no node, so its block has the holder of its container.
        let is_open = |node: NodeId| is_inside(node) && (holder_of(node) != holder || self.bytes.contains_key(&node));
        let entering = self.edges.iter().filter(|(from, to)| !is_inside(*from) && is_open(*to));
        let mut entries = Vec::from_iter(entering.map(|&(from, to)| (to, holder_of(from))));
        let (mut cut, mut alone) = (Vec::new(), None);
        while cut.len() < MOST_SHARERS {
            let kept = self.kept(entries.clone(), is_open);
            alone.get_or_insert(1.0 - kept.values().sum::<f32>() / total);
            let heaviest = kept.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)));
            let Some((other, _)) = heaviest.filter(|(other, bytes)| *other != NOBODY && *bytes > total / 2.0) else {
                break;
            };
            cut.push(other);
            entries.retain(|(_, way_in)| *way_in != other);
        }
        Retention { alone: alone.unwrap_or(1.0).clamp(0.0, 1.0), shared_with: cut }
    }

    /// The bytes that some nodes lead to through open ones, by the holder that each node is entered from.
    fn kept(&self, mut queue: Vec<(NodeId, HolderId)>, is_open: impl Fn(NodeId) -> bool) -> Map<HolderId, f32> {
        let (mut reached, mut kept) = (Set::default(), Map::default());
        while let Some((node, way_in)) = queue.pop() {
            if reached.insert(node) {
                self.bytes.get(&node).inspect(|bytes| *kept.entry(way_in).or_default() += **bytes);
                queue.extend(starting_at(&self.edges, node).filter(|to| is_open(*to)).map(|to| (to, way_in)));
            }
        }
        kept
    }
}

/// The second halves of the pairs that begin with `node`. The pairs are in order.
fn starting_at(pairs: &[(NodeId, NodeId)], node: NodeId) -> impl Iterator<Item = NodeId> {
    let rest = &pairs[pairs.partition_point(|(first, _)| *first < node)..];
    rest.iter().take_while(move |(first, _)| *first == node).map(|(_, second)| *second)
}
