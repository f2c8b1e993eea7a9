//! How much memory a search may use, and whether it is still wanted.
//!
//! It costs the pages that only its copy has: its own tables; those of the objects that probes have read, as that writes
//! their reference counts; and the old state of whatever the job has rewritten since. Once the job has ended, every page
//! is the copy's alone, but no more than before, and only its page faults say what it has added.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use memcreep_format::{Stop, Usage};

use crate::sys::usage::{self, Meter};
use crate::sys::{KIB, MIB, arch, fs};

const PERCENT_OF_JOB: u64 = 15;
/// A small job may still have millions of objects. Up to this much is allowed, while four times as much is free.
const SMALL_JOB_BYTES: u64 = 1024 * MIB;
/// What is left for the job in any case.
const RESERVE: u64 = 48 * MIB;

pub struct Allowance {
    job: u32,
    /// The job's own memory when the search began.
    size: u64,
    meter: Meter,
    /// The file that the search is to fill.
    draft: PathBuf,
}

impl Allowance {
    pub fn of(meter: &Meter, draft: &Path) -> Result<Self, Stop> {
        let Usage { resident, files, shared, available, .. } = meter.read(false, false);
        let page_tables = resident / (arch::page_size() as u64 / 8);
        let allowance = Self {
            job: std::process::id(),
            size: resident.saturating_sub(files + shared),
            meter: meter.clone(),
            draft: draft.into(),
        };
        if available < 2 * RESERVE + page_tables { Err(Stop::NoRoom) } else { Ok(allowance) }
    }

    /// Whether the job's own memory would fit a second time.
    pub fn has_room_for_all(&self) -> bool {
        self.meter.read(false, false).available > self.size + 2 * RESERVE
    }

    /// Why the search, which is the calling process, must stop now.
    ///
    /// Whoever no longer needs its result takes the draft away, and then this ends the process. Unlike a signal, that
    /// works from another container, and cannot hit a stranger who has since got the search's id.
    pub fn check(&self) -> Option<Stop> {
        if fs::File::open(&self.draft).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            // SAFETY: takes no pointers.
            unsafe { libc::_exit(0) }
        }
        let Usage { resident, files, shared, available, .. } = self.meter.read(false, false);
        let most = most_bytes(self.size, available);
        // SAFETY: the structure is plain numbers, which the call fills in.
        let faults = unsafe {
            let mut used: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &mut used);
            used.ru_minflt as u64 * arch::page_size() as u64
        };
        // A process that has ended has a size of zero until it is collected.
        let has_job = || usage::field(&fs::text(format!("/proc/{}/statm", self.job)), "").is_some_and(|size| size > 0);
        // Asking walks the page tables, so it waits until the answer could matter.
        let private = || usage::field(&fs::text("/proc/self/smaps_rollup"), "Private_Dirty:").map(|size| size * KIB);
        let may_be_spent = resident.saturating_sub(files + shared) > most && (faults > most || has_job());
        let is_spent = may_be_spent && private().unwrap_or(faults) > most;
        is_spent.then_some(Stop::Allowance).or((available < RESERVE).then_some(Stop::NoRoom))
    }
}

/// An eighth is kept back, for the last stretch of the walk and for writing the result.
fn most_bytes(job: u64, available: u64) -> u64 {
    (job * PERCENT_OF_JOB / 100).max(SMALL_JOB_BYTES.min(available / 4)) * 7 / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_gets_a_share_of_the_job_and_more_only_out_of_plenty() {
        let mib = |job: u64, available: u64| most_bytes(job * MIB, available * MIB) * 8 / 7 / MIB;
        assert_eq!([mib(10_000, 50_000), mib(400, 50_000), mib(400, 400), mib(400, 100)], [1500, 1024, 100, 60]);
    }
}
