//! Someone else holds much of the card.

use super::{Case, Diagnosis, fragmentation, rows};
use crate::analysis::books::Other;
use crate::units::Bytes;

/// A context with all its kernels loaded stays under about this.
const LARGEST_CONTEXT: u64 = 1 << 30;

pub(super) fn diagnose(case: &Case) -> Option<Diagnosis> {
    let (books, capacity) = (&case.books, case.capacity());
    let (named, overhead) = (books.others_bytes(), books.overhead.unwrap_or(0));
    let unnamed = if !books.others_listed && overhead >= capacity / 2 {
        overhead
    } else {
        overhead.saturating_sub(LARGEST_CONTEXT)
    };
    let taken = named.saturating_add(unnamed);
    let wasted = if fragmentation::fits(case) { books.unused } else { 0 };
    // A pool's size is fixed when it starts, by what was free then.
    if taken < (capacity / 4).max(case.shortfall()).max(wasted) || case.is_capped() && case.pool().is_none() {
        return None;
    }
    let own = format!("This process had {}.", Bytes::of(case.state.taken()));
    let (explanation, fix) = match books.others.first().filter(|_| named >= unnamed) {
        Some(first) => {
            let who = if books.others.len() == 1 { "Another process holds" } else { "Other processes hold" };
            let fix = if first.in_job {
                "Give each process a card of its own: call torch.cuda.set_device(local_rank) before any other use of \
                 CUDA, or set CUDA_VISIBLE_DEVICES for each."
                    .into()
            } else {
                let pid = first.tenant.pid;
                format!("Wait for process {pid}, end it if it is yours, or choose another card with CUDA_VISIBLE_DEVICES.")
            };
            (format!("{who} {} of the card's {}. {own}", Bytes::of(named), Bytes::of(capacity)), fix)
        }
        None => (
            format!("Probably another process: {} of the card was in use outside this one's allocations. {own}", Bytes::of(overhead)),
            "Run nvidia-smi, outside any container, to see who holds the card, or choose another with CUDA_VISIBLE_DEVICES.".into(),
        ),
    };
    Some(Diagnosis {
        cause: "other-process",
        explanation,
        evidence: rows("held by", books.others.iter().map(describe)),
        fix,
    })
}

fn describe(Other { tenant, in_job }: &Other) -> String {
    let command = tenant.command.as_deref().unwrap_or("(not visible from here; the id may be the host's)");
    let whose = if *in_job { " of this job" } else { "" };
    format!("{:<8} process {}{whose}   {command}", Bytes::of(tenant.bytes), tenant.pid)
}
