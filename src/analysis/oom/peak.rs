//! The job needs more at once than there is.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Case, OomCause, Purpose, validation};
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
    let mut sums: BTreeMap<Purpose, u64> = BTreeMap::new();
    for held in case.state.live.iter().filter(|held| held.bytes > 0) {
        *sums.entry(Purpose::of(&held.stack)).or_default() += held.bytes;
    }
    let mut parts: Vec<_> = sums.into_iter().collect();
    parts.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let live_bytes = case.state.device.allocated + case.state.device.direct;
    OomCause::Peak { need: need(case, &parts, live_bytes), live_bytes, parts, live: case.live_lines() }
}

fn need(case: &Case, parts: &[(Purpose, u64)], live: u64) -> Need {
    let of_model = |purpose: &Purpose| !matches!(purpose, Purpose::Activations | Purpose::Other);
    let model: u64 = parts.iter().filter(|(purpose, _)| of_model(purpose)).map(|(_, bytes)| bytes).sum();
    let is_too_large = case.failure.requested > case.capacity() && case.usage.capacity.is_some();
    let special =
        is_too_large.then_some(Need::OneRequest).or_else(|| validation::kept_graph(case).map(Need::Validation));
    special.or(case.limiter().map(Need::Limit)).unwrap_or(match parts.first() {
        _ if case.usage.overhead.is_some_and(|overhead| overhead > case.capacity() / 2) => Need::Overhead,
        _ if model > live / 3 * 2 => Need::Model,
        Some((Purpose::Activations, _)) => Need::Activations,
        _ => Need::Other,
    })
}
