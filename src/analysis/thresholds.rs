//! Every number that the analysis judges by, each with its reason. `docs/verdict.md` states the rules in words.
//!
//! Before adding one, ask what evidence was missing.

pub use memcreep_format::{LARGE_GROWTH, LEAST_MARKERS};

use crate::units::{KIB, MIB};

// Phases.

/// Loops overlap by chance at their ends. One that shares more of its time with a better one ran beside it.
pub const BESIDE_SHARE: f64 = 0.1;
/// Time outside any loop may be work, but is as often plotting or saving, so it counts for this much against a loop's.
pub const UNMARKED_WEIGHT: f64 = 0.25;
/// Training is a warm-up when the training that follows lasts this many times as long.
pub const WARM_UP_FACTOR: f64 = 10.0;
/// A loop that takes under this share of the main phase, and under `BRIEF_SECONDS`, is one action, such as copying a
/// model layer by layer.
pub const BRIEF_SHARE: f64 = 0.01;
pub const BRIEF_SECONDS: f64 = 1.0;
/// The share in its place for a loop that the main phase ran again and again, such as one over a model's layers.
pub const ROUTINE_SHARE: f64 = 0.1;
/// Less time than this outside any loop, or in a process without a training loop, is loading, plotting or saving.
pub const LASTING_SECONDS: f64 = 10.0;

// The model of growth.

/// Steady growth rises in each of this many equal parts of its stretch. With fewer, one or two steps would pass.
pub const PARTS: usize = 4;
/// Each part must bring this share of the whole, or noise on a level would count as a rise.
pub const LEAST_PART_SHARE: f64 = 0.05;
/// A rise at the end that spans less of the run, and under `3 * PARTS` markers, may be one tooth of a saw.
pub const LEAST_STRETCH_SHARE: f64 = 0.1;
/// A rise slower than this share of the usual rate is a pause.
pub const PAUSE_SHARE: f64 = 0.1;
/// Growth must be this many times the largest fall, which shows how far the memory swings without leaking.
pub const SWING_FACTOR: f64 = 2.0;
/// Growth must be this many standard errors of sampling.
pub const ERRORS: f64 = 3.0;
/// A change under this share of all the growth is no step. It leaves the last six steps of an array that doubles.
pub const LEAST_STEP_SHARE: f64 = 1.0 / 64.0;
/// Growth comes in steps when everything else together moves by less than this share of it.
pub const MOST_DRIFT_SHARE: f64 = 0.25;
/// Containers multiply their capacity by 1.5 or by 2. Those that add an eighth look steady anyway.
pub const LEAST_DOUBLING: f64 = 1.4;
/// Steps are alike when their sizes, and their distances, are within this factor of each other.
pub const ALIKE_FACTOR: f64 = 2.0;
/// Steps have stopped once the next is overdue by this factor. Dumps can be a quarter of the run apart.
pub const OVERDUE_FACTOR: f64 = 1.5;

// What counts as a leak.

/// Caches and lazy imports add a few MiB to healthy jobs. This is the default of `--min-growth`.
pub const MIN_GROWTH: f64 = 4.0 * MIB;
/// Less in an iteration is a few numbers, as in a list of losses. This is the default of `--min-rate`.
pub const MIN_RATE: f64 = KIB;
/// Growth that has taken this share of the memory is a leak however slow it is.
pub const LARGE_SHARE: f64 = 0.05;
/// Less growth than this is not mentioned, as one sampled block can stand for it.
pub const NOTABLE: f64 = MIB;
/// A worker's growth is judged together with its fellows', of which there may be this many.
pub const MOST_WORKERS: f64 = 16.0;
/// By chance, one of many noisy lines rises for a few markers. For half the run and this many markers, it does not.
pub const LEAST_LONE_MARKERS: usize = 6;

// Holders and lines.

/// Blocks of two ages are this iteration's and the last one's. With three, something piles up.
pub const LEAST_AGES: u32 = 3;
/// One item may be made on both sides of a marker, or share a part with the item before it.
pub const ONE_AGE: f32 = 2.0;
/// A bounded container explains growth of up to this many times its size, as its items differ and are sampled.
pub const BOUND_FACTOR: f64 = 1.25;
/// Reference counts are what a worker copies when small objects are this share of it. Their pages hold others too.
pub const LEAST_OBJECT_SHARE: f64 = 0.1;
/// Blocks pin free space when they are at most this share of it. Larger ones only move about, as the best few do.
pub const PINNING_SHARE: f64 = 0.25;
/// Less growth in a holder's own bytes is batches of different sizes, or sampling.
pub const LEAST_HOLDER_BYTES: u64 = 256 << 10;
/// Something that is added to only now and then shows against an older search. Up to this many are compared
/// with the latest.
pub const MOST_COMPARED: usize = 3;
/// The path to the memory goes on while one child has this share of it. Under half, so that one of two twins is taken.
pub const HEAVY_SHARE: f64 = 0.4;
/// Roughly what one node of an autograd graph takes in small blocks.
pub const NODE_BYTES: f64 = 700.0;
/// A larger block of a tensor library would have been matched with its tensor.
pub const SMALL_BLOCK: f64 = 16.0 * KIB;
/// When no holder leaks enough alone, the largest speaks for them all if it has this share.
pub const SPEAKING_SHARE: f64 = 1.0 / 3.0;
/// Naming a variable reads its module's symbols, so only this many of a leak's origins are named.
pub const MOST_NAMED: usize = 24;
/// Lines that add less than this share of a leak are left out: among sampled blocks they may be noise.
pub const LEAST_LINE_SHARE: f64 = 0.002;
/// Weights are a small part of what a discarded model leaves behind, but no other leak makes any.
pub const LEAST_WEIGHTS_SHARE: f64 = 0.01;
/// A leak is native when this share of it is in blocks that Python's allocator did not make.
pub const NATIVE_SHARE: f64 = 0.8;

/// A pool may add a worker or two as it warms up. More threads or processes than this, added steadily, pile up.
pub const LEAST_OFFSPRING: f64 = 3.0;
/// A line can have started the threads that pile up if it starts at least this share of them.
pub const STARTING_SHARE: f64 = 0.5;
/// Less growth in the pages of mapped files is the job's libraries, as more of their code runs.
pub const LEAST_MAPPED_GROWTH: f64 = 32.0 * MIB;

// Comparing two runs.

/// A diff looks at hundreds of lines, so a change must be more standard errors than one growth must.
pub const CHANGE_ERRORS: f64 = 4.0;
/// Two runs of one program differ by this much on a line, in buffers and in the order of their imports.
pub const LEAST_LINE_CHANGE: f64 = 512.0 * KIB;
/// Rates and peaks are the same while the larger is within this factor of the smaller.
pub const SAME_FACTOR: f64 = 1.25;

// Peaks, and running out.

/// Lines that hold less of a peak than this share are left out.
pub const LEAST_PEAK_SHARE: f64 = 0.01;

// Devices.

/// A framework takes this much for itself outside its allocator.
pub const HOUSEKEEPING_BYTES: u64 = 16 << 20;
/// PyTorch rounds a request up to a segment of as much as 20 MiB, and the driver keeps a little back.
pub const ROUNDING_BYTES: u64 = 64 << 20;
/// A context with all its kernels loaded stays under about this.
pub const LARGEST_CONTEXT: u64 = 1 << 30;
/// A leak under a twentieth of the room is not what filled it.
pub const LEAK_DIVISOR: u64 = 20;
/// Every allocator wastes a little. Under a tenth of what it has reserved, the job is simply too large.
pub const WASTE_DIVISOR: u64 = 10;
/// Other processes, or one pass's activations, are to blame from a quarter of the memory up.
pub const BLAME_DIVISOR: u64 = 4;
/// For a framework that always has a limit: with under a fifth of the card free, the card is as good as full.
pub const FULL_DIVISOR: u64 = 5;
/// A survey of the card this many seconds from a moment still speaks of it.
pub const RECENT_SECONDS: f64 = 30.0;
/// How far the times of two processes may disagree.
pub const CLOCK_SECONDS: f64 = 0.05;
