//! The job still had memory that it no longer needed, and that would have covered the request.

use super::{Case, OomCause};
use crate::analysis::inventory::Inventory;
use crate::analysis::thresholds::{LARGE_SHARE, NEGLIGIBLE, part};

pub(super) fn diagnose(case: &Case) -> Option<OomCause> {
    would_have_covered(case.holders?, case.failure.requested, case.shortfall()).then_some(OomCause::Retained)
}

/// `shortfall` is what the request lacked. A little that is spare may cover it, and the next request would fail instead,
/// so it must also be a real part of what was live.
pub fn would_have_covered(inventory: &Inventory, requested: u64, shortfall: u64) -> bool {
    let spare = inventory.spare().map(|row| row.bytes).fold(0, u64::saturating_add);
    let is = |share| spare >= part(share, inventory.bytes());
    spare >= requested && is(LARGE_SHARE) || spare >= shortfall && shortfall > 0 && is(NEGLIGIBLE)
}
