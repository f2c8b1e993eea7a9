//! Someone else holds much of the card.

use super::{Case, OomCause, fragmentation};
use crate::analysis::thresholds::{BLAME_DIVISOR, LARGEST_CONTEXT};

pub(super) fn diagnose(case: &Case) -> Option<OomCause> {
    let (books, capacity) = (&case.books, case.capacity());
    let (named, overhead) = (books.others_bytes(), books.overhead.unwrap_or(0));
    let unnamed = if !books.others_listed && overhead >= capacity / 2 {
        overhead
    } else {
        overhead.saturating_sub(LARGEST_CONTEXT)
    };
    let wasted = if fragmentation::fits(case) { books.unused } else { 0 };
    let is_enough = named.saturating_add(unnamed) >= (capacity / BLAME_DIVISOR).max(case.shortfall()).max(wasted);
    // A pool's size is fixed when it starts, by what was free then.
    // A process without a context has nothing on the card, so whatever fills it is another's.
    (case.failure.of_context || is_enough && (case.failure.in_pool || !case.is_capped()))
        .then(|| OomCause::OtherProcesses { are_named: named >= unnamed && named > 0, own: case.state.taken() })
}
