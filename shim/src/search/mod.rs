//! Holder searches: when there is room for one, the copy of the process that it runs in, and the blocks that it is to
//! find holders for. The walk through Python's objects is the agent's.

pub mod copy;
pub mod scratch;
pub mod suspects;

use memcreep_format::Usage;

use crate::sys::{self, MIB, fs, usage};

/// Each series has a limit of its own too.
const MOST_SEARCHES: u32 = 48;
const MOST_AT_ONCE: usize = 4;

/// The holder searches of this process.
#[derive(Default)]
pub struct Searches {
    started: u32,
    /// The ids of those that have not been reaped.
    running: Vec<libc::pid_t>,
    /// During a trial, which numbers its own, how many had started before it.
    outside_trial: u32,
}

impl Searches {
    /// A doubtful loop may only be loading the data, and leaves room for the one that follows.
    pub fn has_room(&self, is_doubtful: bool) -> bool {
        let divisor = if is_doubtful { 2 } else { 1 };
        self.running.len() < MOST_AT_ONCE / divisor && self.started < MOST_SEARCHES / divisor as u32
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// The number of a new search, or why there cannot be one.
    pub fn admit(&mut self, now: &Usage) -> Result<u32, &'static str> {
        let is_pinned = usage::field(&fs::text("/proc/self/status"), "VmPin:").is_some_and(|pinned| pinned > 0);
        let release = sys::uname().1;
        let kernel: Vec<u32> = release.split(['.', '-']).take(2).filter_map(|part| part.parse().ok()).collect();
        if now.available < 512 * MIB + now.resident.saturating_sub(now.files + now.shared) / 4 {
            return Err("the machine had too little free memory to copy the process safely");
        }
        if is_pinned && kernel < vec![5, 12] {
            return Err("the job has memory registered for RDMA, which a copy can corrupt before Linux 5.12");
        }
        self.started += 1;
        Ok(self.started - 1)
    }

    pub fn add(&mut self, copy: libc::pid_t) {
        self.running.push(copy);
    }

    /// Collects the searches that have ended. Does not allocate.
    pub fn reap(&mut self) {
        let flags = libc::WNOHANG | libc::__WCLONE;
        // SAFETY: asks, without waiting, about children that only we know.
        self.running.retain(|copy| unsafe { libc::syscall(libc::SYS_wait4, *copy, 0usize, flags, 0usize) } == 0);
    }

    pub fn begin_trial(&mut self) {
        self.outside_trial = std::mem::take(&mut self.started);
    }

    pub fn end_trial(&mut self) {
        self.started = self.outside_trial;
    }
}
