//! Sums up an inventory: which holder has how much of each memory, and what for.

use std::collections::{BTreeMap, BTreeSet};

use memcreep_format::{Memory, Part, Purpose, Root};

use super::Walk;
use super::object::Object;
use super::plan::{Plan, Shape};
use crate::search::graph::NodeId;
use crate::search::paths::{HolderId, NOBODY};
use crate::stack::python::members::OBJECT_SIZE;
use crate::sys::Map;

/// A holder with less than this part of a memory counts for the one above it.
const LISTED_DIVISOR: u64 = 4000;
/// A string is met once for each reference. From this length on it is remembered, so as to count only once.
const LEAST_REMEMBERED: u64 = 4096;
/// One sampled block of a few bytes stands for up to a MiB, so fewer of them than this say nothing of a holder's size.
const LEAST_SAMPLES: u32 = 6;

/// What the walk adds up for an inventory alone.
#[derive(Default)]
pub struct Stock {
    /// Whether the process was running before memcreep came, so that most objects are in no recorded block.
    pub is_unrecorded: bool,
    /// The holders of objects that the job would miss, even if it never reads them.
    pub missed: BTreeSet<HolderId>,
    /// The buffers that are in no such block, by their addresses.
    buffers: Map<usize, (NodeId, Memory, u64)>,
    /// The same for Python's own objects.
    objects: Map<HolderId, u64>,
    /// By an address in a block or a buffer.
    purposes: Map<usize, Purpose>,
    /// The same for the buffers that native code has a reference to.
    shared: Vec<usize>,
}

impl Stock {
    pub fn mark(&mut self, address: usize, purpose: Purpose) {
        let known = self.purposes.entry(address).or_default();
        *known = purpose.max(*known);
    }

    pub fn mark_shared(&mut self, address: usize) {
        self.shared.push(address);
    }
}

impl Walk {
    /// Gives a holder the recorded block around an address, or else the buffer as its object describes it.
    pub(super) fn claim_sized(&mut self, holder: HolderId, address: usize, memory: Memory, size: u64) {
        if self.suspects.around(address).is_some() {
            self.suspects.claim_buffer(holder, address);
        } else if self.stock.is_unrecorded && address != 0 {
            match self.stock.buffers.get(&address) {
                Some((node, ..)) => self.suspects.graph.refer_to_block(*node),
                None => {
                    let node = self.suspects.graph.add_block(holder, size as f32, 1);
                    self.stock.buffers.insert(address, (node, memory, size));
                }
            }
        }
    }

    /// Roughly what an object takes, with its own storage. Nothing if it is in a recorded block.
    pub(super) fn unrecorded_size(&self, object: Object, plan: &Plan) -> u64 {
        if !self.stock.is_unrecorded || self.suspects.object_at(object.address()).is_some() {
            return 0;
        }
        let each = match (plan.shape, object.class().given_name()) {
            (_, "str" | "bytes" | "bytearray") => 1,
            (Shape::Sequence(_), "list" | "tuple" | "collections.deque") => 8,
            (Shape::Dictionary, _) => 36,
            _ => 0,
        };
        // SAFETY: those classes have their length there.
        let length: usize = if each == 0 { 0 } else { unsafe { object.read(OBJECT_SIZE) } };
        (object.class().size() + each * length) as u64
    }

    /// Counts an object of a process whose blocks were not recorded. A small one that others refer to as well is left out
    /// unless it `is_new`.
    pub(super) fn weigh_unrecorded(&mut self, object: Object, plan: &Plan, holder: HolderId, is_new: bool) {
        match self.unrecorded_size(object, plan) {
            0 => {}
            size @ LEAST_REMEMBERED.. => self.claim_sized(holder, object.address(), Memory::Host, size),
            size if is_new || object.references() == 1 => *self.stock.objects.entry(holder).or_default() += size,
            _ => {}
        }
    }

    /// Chooses the holders to report. `spare` are those under which nothing is needed. Each of those is given with the
    /// others among them that lead to much of its memory too, and with whether anything under it would be missed.
    pub(super) fn take_stock(&mut self, spare: &[HolderId]) -> Vec<(HolderId, BTreeSet<HolderId>, bool)> {
        let mut spare_of = vec![NOBODY; self.paths.holders.len()];
        spare.iter().for_each(|id| spare_of[*id as usize] = *id);
        for (id, holder) in self.paths.holders.iter().enumerate().filter(|(_, holder)| holder.parent != NOBODY) {
            spare_of[id] =
                Some(spare_of[holder.parent as usize]).filter(|above| *above != NOBODY).unwrap_or(spare_of[id]);
        }
        let is_native = |id: HolderId| self.paths[id].root == Root::Native;
        let (is_reached, mut sharers) = self.suspects.graph.other_ways(|id| spare_of[id as usize], is_native);
        let mut parts = self.parts(&is_reached);

        let mut sums: Map<(HolderId, Memory), u64> = Map::default();
        for part in &parts {
            let above = self.paths.ancestry(part.holder.unwrap_or(NOBODY)).chain([NOBODY]);
            above.for_each(|id| *sums.entry((id, part.memory)).or_default() += part.bytes);
        }
        let mut merged = BTreeMap::new();
        for Part { holder, memory, site, purpose, is_shared, bytes } in parts.drain(..) {
            let is_listed = |id: &HolderId| sums[&(*id, memory)] * LISTED_DIVISOR >= sums[&(NOBODY, memory)];
            let holder = self.paths.ancestry(holder.unwrap_or(NOBODY)).find(is_listed);
            *merged.entry((holder, memory, site, purpose, is_shared)).or_default() += bytes;
        }
        let part = |((holder, memory, site, purpose, is_shared), bytes)| Part {
            holder,
            memory,
            site,
            purpose,
            is_shared,
            bytes,
        };
        parts.extend(merged.into_iter().map(part));
        let chosen = self.with_ancestors(parts.iter().filter_map(|part| part.holder));
        let mut unowned: BTreeMap<_, u64> = BTreeMap::new();
        for block in self.suspects.without_holder() {
            *unowned.entry(block.site).or_default() += block.bytes() as u64;
        }
        self.findings.unowned = unowned.into_iter().collect();
        (self.findings.chosen, self.findings.parts) = (Vec::from_iter(chosen.iter().copied()), parts);
        let missed = BTreeSet::from_iter(self.stock.missed.iter().map(|id| spare_of[*id as usize]));
        let listed = chosen.into_iter().map(|id| (id, sharers.remove(&id).unwrap_or_default()));
        let with_missed = |(id, sharers): (HolderId, BTreeSet<HolderId>)| {
            let is_missed = missed.contains(&id) || !missed.is_disjoint(&sharers);
            (id, sharers, is_missed)
        };
        listed.map(with_missed).collect()
    }

    /// One for each block that has a holder. `is_reached` says of each node whether native code leads to it.
    fn parts(&self, is_reached: &[bool]) -> Vec<Part> {
        let start = |address: usize| self.suspects.around(address).unwrap_or(address);
        let shared = BTreeSet::from_iter(self.stock.shared.iter().copied().map(start));
        let mut purposes: Map<usize, Purpose> = Map::default();
        for (address, purpose) in &self.stock.purposes {
            let known = purposes.entry(start(*address)).or_default();
            *known = (*purpose).max(*known);
        }
        let part = |address: usize, node: NodeId, memory, site, bytes| Part {
            holder: self.suspects.graph.get(node).map(|(_, holder)| holder),
            purpose: purposes.get(&address).copied().unwrap_or_default(),
            is_shared: is_reached[node as usize] || shared.contains(&address),
            memory,
            site,
            bytes,
        };
        let (mut recorded, mut estimated) = (Vec::new(), Vec::new());
        for (address, node, memory, block) in self.suspects.claimed() {
            let own = part(address, node, memory, Some(block.site), block.size);
            let others = (block.bytes() as u64).saturating_sub(block.size);
            estimated.extend((others > 0).then(|| Part { bytes: others, ..own.clone() }));
            recorded.push(own);
        }
        let buffers =
            self.stock.buffers.iter().map(|(address, &(node, memory, size))| part(*address, node, memory, None, size));
        let objects = self.stock.objects.iter().map(|(holder, bytes)| Part {
            holder: Some(*holder),
            memory: Memory::Host,
            site: None,
            purpose: Purpose::Other,
            is_shared: false,
            bytes: *bytes,
        });
        recorded.into_iter().chain(self.with_enough_samples(estimated)).chain(buffers).chain(objects).collect()
    }

    /// Moves the bytes that each sample stands for up to the nearest holder that has enough samples to show them.
    fn with_enough_samples(&self, mut estimated: Vec<Part>) -> Vec<Part> {
        let above = |part: &Part| self.paths.ancestry(part.holder.unwrap_or(NOBODY));
        let mut samples: Map<(HolderId, Purpose), u32> = Map::default();
        for part in &estimated {
            above(part).for_each(|id| *samples.entry((id, part.purpose)).or_default() += 1);
        }
        for part in &mut estimated {
            part.holder = above(part).find(|id| samples[&(*id, part.purpose)] >= LEAST_SAMPLES);
            part.purpose = if part.holder.is_some() { part.purpose } else { Purpose::Other };
        }
        estimated
    }
}
