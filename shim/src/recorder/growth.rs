//! Notices growth early, to sample more finely and to search for holders. The verdict is the CLI's, not this file's.

use memcreep_format::{Memory, Usage};

use super::loops::ENOUGH_MARKERS;
use crate::ledger::histogram::Histogram;
use crate::ledger::sampler::Pace;
use crate::sys::{KIB, MIB, Map};

/// A search starts when a gauge has set this many records, and again at its next. Two results show what grew.
const RECORDS_BEFORE_SEARCH: u32 = 2;
const LEAST_GROWTH: u64 = MIB;
/// The resident size of healthy jobs drifts.
const LEAST_RESIDENT_GROWTH: u64 = 8 * MIB;
/// What an inner loop collects is usually dropped when its outer loop comes round.
const LEAST_INNER_GROWTH: u64 = 32 * MIB;
/// Growth slower than this an iteration is searched only once it is large.
const LEAST_RATE: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Gauge {
    Live(Memory),
    /// Live bytes that outlasted a whole span between snapshots, which batches of varying size do not disturb.
    Settled(Memory),
    /// What glibc and Python have handed out. It is exact, so it shows growth that sparse samples miss.
    Counted,
    Resident,
    /// The pages that a forked process has copied, up to a constant.
    Private,
}

struct Track {
    first: (u64, u64),
    highest: u64,
    records: u32,
    /// How many it had set at the last search.
    searched: u32,
}

#[derive(Default)]
pub struct Growth {
    tracks: Map<Gauge, Track>,
    /// How much a gauge must have grown to be worth a search.
    least: u64,
    snapshots: u32,
    /// Snapshots since any gauge set a record; nothing before the first one.
    quiet: Option<u32>,
    searches: u32,
    /// The number of the snapshot before which no new pair of searches starts.
    rest_until: u32,
}

impl Growth {
    pub fn new(is_inner: bool) -> Self {
        Self { least: if is_inner { LEAST_INNER_GROWTH } else { LEAST_GROWTH }, ..Self::default() }
    }

    /// Takes one snapshot into account, and says whether to search now.
    pub fn observe(&mut self, iteration: u64, histogram: &Histogram, usage: &Usage, may_search: bool) -> bool {
        self.snapshots += 1;
        // The first iteration is warm-up.
        if self.snapshots == 1 {
            return false;
        }
        self.quiet = self.quiet.map(|quiet| quiet + 1);
        let mut records = 0;
        for (gauge, (value, margin)) in readings(histogram, usage) {
            let start = if self.snapshots == 2 || matches!(gauge, Gauge::Private | Gauge::Counted) { value } else { 0 };
            let track = self.tracks.entry(gauge).or_insert(Track {
                first: (iteration, start),
                highest: start,
                records: 0,
                searched: 0,
            });
            // What the warm-up allocated settles one snapshot later.
            if matches!(gauge, Gauge::Settled(_)) && self.snapshots == 3 {
                *track = Track { first: (iteration, value), highest: value, records: 0, searched: 0 };
            }
            if value < track.highest + margin {
                continue;
            }
            (track.highest, track.records) = (value, track.records + 1);
            let added = value - track.first.1;
            if added >= LEAST_RATE * (iteration - track.first.0) || added >= usage.limit / 40 {
                let drifts = gauge == Gauge::Resident && (added < LEAST_RESIDENT_GROWTH || track.records == 1);
                self.quiet = if drifts { self.quiet } else { Some(0) };
                // A search shares the pages and so blinds this gauge. It waits until the CLI has enough to judge by.
                let ready = gauge != Gauge::Private || u64::from(self.snapshots) >= ENOUGH_MARKERS;
                if added >= self.least && ready && !drifts && gauge != Gauge::Counted {
                    records = records.max(track.records - track.searched);
                }
            }
        }
        let completes_pair = self.searches % 2 == 1;
        let needed = if completes_pair { 1 } else { RECORDS_BEFORE_SEARCH };
        let due = may_search && records >= needed && self.snapshots >= self.rest_until;
        if due {
            self.searches += 1;
            self.tracks.values_mut().for_each(|track| track.searched = track.records);
            if completes_pair {
                self.rest_until = self.snapshots * self.searches.min(4);
            }
        }
        due
    }

    /// How finely to sample until the next snapshot.
    pub fn pace(&self) -> Pace {
        let added = |gauge| self.tracks.get(&gauge).map_or(0, |track| track.highest - track.first.1);
        match self.quiet {
            None | Some(3..) => Pace::Steady,
            _ if added(Gauge::Resident) > 4 * added(Gauge::Live(Memory::Host)) + 2 * MIB => Pace::Fragmenting,
            _ => Pace::Growing,
        }
    }

    /// Whether a forked process keeps gaining pages of its own.
    pub fn copies_pages(&self) -> bool {
        self.tracks.get(&Gauge::Private).is_some_and(|track| track.records > 0)
    }
}

/// Each gauge's value, and by how much it must beat its record for that to be more than noise.
fn readings(histogram: &Histogram, usage: &Usage) -> Map<Gauge, (u64, u64)> {
    let newest = histogram.sites.iter().filter_map(|site| site.born.last()).map(|born| born.0).max();
    let mut sums: Map<Gauge, (u64, f64)> = Map::default();
    for site in histogram.sites.iter().filter(|site| site.kind.is_live()) {
        let young = site.born.last().filter(|born| Some(born.0) == newest).map_or(0, |born| born.1);
        // Only blocks that came or went add noise to a difference.
        let variance = (site.error as f64).powi(2) * young as f64 / site.bytes.max(1) as f64;
        for (gauge, bytes) in
            [(Gauge::Live(site.memory), site.bytes), (Gauge::Settled(site.memory), site.bytes.saturating_sub(young))]
        {
            let sum = sums.entry(gauge).or_default();
            *sum = (sum.0 + bytes, sum.1 + variance);
        }
    }
    let sampled = sums
        .into_iter()
        .map(|(gauge, (bytes, variance))| (gauge, (bytes, (128 * KIB).max(3 * variance.sqrt() as u64))));
    let resident = (Gauge::Resident, (usage.resident.saturating_sub(usage.files + usage.own), 2 * MIB));
    let private = usage.private.map(|private| {
        (Gauge::Private, ((private + usage.files + usage.shared + (1 << 40)).saturating_sub(usage.resident), 256 * KIB))
    });
    let counted = usage.heap_used.map(|heap| (Gauge::Counted, (heap + usage.arenas, 128 * KIB)));
    sampled.chain([resident]).chain(counted).chain(private).collect()
}
