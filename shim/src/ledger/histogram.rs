//! Sums the live blocks by site, by size and by birth, in one pass.

use std::collections::BTreeMap;

use memcreep_format::{self as format, Device, Kind, Memory, SiteId, SizeClass};

use super::peaks::Level;
use super::{Block, Ledger, Stamp};
use crate::sys::Map;

/// How many spans of birth a histogram tells apart.
pub const BIRTHS: usize = 16;
/// Stands for the sites that a histogram leaves out.
pub const OTHER_SITES: SiteId = SiteId(u32::MAX);
const SIZE_CLASSES: usize = 65;

/// Sites' stacks are left out: they are looked up only if the histogram is written.
pub struct Histogram {
    pub sites: Vec<format::Site>,
    pub sizes: Vec<SizeClass>,
    pub devices: Vec<Device>,
}

#[derive(Default)]
struct Sum {
    bytes: f64,
    blocks: f64,
    variance: f64,
    born: [f64; BIRTHS],
}

impl Histogram {
    /// `births` has the first stamp and iteration of each span, oldest first. `copied` includes copied pages.
    pub fn of(ledger: &mut Ledger, births: &[(Stamp, u64)], copied: bool) -> Self {
        let mut sums: Map<SiteId, Sum> = Map::default();
        let mut classes: Map<(SiteId, u8), (f64, f64)> = Map::default();
        let mut add = |_, block: Block| {
            let (sum, weight) = (sums.entry(block.site).or_default(), f64::from(block.weight));
            sum.bytes += block.bytes();
            sum.blocks += weight;
            sum.variance += block.variance();
            if let Some(span) = births.iter().rposition(|(stamp, _)| *stamp <= block.born) {
                sum.born[span] += block.bytes();
            }
            let class = classes.entry((block.site, block.size.next_power_of_two().ilog2() as u8)).or_default();
            *class = (class.0 + weight, class.1 + block.bytes());
        };
        ledger.count_segments();
        ledger.visit(&mut add);
        if copied {
            ledger.visit_copied(&mut add);
        }
        let mut sites: Vec<_> = sums.into_iter().map(|(id, sum)| sum.into_site(id, ledger, births)).collect();
        sites.sort_unstable_by_key(|site| site.id);
        Self { sizes: size_classes(ledger, classes), devices: devices(ledger, &sites), sites }
    }

    /// The largest sites of a memory at its peak, and one without a stack for what is left over.
    ///
    /// Thousands of small sites can be much of one line, such as an import. Sites that were made one after another mostly
    /// have the same line, so each run of them that adds up to a small part of the peak is given to the last one.
    pub fn at_peak(ledger: &Ledger, level: &Level) -> Self {
        const MOST_SITES: usize = 256;
        let mut largest = Vec::from_iter(ledger.sites.at_peak(level).filter(|(_, bytes)| *bytes > 0));
        largest.sort_unstable_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        let listed = largest.partition_point(|(_, bytes)| *bytes >= level.peak as u64 / 4096).min(MOST_SITES);
        let (mut small, mut run) = (largest.split_off(listed), 0);
        small.sort_unstable();
        for (id, bytes) in small {
            run += bytes;
            if run >= level.peak as u64 / MOST_SITES as u64 {
                largest.push((id, std::mem::take(&mut run)));
            }
        }
        let rest = (level.peak as u64).saturating_sub(largest.iter().map(|(_, bytes)| bytes).sum());
        let site = |(id, bytes): (SiteId, u64)| {
            let known = ledger.sites.get(id);
            format::Site { bytes, driven: known.driven, ..format::Site::empty(id, level.memory, known.kind) }
        };
        let error = level.peak_variance.max(0.0).sqrt() as u64;
        let rest = format::Site { bytes: rest, error, ..format::Site::empty(OTHER_SITES, level.memory, Kind::Heap) };
        Self { sites: largest.into_iter().map(site).chain([rest]).collect(), sizes: Vec::new(), devices: Vec::new() }
    }

    /// Of all memories together.
    pub fn live_bytes(&self) -> u64 {
        self.sizes.iter().map(|class| class.bytes).sum()
    }
}

impl Sum {
    fn into_site(self, id: SiteId, ledger: &Ledger, births: &[(Stamp, u64)]) -> format::Site {
        let site = ledger.sites.get(id);
        let born = births.iter().zip(self.born).filter(|(_, bytes)| *bytes > 0.0);
        format::Site {
            id,
            memory: site.memory,
            kind: site.kind,
            bytes: self.bytes.round() as u64,
            blocks: self.blocks.round() as u64,
            error: self.variance.sqrt().round() as u64,
            born: born.map(|((_, iteration), bytes)| (*iteration, bytes.round() as u64)).collect(),
            python: None,
            native: None,
            driven: site.driven,
            enlarges: ledger.sites.enlarges(id),
        }
    }
}

fn size_classes(ledger: &Ledger, by_site: Map<(SiteId, u8), (f64, f64)>) -> Vec<SizeClass> {
    let mut by_memory: BTreeMap<Memory, [(f64, f64); SIZE_CLASSES]> = BTreeMap::new();
    for ((id, class), (blocks, bytes)) in by_site {
        let site = ledger.sites.get(id);
        if site.kind.is_live() {
            let sum = &mut by_memory.entry(site.memory).or_insert([(0.0, 0.0); SIZE_CLASSES])[usize::from(class)];
            *sum = (sum.0 + blocks, sum.1 + bytes);
        }
    }
    let classes = by_memory.into_iter().flat_map(|(memory, sums)| {
        sums.into_iter().enumerate().filter(|(_, sum)| sum.0 > 0.0).map(move |(class, (blocks, bytes))| SizeClass {
            memory,
            up_to: 1 << class,
            blocks: blocks.round() as u64,
            bytes: bytes.round() as u64,
        })
    });
    classes.collect()
}

fn devices(ledger: &Ledger, sites: &[format::Site]) -> Vec<Device> {
    let device = |(&memory, card): (&Memory, &super::Card)| {
        let sum =
            |kind| sites.iter().filter(|site| site.memory == memory && site.kind == kind).map(|site| site.bytes).sum();
        let pool = ledger.segments.pools.get(&memory);
        let tensors: u64 = sum(Kind::Tensor);
        let mut device = Device {
            memory,
            allocated: tensors + pool.map_or(0, |pool| pool.slack),
            reserved: sum(Kind::Reserved),
            for_graphs: ledger.segments.total(memory, |segment| segment.reserved && segment.for_graph),
            direct: sum(Kind::Direct),
            capacity: card.capacity,
            free: card.free,
            uuid: card.uuid.clone(),
            outside: ledger.segments.outside.get(&memory).copied(),
            pool: None,
            earlier: card.earlier,
        };
        if let Some(pool) = pool {
            device.set_pool(pool.package, ledger.segments.total(memory, |segment| segment.pooled), pool.peak);
        }
        device
    };
    ledger.cards.iter().filter(|(memory, _)| matches!(memory, Memory::Cuda(_))).map(device).collect()
}

/// How a device's blocks lie in its reserved segments. Those with the most unused bytes come first.
pub fn emptiest_segments(ledger: &Ledger, memory: Memory) -> Vec<format::Segment> {
    let blocks: BTreeMap<usize, Block> = ledger.tensors().collect();
    let describe = |range: std::ops::Range<usize>| {
        let (mut by_site, mut largest_gap, mut position) = (BTreeMap::new(), 0, range.start);
        for (&address, block) in blocks.range(range.clone()) {
            *by_site.entry(block.site).or_default() += block.size;
            largest_gap = largest_gap.max(address.saturating_sub(position));
            position = address + block.size as usize;
        }
        let largest_gap = largest_gap.max(range.end.saturating_sub(position)) as u64;
        format::Segment { bytes: range.len() as u64, largest_gap, blocks: by_site.into_iter().collect() }
    };
    let mut segments: Vec<_> = ledger.segments.reserved_ranges(memory).into_iter().map(describe).collect();
    segments.sort_by_key(|segment| {
        segment.blocks.iter().map(|(_, bytes)| *bytes as i64).sum::<i64>() - segment.bytes as i64
    });
    segments
}
