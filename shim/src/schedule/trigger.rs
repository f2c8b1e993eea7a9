//! Says when a series deserves finer sampling and a holder search. Whether it leaks is for the CLI to judge.
//!
//! Sampling finely and searching cost too much to do for every job, and cannot be done afterwards. So each snapshot is
//! read as a few gauges, and a gauge sets a record when it beats its highest value since the warm-up by more than its
//! noise. Sampling is fine while records come. A search starts when one gauge has set three records and has twice the
//! growth that the last search saw, so searches get rarer as a leak goes on. A last one comes as the loop is left.
//!
//! ```text
//! live MiB    40   100   100   108   116   124     132   140   148     156   (end)
//!             warm-up          fine        search              search        search
//! ```

use memcreep_format::{Kind, LEAST_MARKERS, Memory, Usage};

use crate::ledger::histogram::Histogram;
use crate::ledger::sampler::Pace;
use crate::sys::{KIB, MIB, Map};

/// One or two records are single steps, such as a cache that is filled once. Three are a pattern.
pub const RECORDS: u32 = 3;
/// Smaller changes of the live bytes are buffers that come and go.
const NOISE: u64 = 128 * KIB;
/// The resident size of a healthy job moves in steps of about this size, and so does an inner loop that collects
/// results for its epoch.
const DRIFT: u64 = 8 * MIB;
/// The sampling interval is chosen to leave about this many samples in the growth. The rate then keeps its precision,
/// and the cost falls as the leak goes on.
const SAMPLES: u64 = 512;
/// A search that saw this small a part of the growth does not speak for the rest.
const OUTGROWN: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Gauge {
    Live(Memory),
    /// Live bytes that have outlasted a snapshot. Batches of varying size do not disturb it.
    Surviving(Memory),
    /// What glibc and Python have handed out. It is exact, so it shows growth that sparse samples miss.
    Counted,
    Resident,
    /// The pages that a forked process has copied, up to a constant.
    Private,
}

#[derive(Default)]
struct Track {
    first: u64,
    highest: u64,
    records: u32,
    /// The growth and the number of records at the last search.
    searched: (u64, u32),
}

impl Track {
    fn growth(&self) -> u64 {
        self.highest - self.first
    }
}

#[derive(Default)]
pub struct Trigger {
    tracks: Map<Gauge, Track>,
    snapshots: u32,
    /// The number of the snapshot that last set a record.
    latest_record: Option<u32>,
    /// The bytes of sampled sites at the first record, and how far they have risen since.
    sampled: Option<(u64, u64)>,
    /// The bytes of mappings at the latest snapshot, and at the last search.
    mapped: (u64, u64),
    pub searches: u32,
    /// The iteration of the latest record that no search has seen, and that of the last search after a loop.
    unsearched: Option<u64>,
    searched_after: u64,
}

impl Trigger {
    /// Takes in one snapshot, and says whether it calls for a search.
    pub fn observe(&mut self, iteration: u64, histogram: &Histogram, usage: &Usage, is_outermost: bool) -> bool {
        self.snapshots += 1;
        self.mapped.0 = histogram.sites.iter().filter(|site| site.kind == Kind::Mapping).map(|site| site.bytes).sum();
        let mut is_due = false;
        for (gauge, (value, noise)) in readings(histogram, usage) {
            // The first iteration is warm-up, and its blocks count as surviving one snapshot later.
            let is_warming_up = self.snapshots <= 2 + u32::from(matches!(gauge, Gauge::Surviving(_)));
            let is_new_counter = matches!(gauge, Gauge::Private | Gauge::Counted) && !self.tracks.contains_key(&gauge);
            let track = self.tracks.entry(gauge).or_default();
            if is_warming_up || is_new_counter {
                (track.first, track.highest) = (value, value);
            }
            if value < track.highest + noise {
                continue;
            }
            (track.highest, track.records, self.latest_record) = (value, track.records + 1, Some(self.snapshots));
            if track.records >= RECORDS && track.growth() >= if is_outermost { MIB } else { DRIFT } {
                // A search finds holders for samples, so the counter alone is no reason for one.
                self.unsearched = Some(iteration).filter(|_| gauge != Gauge::Counted).or(self.unsearched);
                let (growth, records) = track.searched;
                let least = if is_outermost { 2 * growth } else { (2 * growth).max(DRIFT * u64::from(RECORDS)) };
                // A search shares the pages, which blinds their gauge. So it waits until there is enough to judge by.
                let is_ready = gauge != Gauge::Private || self.snapshots as usize >= LEAST_MARKERS;
                is_due |= gauge != Gauge::Counted
                    && is_ready
                    && track.growth() >= least
                    && track.records >= records + RECORDS;
            }
        }
        if self.latest_record.is_some() {
            let sampled = histogram.sites.iter().filter(|site| site.kind.is_live() && site.error > 0);
            let now = sampled.map(|site| site.bytes).sum();
            let (first, risen) = self.sampled.get_or_insert((now, 0));
            *risen = now.saturating_sub(*first);
        }
        is_due
    }

    /// Whether a search that is due must start, whatever it costs. The first must, as the job may be killed. So must one
    /// for a pool that has far outgrown what the last one saw: after the loop, its mappings show nothing of their owner.
    pub fn is_search_owed(&self) -> bool {
        let seen = self.tracks.values().map(|track| track.searched.0).fold(DRIFT, u64::max);
        self.searches == 0 || self.mapped.0.saturating_sub(self.mapped.1) >= OUTGROWN * seen
    }

    /// Hears that the search which [`Self::observe`] called for is starting.
    pub fn search(&mut self) {
        (self.searches, self.mapped.1) = (self.searches + 1, self.mapped.0);
        self.tracks.values_mut().for_each(|track| track.searched = (track.growth(), track.records));
    }

    /// Whether any gauge has set a record.
    pub fn has_grown(&self) -> bool {
        self.latest_record.is_some()
    }

    /// Whether records still come. As many quiet snapshots as there were records, up to a pattern's worth, end that.
    pub fn is_growing(&self) -> bool {
        let records = self.tracks.values().map(|track| track.records).max().unwrap_or(0);
        self.latest_record.is_some_and(|latest| records >= RECORDS || self.snapshots - latest < records)
    }

    /// Whether to search if the loop is left after `iteration`: it can be judged, and grew in its later half.
    /// One that is entered again is searched again when its count has doubled.
    pub fn wants_last_search(&self, iteration: u64) -> bool {
        let is_recent = self.unsearched.is_some_and(|latest| 2 * latest > iteration);
        is_recent && self.snapshots as usize >= LEAST_MARKERS && iteration >= 2 * self.searched_after
    }

    /// Whether there is growth that no search has seen. The caller is to search for it now.
    pub fn take_unsearched(&mut self) -> bool {
        self.unsearched.take().is_some()
    }

    pub fn had_last_search(&mut self, iteration: u64) {
        (self.unsearched, self.searched_after) = (None, iteration);
    }

    /// How finely to sample until the next snapshot.
    pub fn pace(&self) -> Pace {
        if !self.is_growing() || self.latest_record.is_some_and(|latest| self.snapshots - latest >= RECORDS) {
            return Pace::Steady;
        }
        let growth = |gauge| self.tracks.get(&gauge).map_or(0, Track::growth);
        let is_swelling = self.tracks.get(&Gauge::Resident).is_some_and(|track| track.records > 1);
        if is_swelling && growth(Gauge::Resident) > 4 * growth(Gauge::Live(Memory::Host)) {
            return Pace::Fragmenting;
        }
        // Beside a leak of large blocks, small ones matter from about a hundredth of its size.
        let live: u64 = self.tracks.keys().filter(|it| matches!(it, Gauge::Live(_))).copied().map(growth).sum();
        let small = self.sampled.map_or(0, |(_, risen)| risen);
        if self.searches > 0 { Pace::Explained(small.max(live / 8) / SAMPLES) } else { Pace::Growing(small / SAMPLES) }
    }

    /// Whether a forked process keeps gaining pages of its own.
    pub fn copies_pages(&self) -> bool {
        self.tracks.get(&Gauge::Private).is_some_and(|track| track.records > 0)
    }
}

/// Each gauge's value and its noise.
fn readings(histogram: &Histogram, usage: &Usage) -> Map<Gauge, (u64, u64)> {
    let newest = histogram.sites.iter().filter_map(|site| site.born.last()).map(|born| born.0).max();
    let mut sums: Map<Gauge, (u64, f64)> = Map::default();
    for site in histogram.sites.iter().filter(|site| site.kind.is_live()) {
        let young = site.born.last().filter(|born| Some(born.0) == newest).map_or(0, |born| born.1);
        // The samples that both snapshots have add no error to the difference between them.
        let variance = (site.error as f64).powi(2) * young as f64 / site.bytes.max(1) as f64;
        let surviving = site.bytes.saturating_sub(young);
        for (gauge, bytes) in [(Gauge::Live(site.memory), site.bytes), (Gauge::Surviving(site.memory), surviving)] {
            let sum = sums.entry(gauge).or_default();
            *sum = (sum.0 + bytes, sum.1 + variance);
        }
    }
    let noise = |variance: f64| NOISE.max(3 * variance.sqrt() as u64);
    let sampled = sums.into_iter().map(|(gauge, (bytes, variance))| (gauge, (bytes, noise(variance))));
    let resident = (Gauge::Resident, (usage.resident.saturating_sub(usage.files + usage.own), DRIFT));
    // The offset keeps the difference above zero.
    let copied = |private: u64| (private + usage.files + usage.shared + (1 << 40)).saturating_sub(usage.resident);
    let private = usage.private.map(|private| (Gauge::Private, (copied(private), 2 * NOISE)));
    let counted = usage.heap_used.map(|heap| (Gauge::Counted, (heap + usage.arenas, NOISE)));
    sampled.chain([resident]).chain(counted).chain(private).collect()
}

#[cfg(test)]
mod tests {
    use memcreep_format::{Site, SiteId};

    use super::*;

    /// The iterations that search and those that sample finely, for live KiB and resident MiB at each.
    fn effort(sizes: impl Iterator<Item = (u64, u64)>) -> (Vec<u64>, Vec<u64>, Trigger) {
        let (mut searches, mut fine, mut trigger) = (Vec::new(), Vec::new(), Trigger::default());
        for (iteration, (live, resident)) in (0..).zip(sizes) {
            let sites = vec![Site { bytes: live * KIB, ..Site::empty(SiteId(0), Memory::Host, Kind::Heap) }];
            let histogram = Histogram { sites, sizes: Vec::new(), devices: Vec::new() };
            if trigger.observe(iteration, &histogram, &Usage { resident: resident * MIB, ..Usage::default() }, true) {
                searches.push((trigger.search(), iteration).1);
            }
            fine.extend((trigger.pace() > Pace::Steady).then_some(iteration));
        }
        (searches, fine, trigger)
    }

    #[test]
    fn a_leak_is_searched_whenever_it_has_doubled_however_slow_it_is() {
        assert_eq!(effort((0..30).map(|at| (1024 * at, 0))).0, [4, 7, 12, 22]);
        assert_eq!(effort((0..300).map(|at| (4 * at, 0))).0, [257]);
    }

    #[test]
    fn a_later_search_is_owed_only_to_mappings_that_have_outgrown_the_last() {
        let owed = |kind| {
            let mut trigger = Trigger::default();
            Vec::from_iter((0..100).filter(|at| {
                let sites = vec![Site { bytes: at * MIB, ..Site::empty(SiteId(0), Memory::Host, kind) }];
                let histogram = Histogram { sites, sizes: Vec::new(), devices: Vec::new() };
                let starts = trigger.is_search_owed() & trigger.observe(*at, &histogram, &Usage::default(), true);
                starts.then(|| trigger.search()).is_some()
            }))
        };
        assert_eq!([owed(Kind::Heap), owed(Kind::Mapping)], [vec![4], vec![4, 37]]);
    }

    #[test]
    fn one_step_is_sampled_finely_for_one_span_and_never_searched() {
        let (searches, fine, _) = effort((0..9).map(|at| (9000 * u64::from(at > 3), 0)));
        assert_eq!((searches, fine), (vec![], vec![4]));
    }

    #[test]
    fn the_resident_size_is_searched_for_only_once_it_has_passed_its_drift() {
        assert!(effort([290, 310, 311, 313, 314, 316].into_iter().map(|size| (0, size))).1.is_empty());
        let (searches, _, trigger) = effort((0..6).map(|at| (0, 300 + 16 * at)));
        assert_eq!((searches, trigger.pace()), (vec![4], Pace::Fragmenting));
    }

    #[test]
    fn a_loop_is_searched_as_it_is_left_only_if_it_was_still_growing() {
        let wants = |until: u64| effort((0..12).map(|at| (1024 * at.min(until), 0))).2.wants_last_search(11);
        assert_eq!([wants(4), wants(12)], [false, true]);
    }
}
