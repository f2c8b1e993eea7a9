//! Finds the other ways to what seems no longer needed.
//!
//! An inventory walks from all that is needed first, so what it reaches later has no way from there. Two kinds of
//! reference are met later still: those of objects that only native code has, and those of one spare holder to another's.

use std::collections::BTreeSet;

use super::{Graph, NodeId, ROOT, Reference};
use crate::search::paths::{HolderId, NOBODY};
use crate::sys::Map;

impl Graph {
    /// `spare_of` gives the spare holder at or above a holder, or nobody. Gives whether native code leads to each node,
    /// and for each spare holder the others that lead to a quarter of its bytes, or itself if it is in a cycle.
    pub fn other_ways(
        &self,
        spare_of: impl Fn(HolderId) -> HolderId,
        is_native: impl Fn(HolderId) -> bool,
    ) -> (Vec<bool>, Map<HolderId, BTreeSet<HolderId>>) {
        let spare = |node: NodeId| if node == ROOT { NOBODY } else { spare_of(self.nodes[node as usize].holder) };
        let all = || 1..self.nodes.len() as NodeId;
        let in_spare = all().filter(|node| spare(*node) != NOBODY).map(|node| (self.nodes[node as usize].object, node));
        let by_address: Map<usize, NodeId> = in_spare.filter(|(object, _)| *object != 0).collect();
        let (mut under, mut totals) = (vec![0.0; self.nodes.len()], Map::<HolderId, f32>::default());
        for &(node, bytes, _) in &self.blocks {
            (under[node as usize], *totals.entry(spare(node)).or_default()) =
                (bytes, totals.get(&spare(node)).unwrap_or(&0.0) + bytes);
        }
        all().rev().for_each(|node| under[self.nodes[node as usize].parent as usize] += under[node as usize]);

        let (mut is_reached, mut sharers) = (vec![false; self.nodes.len()], Map::<_, BTreeSet<_>>::default());
        for &Reference(from, to) in self.references.iter().filter(|reference| reference.0 != ROOT) {
            let to = if to % 2 == 1 { Some((to / 2) as NodeId) } else { by_address.get(&to).copied() };
            let Some(to) = to.filter(|to| spare(*to) != NOBODY) else { continue };
            if spare(to) == spare(from) {
                if self.nodes[to as usize].holder == spare(to) && self.nodes[to as usize].object != 0 {
                    sharers.entry(spare(to)).or_default().insert(spare(to));
                }
                continue;
            }
            is_reached[to as usize] |= is_native(self.nodes[from as usize].holder);
            if spare(from) != NOBODY && totals.get(&spare(to)).is_some_and(|total| 4.0 * under[to as usize] >= *total) {
                sharers.entry(spare(to)).or_default().insert(spare(from));
            }
        }
        all().for_each(|node| is_reached[node as usize] |= is_reached[self.nodes[node as usize].parent as usize]);
        (is_reached, sharers)
    }
}
