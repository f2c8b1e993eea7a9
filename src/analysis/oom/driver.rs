//! The card had room for the request, and the driver refused it all the same.

use super::{Case, OomCause};
use crate::store::timeline::Space;

pub(super) fn diagnose(case: &Case) -> Option<OomCause> {
    // The driver gives device memory addresses in the process, which count against a limit on those.
    let is_short = |space: &Space| space.limited_by.is_per_process() && space.room < case.failure.requested;
    (case.failure.by_driver && case.has_room() && !case.failure.of_context)
        .then(|| OomCause::Driver(Space::of_host(&case.state.usage).filter(is_short)))
}
