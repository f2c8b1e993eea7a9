//! Notices growth early, to sample more finely and to search for holders. The verdict is the CLI's, not this file's.
//!
//! Each snapshot is read as a few gauges, such as a memory's live bytes. A gauge sets a record when it beats its highest
//! value since the warm-up by more than its noise. Sampling turns fine at the first record. A search starts at the
//! third, in case the job is killed. Later ones come at growing distances, and a last one as the loop is left:
//!
//! ```text
//! live MiB    40   100   100   108   116   124     132   (end)
//!             warm-up          fine        search        search
//! ```

use memcreep_format::{LARGE_GROWTH, LEAST_MARKERS, Memory, Usage};

use crate::ledger::histogram::Histogram;
use crate::ledger::sampler::Pace;
use crate::sys::{KIB, MIB, Map};

/// The newest item often belongs to a variable of the loop, and a pile needs three more.
const RECORDS_BEFORE_SEARCH: u32 = 3;
/// A record earns fine sampling for this many spans between snapshots.
const FINE_SPANS: u32 = 3;
const MOST_SEARCHES: u32 = 12;
const LEAST_GROWTH: u64 = MIB;
/// A creep that is too slow for one span to show gets no effort until it has come this far. Many a library has one.
const LEAST_CREEP: u64 = LEAST_GROWTH / 2;
/// The resident size of healthy jobs drifts.
const LEAST_RESIDENT_GROWTH: u64 = 8 * MIB;
/// It can swing this far while the allocators hand out less than `LEAST_PINNING` more, and so nothing pins it.
const WIDEST_SWING: u64 = 64 * MIB;
const LEAST_PINNING: u64 = 16 * KIB;
/// What an inner loop collects is usually dropped when its outer loop comes round.
const LEAST_INNER_GROWTH: u64 = 32 * MIB;
/// But when it is left for the first time, the job may be about to end. A copy costs in proportion to the job's size, so
/// the growth must be this part of that too.
const LEAST_LEFT_GROWTH: u64 = 4 * MIB;
const LEFT_DIVISOR: u64 = 50;
/// Growth slower than this an iteration may be a list of losses, and is searched only once it is large.
const LEAST_RATE: u64 = 512;
/// The interval leaves about this many samples in the growth of small blocks: in what the first search will see, and then
/// in all of it. So their rate keeps its precision, and the cost falls as the leak goes on.
const SAMPLES: u64 = 512;
/// A second leak of a hundredth the size, beside one of large blocks, then has some tens.
const SAMPLES_OF_ALL: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Gauge {
    Live(Memory),
    /// Live bytes that outlasted a whole span between snapshots, which batches of varying size do not disturb.
    Settled(Memory),
    /// Live bytes in sites that have several large blocks, which no list of numbers has.
    Bulk,
    /// What glibc and Python have handed out. It is exact, so it shows growth that sparse samples miss.
    Counted,
    Resident,
    /// The pages that a forked process has copied, up to a constant.
    Private,
}

struct Track {
    first: (u64, u64),
    highest: u64,
    latest: u64,
    records: u32,
    /// How many it had set at the last search.
    searched: u32,
}

impl Track {
    fn new(iteration: u64, value: u64) -> Self {
        Self { first: (iteration, value), highest: value, latest: value, records: 0, searched: 0 }
    }
}

#[derive(Default)]
pub struct Growth {
    tracks: Map<Gauge, Track>,
    snapshots: u32,
    /// [`Gauge::Counted`] after the warm-up.
    first_counted: Option<u64>,
    /// The live bytes of sampled sites at the last three snapshots, the latest first.
    sampled: [u64; 3],
    /// Snapshots since any gauge set a record; nothing before the first one.
    quiet: Option<u32>,
    /// Whether all records so far are small, and from one snapshot. Caches and sampling errors set such a one.
    is_blip: bool,
    /// Whether the resident size has risen by more than it can drift.
    has_swollen: bool,
    searches: u32,
    /// The number of the snapshot before which no new search starts.
    rest_until: u32,
    /// The iteration of the latest record that is worth a search when the loop is left, and that of the last such search.
    unsearched: Option<u64>,
    searched_after: u64,
}

impl Growth {
    /// Takes one snapshot into account, and says whether to search now.
    pub fn observe(
        &mut self,
        iteration: u64,
        histogram: &Histogram,
        usage: &Usage,
        is_outermost: bool,
        may_search: bool,
    ) -> bool {
        self.snapshots += 1;
        let sampled = histogram.sites.iter().filter(|site| site.kind.is_live() && site.error > 0);
        self.sampled = [sampled.map(|site| site.bytes).sum(), self.sampled[0], self.sampled[1]];
        // The first iteration is warm-up.
        if self.snapshots == 1 {
            return false;
        }
        self.quiet = self.quiet.map(|quiet| quiet + 1);
        let mut is_blip = self.quiet.is_none();
        let counted = counted(usage);
        self.first_counted = self.first_counted.or(counted);
        let is_level = counted.zip(self.first_counted).is_some_and(|(now, first)| now < first + LEAST_PINNING);
        let drift = if is_level { WIDEST_SWING } else { LEAST_RESIDENT_GROWTH };
        let least = if is_outermost { LEAST_GROWTH } else { LEAST_INNER_GROWTH };
        let mut records = 0;
        for (gauge, (value, margin)) in readings(histogram, usage) {
            let start = if self.snapshots == 2 || matches!(gauge, Gauge::Private | Gauge::Counted) { value } else { 0 };
            let track = self.tracks.entry(gauge).or_insert(Track::new(iteration, start));
            // What the warm-up allocated settles one snapshot later.
            if matches!(gauge, Gauge::Settled(_)) && self.snapshots == 3 {
                *track = Track::new(iteration, value);
            }
            let rise = value.saturating_sub(std::mem::replace(&mut track.latest, value));
            if value < track.highest + margin {
                continue;
            }
            (track.highest, track.records) = (value, track.records + 1);
            let added = value - track.first.1;
            let is_large = added >= (usage.limit / 20).min(LARGE_GROWTH) / 2;
            if added >= LEAST_RATE * (iteration - track.first.0) || is_large || gauge == Gauge::Bulk {
                let drifts = gauge == Gauge::Resident && (added < drift || track.records == 1);
                let creeps = added < LEAST_CREEP && rise * u64::from(FINE_SPANS) < margin;
                if !drifts && !creeps {
                    is_blip &= added < LEAST_GROWTH;
                    self.has_swollen |= gauge == Gauge::Resident;
                    (self.quiet, self.is_blip) = (Some(0), is_blip);
                }
                // A search shares the pages and so blinds this gauge. It waits until the CLI has enough to judge by.
                let ready = gauge != Gauge::Private || self.snapshots as usize >= LEAST_MARKERS;
                let counts = ready && !drifts && gauge != Gauge::Counted;
                if counts && added >= least {
                    records = records.max(track.records - track.searched);
                }
                if counts
                    && added >= least.min(LEAST_LEFT_GROWTH.max(usage.resident / LEFT_DIVISOR))
                    && track.records >= RECORDS_BEFORE_SEARCH
                {
                    self.unsearched = Some(iteration);
                }
            }
        }
        let is_rested = self.snapshots >= self.rest_until && self.searches < MOST_SEARCHES;
        let due = may_search && records >= RECORDS_BEFORE_SEARCH && is_rested;
        if due {
            self.searches += 1;
            self.tracks.values_mut().for_each(|track| track.searched = track.records);
            self.rest_until = self.snapshots * (self.searches + 1).min(4);
        }
        due
    }

    pub fn searches(&self) -> u32 {
        self.searches
    }

    /// Whether any gauge has set a record, other than a blip that the next snapshot did not bear out.
    pub fn has_stirred(&self) -> bool {
        self.quiet.is_some_and(|quiet| quiet == 0 || !self.is_blip)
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
        let added = |gauge| self.tracks.get(&gauge).map_or(0, |track| track.highest - track.first.1);
        match self.quiet {
            Some(FINE_SPANS..) => Pace::Steady,
            _ if !self.has_stirred() => Pace::Steady,
            _ if self.has_swollen && added(Gauge::Resident) > 4 * added(Gauge::Live(Memory::Host)) => Pace::Fragmenting,
            _ if self.searches > 0 => {
                let live = self.tracks.keys().filter(|gauge| matches!(gauge, Gauge::Live(_)));
                let small = added(Gauge::Live(Memory::Host)).saturating_sub(added(Gauge::Bulk));
                Pace::Explained((small / SAMPLES).max(live.copied().map(added).sum::<u64>() / SAMPLES_OF_ALL))
            }
            _ => {
                // A single step, or a swing, says nothing of the next span.
                let [latest, before, earliest] = self.sampled;
                let rise = latest.saturating_sub(before).min(before.saturating_sub(earliest));
                Pace::Growing(rise * u64::from(RECORDS_BEFORE_SEARCH) / SAMPLES)
            }
        }
    }

    /// Whether live bytes have risen since the warm-up by enough for the CLI to want the dumps.
    pub fn has_grown(&self) -> bool {
        let is_live = |gauge: &Gauge| matches!(gauge, Gauge::Live(_));
        self.tracks.iter().any(|(gauge, track)| is_live(gauge) && track.highest - track.first.1 >= LEAST_GROWTH)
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
        if site.error == 0 && site.blocks >= LEAST_MARKERS as u64 {
            sums.entry(Gauge::Bulk).or_default().0 += site.bytes;
        }
    }
    let sampled = sums
        .into_iter()
        .map(|(gauge, (bytes, variance))| (gauge, (bytes, (128 * KIB).max(3 * variance.sqrt() as u64))));
    let resident = (Gauge::Resident, (usage.resident.saturating_sub(usage.files + usage.own), 2 * MIB));
    let private = usage.private.map(|private| {
        (Gauge::Private, ((private + usage.files + usage.shared + (1 << 40)).saturating_sub(usage.resident), 256 * KIB))
    });
    let counted = counted(usage).map(|bytes| (Gauge::Counted, (bytes, 128 * KIB)));
    sampled.chain([resident]).chain(counted).chain(private).collect()
}

fn counted(usage: &Usage) -> Option<u64> {
    usage.heap_used.map(|heap| heap + usage.arenas)
}

#[cfg(test)]
mod tests {
    use memcreep_format::{Kind, Site, SiteId};

    use super::*;

    /// Whether any of the snapshots starts a search, and the finest pace. Sizes are resident MiB and heap KiB.
    fn reaction(sizes: impl Iterator<Item = (u64, u64)>) -> (bool, Pace) {
        let (mut growth, mut found) = (Growth::default(), (false, Pace::Steady));
        let nothing = Histogram { sites: Vec::new(), sizes: Vec::new(), devices: Vec::new() };
        for (iteration, (resident, heap)) in (0..).zip(sizes) {
            let usage =
                Usage { resident: resident * MIB, heap_used: Some(heap * KIB), limit: 1 << 34, ..Usage::default() };
            found = (growth.observe(iteration, &nothing, &usage, true, true) || found.0, found.1.max(growth.pace()));
        }
        found
    }

    #[test]
    fn a_resident_size_that_drifts_or_swings_costs_nothing() {
        assert_eq!(
            reaction([290, 310, 311, 313, 314, 316].into_iter().zip((9000..).step_by(30))),
            (false, Pace::Steady)
        );
        assert_eq!(reaction([450, 480, 490, 484, 499, 492].into_iter().zip(9000..)), (false, Pace::Steady));
    }

    #[test]
    fn a_drift_beside_small_growth_is_not_taken_for_fragmentation() {
        let resident = [600, 601, 601, 604, 604, 604, 607, 607, 607, 607];
        assert_eq!(reaction(resident.into_iter().zip((9000..).step_by(60))), (false, Pace::Growing(0)));
    }

    #[test]
    fn a_slow_creep_is_sampled_finely_from_half_a_mebibyte() {
        let creep = |spans| reaction((0..spans).map(|step| (600, 9000 + 20 * step)));
        assert_eq!([creep(29), creep(30)], [(false, Pace::Steady), (false, Pace::Growing(0))]);
    }

    #[test]
    fn a_few_blocks_that_pin_much_are_searched_for() {
        assert_eq!(reaction((0..6).map(|step| (300 + 16 * step, 9000 + 20 * step))), (true, Pace::Fragmenting));
        assert_eq!(reaction((0..8).map(|step| (300 + 16 * step, 9000))), (true, Pace::Fragmenting));
    }

    #[test]
    fn a_loop_is_searched_as_it_is_left_only_if_it_was_still_growing() {
        let nothing = Histogram { sites: Vec::new(), sizes: Vec::new(), devices: Vec::new() };
        let wants = |until: u64| {
            let mut growth = Growth::default();
            for iteration in 0..12 {
                let usage = Usage { resident: 32 * MIB * iteration.min(until), limit: 1 << 34, ..Usage::default() };
                growth.observe(iteration, &nothing, &usage, true, false);
            }
            growth.wants_last_search(11)
        };
        assert_eq!([wants(4), wants(12)], [false, true]);
    }

    #[test]
    fn sampling_widens_with_the_growth_once_that_has_been_searched_for() {
        let track = |added| Track { highest: added, records: 3, ..Track::new(0, 0) };
        let pace = |searches, small: u64, large: u64| {
            let tracks = [(Gauge::Live(Memory::Host), track(small + large)), (Gauge::Bulk, track(large))];
            Growth { tracks: Map::from_iter(tracks), quiet: Some(0), searches, ..Growth::default() }.pace()
        };
        let paces = [pace(0, 64 * MIB, 0), pace(1, 64 * MIB, 0), pace(1, 0, 64 * MIB)];
        assert_eq!(paces, [Pace::Growing(0), Pace::Explained(128 * KIB), Pace::Explained(16 * KIB)]);
    }

    #[test]
    fn growth_that_repeats_is_sampled_by_its_pace_and_a_single_step_finely() {
        let pace = |sizes: [u64; 3]| {
            let (mut growth, usage) = (Growth::default(), Usage { limit: 1 << 34, ..Usage::default() });
            for (iteration, size) in (0..).zip(sizes) {
                let site = Site { bytes: size * MIB, error: KIB, ..Site::empty(SiteId(0), Memory::Host, Kind::Heap) };
                let histogram = Histogram { sites: vec![site], sizes: Vec::new(), devices: Vec::new() };
                growth.observe(iteration, &histogram, &usage, true, false);
            }
            growth.pace()
        };
        assert_eq!([pace([10, 15, 20]), pace([10, 10, 20])], [Pace::Growing(30 * KIB), Pace::Growing(0)]);
    }

    #[test]
    fn a_small_record_that_stands_alone_is_looked_at_for_one_span() {
        let nothing = Histogram { sites: Vec::new(), sizes: Vec::new(), devices: Vec::new() };
        let fine_spans = |heap: [u64; 8]| {
            let mut growth = Growth::default();
            let is_fine = |(iteration, heap): &(u64, u64)| {
                let usage = Usage { heap_used: Some(heap * KIB), limit: 1 << 34, ..Usage::default() };
                growth.observe(*iteration, &nothing, &usage, true, true);
                growth.pace() == Pace::Growing(0)
            };
            Vec::from_iter((0..).zip(heap).filter(is_fine).map(|(iteration, _)| iteration))
        };
        assert_eq!(fine_spans([0, 0, 200, 200, 200, 200, 200, 200]), [2]);
        assert_eq!(fine_spans([0, 0, 200, 200, 400, 400, 400, 400]), [2, 4, 5, 6]);
        assert_eq!(fine_spans([0, 0, 2000, 2000, 2000, 2000, 2000, 2000]), [2, 3, 4]);
    }

    #[test]
    fn growth_that_no_sample_has_met_makes_sampling_finer() {
        assert_eq!(reaction((0..3).map(|step| (300, 9000 + 500 * step))), (false, Pace::Growing(0)));
    }
}
