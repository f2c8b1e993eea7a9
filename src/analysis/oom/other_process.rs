//! Someone else holds much of the card.

use super::{Case, OomCause, fragmentation};
use crate::analysis::thresholds::{LARGEST_CONTEXT, SUBSTANTIAL, part};

pub(super) fn diagnose(case: &Case) -> Option<OomCause> {
    let (usage, capacity) = (&case.usage, case.capacity());
    let (named, overhead) = (usage.others_bytes(), usage.overhead.unwrap_or(0));
    let unnamed = if !usage.others_listed && overhead >= capacity / 2 {
        overhead
    } else {
        overhead.saturating_sub(LARGEST_CONTEXT)
    };
    let unnamed = unnamed.saturating_sub(own_by_the_driver(case).saturating_sub(case.state.taken()));
    let wasted = if fragmentation::fits(case) { usage.unused } else { 0 };
    let is_enough = named.saturating_add(unnamed) >= part(SUBSTANTIAL, capacity).max(case.shortfall()).max(wasted);
    // A pool's size is fixed when it starts, by what was free then.
    // A process without a context has nothing on the card, so whatever fills it is another's.
    (case.failure.of_context || is_enough && (case.failure.in_pool || !case.is_capped()))
        .then(|| OomCause::OtherProcesses { are_named: named >= unnamed && named > 0, own: case.state.taken() })
}

/// What NVML last said of this process, graphs and kernels included. Zero where it does not know the job's ids.
fn own_by_the_driver(case: &Case) -> u64 {
    let local = case.job.launches.iter().filter(|launch| launch.host == case.state.process.host);
    let own = local.flat_map(|launch| &launch.processes).filter(|process| process.pid == case.state.process.pid);
    own.flat_map(|process| &process.on_cards).rfind(|(time, _)| *time <= case.state.time).map_or(0, |(_, bytes)| *bytes)
}
