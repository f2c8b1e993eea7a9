//! How much memory a search may use.
//!
//! Visiting an object writes its reference count, and so copies its page. That, and the walk's own tables, are counted by
//! page faults, which do not depend on how busy the machine is.

use memcreep_format::{Stop, Usage};

use crate::sys::usage::{self, Meter};
use crate::sys::{self, MIB, arch, fs};

const PERCENT_OF_JOB: u64 = 15;
/// Walking a framework's own modules takes about half of this, however small the job. It is allowed where four times as
/// much is free.
const SMALL_JOB_BYTES: u64 = 256 * MIB;
/// What is left for the job in any case.
const RESERVE: u64 = 48 * MIB;

pub struct Allowance {
    bytes: u64,
    meter: Meter,
}

impl Allowance {
    pub fn of(meter: &Meter) -> Result<Self, Stop> {
        let kernel: Vec<u32> = sys::uname().1.split(['.', '-']).take(2).filter_map(|part| part.parse().ok()).collect();
        if has_pinned_pages() && kernel < vec![5, 12] {
            return Err(Stop::Rdma);
        }
        Ok(Self { bytes: bytes(&meter.read(false, false)).ok_or(Stop::NoRoom)?, meter: meter.clone() })
    }

    /// Why the search, which is the calling process, must stop now.
    pub fn check(&self) -> Option<Stop> {
        // SAFETY: the structure is plain numbers, which the call fills in.
        let faults = unsafe {
            let mut used: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &mut used);
            used.ru_minflt as u64
        };
        let is_spent = faults * arch::PAGE as u64 > self.bytes;
        is_spent.then_some(Stop::Allowance).or_else(|| self.is_machine_full().then_some(Stop::NoRoom))
    }

    pub fn is_machine_full(&self) -> bool {
        self.meter.read(false, false).available < RESERVE
    }
}

/// Whether the kernel has pinned pages of this process, as it does for RDMA and for io_uring's buffers.
pub fn has_pinned_pages() -> bool {
    usage::field(&fs::text("/proc/self/status"), "VmPin:").is_some_and(|pinned| pinned > 0)
}

fn bytes(now: &Usage) -> Option<u64> {
    let page_tables = now.resident / (arch::PAGE as u64 / 8);
    let free = now.available.checked_sub(2 * RESERVE + page_tables)?;
    let share = now.resident.saturating_sub(now.files + now.shared) * PERCENT_OF_JOB / 100;
    // The last stretch of the walk, and writing the result, come after the last check.
    Some(share.max(SMALL_JOB_BYTES.min(now.available / 4)).min(free + RESERVE / 2) * 7 / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_gets_a_share_of_the_job_and_never_the_last_free_memory() {
        let mib = |resident, available| {
            let now = Usage { resident: resident * MIB, available: available * MIB, ..Usage::default() };
            bytes(&now).map(|bytes| bytes * 8 / 7 / MIB)
        };
        assert_eq!([mib(10_000, 50_000), mib(300, 50_000), mib(300, 400)], [Some(1500), Some(256), Some(100)]);
        assert_eq!([mib(10_240, 200), mib(10_240, 100)], [Some(108), None]);
    }
}
