//! Every number that the analysis judges by, each with its reason. `docs/verdict.md` states the rules in words.
//!
//! Before adding one, ask what evidence was missing.

pub use memcreep_format::LEAST_MARKERS;

use crate::units::{KIB, MIB};

// Proportions. The rules are not tuned one by one: each takes the one of these that its sentence would use.

/// A part this small is a trace, which is worth noticing only if nothing else could leave it.
pub const TRACE: f64 = 0.01;
/// A part this small does not change what is true of the whole.
pub const NEGLIGIBLE: f64 = 0.1;
/// A part this large does.
pub const SUBSTANTIAL: f64 = 0.25;
/// A part this large can stand for the whole. It is under a half, so that one of two twins can.
pub const LEADING: f64 = 1.0 / 3.0;
/// Two quantities within this factor of each other are alike.
pub const ALIKE: f64 = 2.0;
/// One or two of anything can be chance or a warm-up. This many rises, ages or extra threads are a pattern.
pub const REPEATS: usize = 3;

// Sampling.

/// Growth must be this many standard errors.
pub const ERRORS: f64 = 3.0;
/// A diff looks at hundreds of lines, so a change there must be more of them.
pub const CHANGE_ERRORS: f64 = 4.0;
/// Less growth than this is not mentioned, as one sampled block can stand for it.
pub const NOTABLE: f64 = MIB;

// What counts as a leak.

/// Caches and lazy imports add a few MiB to healthy jobs. This is the default of `--min-growth`.
pub const MIN_GROWTH: f64 = 4.0 * MIB;
/// Less in an iteration is a few numbers, as in a list of losses. This is the default of `--min-rate`.
pub const MIN_RATE: f64 = KIB;
/// Growth of this size matters whatever it is made of. A million floats in a list take a quarter of it.
pub const LARGE_GROWTH: f64 = 128.0 * MIB;
/// Growth that has taken this share of the memory is a leak however slow it is, and can be why it ran out.
pub const LARGE_SHARE: f64 = 0.05;
/// A worker's growth is judged together with its fellows', of which there may be this many.
pub const MOST_WORKERS: f64 = 16.0;
/// Less time than this outside any loop is loading, plotting or saving.
pub const LASTING_SECONDS: f64 = 10.0;

// Holders and lines.

/// A holder's own bytes change by this much through batches of different sizes, or through sampling.
pub const HOLDER_NOISE: u64 = 256 << 10;
/// Roughly what one node of an autograd graph takes in small blocks.
pub const NODE_BYTES: f64 = 700.0;
/// A search matches larger blocks with their objects. Smaller ones may be parts of native objects, which it cannot.
pub const SMALL_BLOCK: f64 = 16.0 * KIB;
/// Naming a variable reads its module's symbols, so only this many of a leak's origins are named.
pub const MOST_NAMED: usize = 24;
/// A list of lines or of a path's steps is cut off here.
pub const MOST_LISTED: usize = 10;

// Devices.

/// A framework takes this much for itself outside its allocator.
pub const HOUSEKEEPING_BYTES: u64 = 16 << 20;
/// PyTorch rounds a request up to a segment of as much as 20 MiB, and the driver keeps a little back.
pub const ROUNDING_BYTES: u64 = 64 << 20;
/// A context with all its kernels loaded stays under about this.
pub const LARGEST_CONTEXT: u64 = 1 << 30;
/// A survey of the card this many seconds from a moment still speaks of it.
pub const RECENT_SECONDS: f64 = 30.0;
/// How far the times of two processes may disagree.
pub const CLOCK_SECONDS: f64 = 0.05;

/// A share of so many bytes.
pub fn part(share: f64, bytes: u64) -> u64 {
    (bytes as f64 * share) as u64
}
