//! The blocks that a holder search tries to match with objects: those born since the loop began.

use std::collections::{BTreeMap, BTreeSet};

use memcreep_format::{Holder, Kind, Memory, SiteId};

use super::graph::{Graph, MOST_HOLDERS, NodeId};
use super::paths::HolderId;
use super::tensor_buffers;
use crate::ledger::{Block, Ledger, Stamp};
use crate::sys::{Map, usage};

/// A Python object starts this far into its block: after nothing, the collector's header, or a managed dictionary too.
const OBJECT_OFFSETS: [usize; 4] = [0, 16, 24, 32];
/// Smaller heap blocks are mostly parts of native objects, which no Python object points at.
const LEAST_BUFFER: u64 = 4096;
/// The size of a filter, which tells at a glance that most addresses are near no suspect.
const NEAR_BITS: usize = 1 << 19;
/// It has a bit for this many bytes of addresses, which is more than any of those offsets.
const NEAR_BYTES: usize = 64;

struct Suspect {
    address: usize,
    block: Block,
    kind: Kind,
    memory: Memory,
    /// Born after the warm-up, and has outlived a marker.
    lingers: bool,
    /// The bit of the span in which it was born.
    age: u32,
    /// Once it is claimed.
    node: Option<NodeId>,
}

pub struct Suspects {
    /// Sorted by address.
    all: Vec<Suspect>,
    by_address: Map<usize, usize>,
    near: Vec<u64>,
    sizes: BTreeSet<u64>,
    /// Bytes and ages, by holder and site.
    claims: BTreeMap<(HolderId, SiteId), (f64, u32)>,
    pub graph: Graph,
}

impl Suspects {
    /// `spans` has the first stamp of each span of the series that grows, of which there are at most 32.
    /// `copied_pages` adds the parent's blocks that this process copied.
    pub fn of(ledger: &mut Ledger, spans: &[Stamp], copied_pages: bool) -> Self {
        let stamp = |index: usize| spans.get(index).copied().unwrap_or(0);
        let lingering = stamp(1)..stamp(spans.len().saturating_sub(2));
        let mut blocks = Vec::new();
        ledger.visit(|address, block| {
            blocks.extend((address != 0 && block.born >= stamp(0)).then_some((address, block)))
        });
        if copied_pages {
            ledger.visit_copied(|address, block| blocks.push((address, block)));
        }
        blocks.sort_unstable_by_key(|(address, _)| *address);
        let suspect = |(address, block): (usize, Block)| {
            let (kind, memory) = (ledger.sites.get(block.site).kind, ledger.sites.get(block.site).memory);
            let age = 1 << spans.partition_point(|start| *start <= block.born).saturating_sub(1);
            Suspect { address, block, kind, memory, lingers: lingering.contains(&block.born), age, node: None }
        };
        // A pool shares its address with its first tensor.
        let all = blocks.into_iter().map(suspect).filter(|suspect| suspect.kind != Kind::Reserved).collect();
        let (by_address, near, sizes, claims) = Default::default();
        Self { all, by_address, near, sizes, claims, graph: Graph::new() }
    }

    /// Prepares for claims. This takes time, so it is left to the searching process.
    pub fn index(&mut self) {
        self.by_address = self.all.iter().enumerate().map(|(index, suspect)| (suspect.address, index)).collect();
        self.near = vec![0; NEAR_BITS / 64];
        for address in self.all.iter().flat_map(|suspect| [suspect.address, suspect.address + NEAR_BYTES / 2]) {
            let bit = address / NEAR_BYTES % NEAR_BITS;
            self.near[bit / 64] |= 1 << (bit % 64);
        }
        let buffers =
            self.all.iter().filter(|suspect| suspect.kind == Kind::Tensor || suspect.block.size >= LEAST_BUFFER);
        self.sizes = buffers.map(|suspect| suspect.block.size).collect();
    }

    /// False if no suspect starts at an address, or just before it.
    #[inline]
    fn may_be_near(&self, address: usize) -> bool {
        let bit = address / NEAR_BYTES % NEAR_BITS;
        self.near[bit / 64] & 1 << (bit % 64) != 0
    }

    #[inline]
    fn starting_at(&self, address: usize) -> Option<usize> {
        self.may_be_near(address).then(|| self.by_address.get(&address).copied())?
    }

    /// The index of the block that an object lives in.
    #[inline]
    pub fn object_at(&self, object: usize) -> Option<usize> {
        self.may_be_near(object).then_some(())?;
        let at = |offset: usize| Some((offset, *self.by_address.get(&object.wrapping_sub(offset))?));
        let (offset, index) = OBJECT_OFFSETS.into_iter().find_map(at)?;
        ((offset as u64) < self.all[index].block.size).then_some(index)
    }

    /// Whether an object lives in a block of the size from which all are recorded.
    #[inline]
    pub fn is_large(&self, object: usize) -> bool {
        self.object_at(object).is_some_and(|index| self.all[index].block.size >= crate::ledger::sampler::LARGE as u64)
    }

    /// Gives `holder` that block.
    #[inline]
    pub fn claim_object(&mut self, holder: u32, object: usize) {
        self.object_at(object).into_iter().for_each(|index| self.claim(holder, index));
    }

    /// Gives `holder` the block that starts at `pointer`, a word in one of its objects.
    /// Such a word may be borrowed or stale, so it counts only for a kind of block that the object `may_own`.
    #[inline]
    pub fn claim_pointee(&mut self, holder: u32, pointer: usize, may_own: impl Fn(Kind) -> bool) {
        if let Some(index) = self.starting_at(pointer).filter(|index| may_own(self.all[*index].kind)) {
            self.claim(holder, index);
        }
    }

    /// Gives `holder` the block that contains `address`.
    pub fn claim_buffer(&mut self, holder: u32, address: usize) {
        self.index_around(address).into_iter().for_each(|index| self.claim(holder, index));
    }

    /// The start of that block.
    pub fn around(&self, address: usize) -> Option<usize> {
        self.index_around(address).map(|index| self.all[index].address)
    }

    fn index_around(&self, address: usize) -> Option<usize> {
        let index = self.all.partition_point(|suspect| suspect.address <= address).checked_sub(1)?;
        (((address - self.all[index].address) as u64) < self.all[index].block.size.max(1)).then_some(index)
    }

    /// The blocks that have a holder, each with its address and its node.
    pub fn claimed(&self) -> impl Iterator<Item = (usize, NodeId, Memory, Block)> {
        self.all.iter().filter_map(|it| Some((it.address, it.node?, it.memory, it.block)))
    }

    /// The other blocks.
    pub fn without_holder(&self) -> impl Iterator<Item = Block> {
        self.all.iter().filter(|it| it.node.is_none()).map(|it| it.block)
    }

    /// Gives `holder` the buffer of a TensorFlow tensor, which has that many elements and `size` bytes.
    pub fn claim_behind(&mut self, holder: u32, object: usize, elements: usize, size: u64) {
        const PADDING: u64 = 512;
        let fitting = size..size.saturating_add(PADDING);
        if self.sizes.range(fitting.clone()).next().is_none() {
            return;
        }
        let addresses = tensor_buffers::candidates(object, elements, usage::is_glibcs_heap());
        let mut blocks = addresses.filter_map(|address| self.starting_at(address));
        if let Some(index) = blocks.find(|index| fitting.contains(&self.all[*index].block.size)) {
            self.claim(holder, index);
        }
    }

    fn claim(&mut self, holder: u32, index: usize) {
        let suspect = &mut self.all[index];
        if let Some(node) = suspect.node {
            self.graph.refer_to_block(node);
        } else {
            suspect.node = Some(self.graph.add_block(holder, suspect.block.bytes() as f32, suspect.age));
            let (bytes, ages) = self.claims.entry((holder, suspect.block.site)).or_default();
            (*bytes, *ages) = (*bytes + suspect.block.bytes(), *ages | suspect.age);
        }
    }

    /// The blocks that were born after the first iteration and have no holder, or one that `is_natives`. In order.
    /// A mapping may be filled at any time after its birth.
    pub fn unclaimed(&self, is_natives: &[bool]) -> Vec<(usize, Block)> {
        let is_wanted = |it: &&Suspect| {
            !self.is_held(it, is_natives) && (it.age > 1 || it.kind == Kind::Mapping) && it.kind != Kind::Copied
        };
        self.all.iter().filter(is_wanted).map(|suspect| (suspect.address, suspect.block)).collect()
    }

    /// The sites of those among them that have such a holder.
    pub fn natives_sites(&self, is_natives: &[bool]) -> BTreeSet<SiteId> {
        let claims = self.claims.iter().filter(|((holder, _), (_, ages))| is_natives[*holder as usize] && *ages > 1);
        claims.map(|((_, site), _)| *site).collect()
    }

    /// The resident bytes of the mappings that have no holder.
    pub fn in_mappings(&self) -> u64 {
        self.all.iter().filter(|it| it.kind == Kind::Mapping && it.node.is_none()).map(|it| it.block.size).sum()
    }

    fn is_held(&self, suspect: &Suspect, is_natives: &[bool]) -> bool {
        suspect.node.and_then(|node| self.graph.get(node)).is_some_and(|(_, holder)| !is_natives[holder as usize])
    }

    /// The site of the block that starts at an address.
    #[inline]
    pub fn site_at(&self, address: usize) -> Option<SiteId> {
        self.starting_at(address).map(|index| self.all[index].block.site)
    }

    /// What is known of the blocks of each holder that has any under it. Other holders are given by their ids.
    pub fn describe(&self) -> BTreeMap<HolderId, Holder> {
        let mut holders: BTreeMap<HolderId, Holder> = BTreeMap::new();
        for (&(id, site), &(bytes, ages)) in &self.claims {
            let holder = holders.entry(id).or_default();
            holder.blocks.push((site, bytes as u64));
            holder.ages.push(ages);
        }
        let mut weights = Vec::from_iter(self.graph.weigh());
        weights.iter().for_each(|(id, (_, spread))| holders.entry(*id).or_default().spread = *spread);
        weights.sort_by(|a, b| b.1.0.total_cmp(&a.1.0).then(a.0.cmp(&b.0)));
        let aged = weights.iter().filter(|(_, (_, spread))| *spread > 1.0);
        let heavy = Vec::from_iter(aged.take(MOST_HOLDERS).map(|(id, _)| *id));
        for (id, retention) in heavy.iter().zip(self.graph.retentions(&heavy)) {
            let holder = holders.entry(*id).or_default();
            (holder.retained, holder.shared_with) = (Some(retention.alone), retention.shared_with);
        }
        holders
    }

    /// Lingering bytes by their span: the unclaimed that an object could claim, the unclaimed that none could, and the
    /// claimed.
    pub fn lingering(&self, is_natives: &[bool]) -> [[u64; u32::BITS as usize]; 3] {
        let mut sums = [[0; _]; 3];
        for suspect in self.all.iter().filter(|suspect| suspect.lingers) {
            let small = suspect.kind == Kind::Heap && suspect.block.size < LEAST_BUFFER;
            let sort = if self.is_held(suspect, is_natives) { 2 } else { usize::from(small) };
            sums[sort][suspect.age.ilog2() as usize] += suspect.block.bytes() as u64;
        }
        sums
    }
}
