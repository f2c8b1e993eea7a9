//! The job needs more at once than there is.

use memcreep_format::Purpose;

use super::{Case, OomCause};
use crate::analysis::inventory::Inventory;
use crate::analysis::thresholds::{SUBSTANTIAL, part};
use crate::knowledge::Framework;

/// What took the room, which decides the fix.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// The one request is larger than the card.
    OneRequest,
    /// A validation pass keeps this much in its graph.
    Validation(u64),
    Limit(&'static Framework),
    Overhead,
    Model,
    Activations,
    Other,
}

pub(super) fn diagnose(case: &Case) -> OomCause {
    let parts = case.holders.map(Inventory::by_purpose).unwrap_or_default();
    let live_bytes = case.state.device.allocated + case.state.device.direct;
    OomCause::Peak { need: need(case, &parts, live_bytes), live_bytes, parts, live: case.live_lines() }
}

fn need(case: &Case, parts: &[(Purpose, u64)], live: u64) -> Need {
    let of_model = |purpose: &Purpose| !matches!(purpose, Purpose::Activations | Purpose::KvCache | Purpose::Other);
    let model: u64 = parts.iter().filter(|(purpose, _)| of_model(purpose)).map(|(_, bytes)| bytes).sum();
    let is_too_large = case.failure.requested > case.capacity() && case.usage.capacity.is_some();
    let special = is_too_large.then_some(Need::OneRequest).or_else(|| validation(case, parts).map(Need::Validation));
    special.or(case.limiter().map(Need::Limit)).unwrap_or(match parts.first() {
        _ if case.usage.overhead.is_some_and(|overhead| overhead > case.capacity() / 2) => Need::Overhead,
        _ if model > live / 3 * 2 => Need::Model,
        Some((Purpose::Activations, _)) => Need::Activations,
        _ => Need::Other,
    })
}

/// The activations, if they are large and autograd was recording a model that had been put into its mode for evaluation.
fn validation(case: &Case, parts: &[(Purpose, u64)]) -> Option<u64> {
    case.holders.filter(|holders| holders.is_evaluating == Some(true) && case.failure.autograd == Some(true))?;
    let (_, bytes) = parts.iter().find(|(purpose, _)| *purpose == Purpose::Activations)?;
    Some(*bytes).filter(|bytes| *bytes >= part(SUBSTANTIAL, case.state.taken()))
}
