//! Chooses which small host blocks to record. May not allocate or lock.
//!
//! Each thread draws points on its stream of allocated bytes, as a Poisson process, and records the blocks that they
//! fall in. A block of `size` bytes is thus recorded with probability `1 - exp(-size / interval)`, and stands for the
//! inverse of that many blocks. Every sample keeps its own weight, so the interval can change without bias.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::sys::thread::Thread;
use crate::sys::{self, KIB, MIB, switch};

/// Blocks of this size and up are always recorded.
pub const LARGE: usize = 64 << 10;
const COARSEST: u64 = MIB;
const BATCH: u32 = 32;
/// Once memory grows, the interval takes at least this many samples to double, however fast they come. Otherwise a loop
/// that lasts milliseconds would have iterations without any. That is 2,048 samples in the life of a process.
const GROWING_BATCH: u64 = 256;
/// Samples are spaced by a thread's CPU time, so that their share of it does not rise on a crowded machine. But they also
/// bring the timer's and a parent's markers, so a thread that mostly waits is taken to work this part of the time.
const LEAST_BUSY_DIVISOR: u64 = 4;
const FINE: u64 = 4 * KIB;
/// The interval widens in proportion once this many blocks are live, which bounds the ledger's memory.
const COMFORTABLE_BLOCKS: u64 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    /// Before the first marker: imports allocate much, from many sites, and none of it is a leak.
    Starting,
    /// A forked child before its first marker. Most are workers that never see one.
    Forked,
    Steady,
    /// Growth that has been searched for, and is so large that this interval measures it well.
    Explained(u64),
    /// Growth that has yet to be searched for, with the interval that its pace allows.
    Growing(u64),
    /// The process grows and its live blocks do not, as when small ones pin free space.
    Fragmenting,
    Exact,
}

static FINEST: AtomicU64 = AtomicU64::new(512 * KIB);
/// The CPU time that a thread aims to leave between samples.
static PERIOD_NANOS: AtomicU64 = AtomicU64::new(200_000);
static FORKED: AtomicBool = AtomicBool::new(false);
static GROWS: AtomicBool = AtomicBool::new(false);
static GROWING_SAMPLES: AtomicU64 = AtomicU64::new(0);
static EVERY_ALIGNED: AtomicBool = AtomicBool::new(false);
const EXACT: u64 = 0;
/// Zero unless a seed was given. Each thread that starts sampling moves it on.
static SEED: AtomicU64 = AtomicU64::new(0);

/// Makes the draws follow from `seed`. The intervals still follow the job's speed.
pub fn set_seed(seed: u64) {
    SEED.store(seed << 1 | 1, Relaxed);
}

pub fn set_pace(pace: Pace, live_blocks: usize) {
    let crowding = 1 + live_blocks as u64 / COMFORTABLE_BLOCKS;
    let (finest, period) = match pace {
        Pace::Starting => (512 * KIB, 1_000_000),
        Pace::Forked => (32 * KIB, 10_000_000),
        Pace::Steady => ((16 * KIB * crowding * crowding).min(COARSEST), 6_000_000),
        Pace::Fragmenting => ((FINE * crowding * crowding).min(COARSEST), 120_000),
        Pace::Explained(interval) | Pace::Growing(interval) => {
            (interval.max(FINE * crowding * crowding).min(COARSEST), 120_000)
        }
        Pace::Exact => (EXACT, 0),
    };
    FINEST.store(finest, Relaxed);
    PERIOD_NANOS.store(period, Relaxed);
    FORKED.store(pace == Pace::Forked, Relaxed);
    GROWS.store(pace > Pace::Steady, Relaxed);
    EVERY_ALIGNED.store(pace == Pace::Fragmenting && crowding == 1, Relaxed);
}

/// Aligned blocks are mostly tensors' data. While the heap fragments all are recorded, for a kept scalar tensor is too small
/// to be sampled, yet can pin much more.
#[inline(always)]
pub fn wants_every_aligned() -> bool {
    EVERY_ALIGNED.load(Relaxed)
}

/// The fast path: whether this block needs no further thought.
#[inline(always)]
pub fn skips(thread: &Thread, size: usize) -> bool {
    let left = thread.countdown.get();
    let skip = size < LARGE && (size as u64) < left;
    if skip {
        thread.countdown.set(left - size as u64);
    }
    skip
}

/// For a block that [`skips`] did not skip: how many blocks it stands for, if it is to be recorded.
pub fn weigh(thread: &Thread, size: usize) -> Option<f32> {
    let finest = FINEST.load(Relaxed);
    if switch::is_off() {
        thread.countdown.set(u64::MAX);
        return None;
    }
    if finest == EXACT || size >= LARGE {
        return Some(1.0);
    }
    if thread.interval.get() == 0 {
        restart(thread);
        if skips(thread, size) {
            return None;
        }
    }
    let weight = weight(size, thread.interval.get());
    draw(thread, adapt(thread).min(widest()).max(finest));
    Some(weight)
}

/// Moves this thread to the current pace now, rather than at its next sample.
pub fn restart(thread: &Thread) {
    let now = sys::now().as_nanos() as u64;
    let seeded = SEED.fetch_update(Relaxed, Relaxed, |seed| (seed != 0).then(|| seed.wrapping_add(1 << 32)));
    thread.random.set(seeded.unwrap_or(now ^ (thread.id() as u64).rotate_left(32)));
    begin_batch(thread, now);
    match FINEST.load(Relaxed) {
        EXACT => thread.countdown.set(0),
        finest => draw(thread, finest),
    }
}

/// The `libm` crate spares every process of the job the loading of the C library of that name.
fn weight(size: usize, interval: u64) -> f32 {
    (-1.0 / libm::expm1(-(size.max(1) as f64) / interval as f64)) as f32
}

/// Counts a sample, and gives the limit that [`GROWING_BATCH`] sets on the next interval.
fn widest() -> u64 {
    let interval = FINE << (GROWING_SAMPLES.load(Relaxed) / GROWING_BATCH).min(COARSEST.ilog2().into());
    if interval >= COARSEST || !GROWS.load(Relaxed) {
        return u64::MAX;
    }
    GROWING_SAMPLES.fetch_add(1, Relaxed);
    interval
}

/// The interval that would have spread the last batch of samples one period apart.
fn adapt(thread: &Thread) -> u64 {
    let samples = thread.batch_samples.get() + 1;
    let now = sys::now().as_nanos() as u64;
    let (elapsed, period) = (now - thread.batch_start.get(), PERIOD_NANOS.load(Relaxed));
    // A worker may be gone before small steps have found its interval, and it is sampled mainly to notice markers.
    let (batch, widening, coarsest) =
        if FORKED.load(Relaxed) { (BATCH / 4, 16, 4 * COARSEST) } else { (BATCH, 2, COARSEST) };
    if samples < batch && elapsed < u64::from(batch) * period {
        thread.batch_samples.set(samples);
        return thread.interval.get();
    }
    let (worked, interval) = (begin_batch(thread, now).max(elapsed / LEAST_BUSY_DIVISOR), thread.interval.get());
    (interval * u64::from(samples) * period / worked.max(1)).min(interval * widening).min(coarsest)
}

/// Returns the CPU time that the thread has used since the last batch began.
fn begin_batch(thread: &Thread, now: u64) -> u64 {
    let used = sys::thread_time().as_nanos() as u64;
    thread.batch_start.set(now);
    thread.batch_samples.set(0);
    used.saturating_sub(thread.batch_cpu_time.replace(used))
}

fn draw(thread: &Thread, interval: u64) {
    // SplitMix64.
    thread.random.set(thread.random.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
    let mut bits = thread.random.get();
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    let uniform = (((bits ^ (bits >> 31)) >> 11) + 1) as f64 / (1u64 << 53) as f64;
    thread.interval.set(interval);
    thread.countdown.set((-libm::log(uniform) * interval as f64) as u64 + 1);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The estimate of a stream's bytes, and its stated standard error, while the interval keeps changing.
    fn estimate(seed: u64, sizes: &[usize], repeats: usize) -> (f64, f64) {
        let thread = Thread::default();
        thread.random.set(seed);
        draw(&thread, 16 * KIB);
        let (mut total, mut variance, mut samples) = (0.0, 0.0, 0);
        for &size in sizes.iter().cycle().take(sizes.len() * repeats).filter(|size| !skips(&thread, **size)) {
            let weight = f64::from(weight(size, thread.interval.get()));
            total += weight * size as f64;
            variance += weight * (weight - 1.0) * (size * size) as f64;
            samples += 1;
            draw(&thread, (4 * KIB) << (samples / 8 % 4));
        }
        (total, variance.sqrt())
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn estimates_stay_inside_their_stated_error(seed: u64, sizes in prop::collection::vec(200..LARGE, 1..20)) {
            let truth = (sizes.iter().sum::<usize>() * 5000) as f64;
            let (total, error) = estimate(seed, &sizes, 5000);
            prop_assert!((total - truth).abs() <= 4.0 * error, "{total} ± {error} for {truth}");
        }
    }

    #[test]
    fn estimates_are_unbiased_and_their_error_is_honest() {
        let sizes = [24, 200, 3000, 40_000];
        let truth = (sizes.iter().sum::<usize>() * 50) as f64;
        let runs: Vec<_> = (0..4000).map(|seed| estimate(seed * 7919, &sizes, 50)).collect();
        let mean = runs.iter().map(|run| run.0).sum::<f64>() / runs.len() as f64;
        let inside = runs.iter().filter(|(total, error)| (total - truth).abs() <= 2.0 * error).count();
        assert!((mean / truth - 1.0).abs() < 0.003, "{mean} for {truth}");
        assert!((3680..3920).contains(&inside), "{inside} of 4000 within two errors");
    }

    #[test]
    fn time_without_the_processor_counts_for_a_quarter() {
        let thread = Thread::default();
        let aim = u64::from(BATCH) * PERIOD_NANOS.load(Relaxed);
        let start = sys::now().as_nanos() as u64 - 40 * aim;
        begin_batch(&thread, start);
        thread.batch_samples.set(BATCH - 1);
        thread.interval.set(COARSEST);
        let interval = adapt(&thread);
        assert_eq!(interval, COARSEST * aim / ((thread.batch_start.get() - start) / 4));
    }

    #[test]
    fn large_blocks_are_never_skipped() {
        let thread = Thread::default();
        thread.countdown.set(u64::MAX);
        assert!(skips(&thread, LARGE - 1));
        assert!(!skips(&thread, LARGE));
    }
}
