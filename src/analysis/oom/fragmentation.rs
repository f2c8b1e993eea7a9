//! The caching allocator has enough unused memory, but not in one piece.

use super::{Case, OomCause, Origin};
use crate::analysis::thresholds::{NEGLIGIBLE, part};
use crate::knowledge::cuda;

/// Why the unused memory could not serve the request.
#[derive(Clone, Copy, Debug)]
pub enum Obstacle {
    /// The request went straight to the driver.
    Bypassed,
    /// A piece of this size would do, but is in a pool that the request cannot use.
    OtherPool(u64),
    /// The largest piece has this size.
    TooSmall(u64),
}

/// A line whose `own` bytes keep mostly empty segments, of `pinned` bytes, from being released.
#[derive(Clone, Debug)]
pub struct Pin {
    pub line: Option<Origin>,
    pub own: u64,
    pub pinned: u64,
}

pub(super) fn fits(case: &Case) -> bool {
    case.shortfall() == 0 && case.usage.unused > part(NEGLIGIBLE, case.state.device.reserved)
}

pub(super) fn diagnose(case: &Case) -> Option<OomCause> {
    let allocator = case.cache_owner().allocator.as_ref().filter(|_| fits(case))?;
    let (gap, cure) = (case.failure.largest_gap, (allocator.fragmentation_cure)(&case.state.process));
    let is_in_graphs = case.state.device.for_graphs > case.usage.unused / 2;
    let (obstacle, cure) = match case.is_direct() {
        false if gap >= case.failure.requested && is_in_graphs => (Obstacle::OtherPool(gap), cuda::GRAPH_POOL_CURE),
        true => (Obstacle::Bypassed, allocator.starvation_cure),
        false if gap >= case.failure.requested => (Obstacle::OtherPool(gap), cure),
        false => (Obstacle::TooSmall(gap), cure),
    };
    Some(OomCause::Fragmentation { reserved: case.state.device.reserved, obstacle, pins: pins(case), cure })
}

/// Each segment goes to its largest site. Lines that pin under a twentieth of what is unused are left out.
fn pins(case: &Case) -> Vec<Pin> {
    let pins = || {
        case.failure.segments.iter().filter_map(|segment| {
            let used = segment.blocks.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
            let (site, bytes) = segment.blocks.iter().max_by_key(|(_, bytes)| *bytes)?;
            (used <= segment.bytes / 2).then_some((&case.state.site(*site)?.stack, *bytes, segment.bytes))
        })
    };
    let own = case.by_line(pins().map(|(stack, bytes, _)| (stack, bytes)));
    let pinned = case.by_line(pins().map(|(stack, _, segment)| (stack, segment)));
    let large = pinned.into_iter().filter(|(_, bytes)| *bytes >= case.usage.unused / 20);
    large.filter_map(|(line, pinned)| Some(Pin { own: own.iter().find(|it| it.0 == line)?.1, line, pinned })).collect()
}
