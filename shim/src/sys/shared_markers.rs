//! Memory shared by a job's processes on one machine, where each posts its latest marker for its workers to follow.
//!
//! It is a System V segment that is removed at once: it needs no file and no descriptor, a full disk cannot make it
//! fault, and it goes when its last user does. Forks inherit it, and other children attach by id.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memcreep_format::SeriesId;

const SLOTS: usize = 2048;
const ITERATION_BITS: u32 = 44;

#[repr(C)]
pub struct SharedMarkers {
    /// Tells this segment from an unrelated segment that has its id on another machine.
    cookie: AtomicU64,
    /// The most bytes that a worker has had at once.
    highest_peak: AtomicU64,
    slots: [Slot; SLOTS],
}

#[repr(C)]
struct Slot {
    pid: AtomicU64,
    marker: AtomicU64,
}

impl SharedMarkers {
    /// New shared markers, and the text with which other processes attach to it.
    pub fn create() -> Option<(&'static Self, String)> {
        // SAFETY: makes a private segment, and removes it once attached.
        let (id, shared_markers) = unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, size_of::<Self>(), 0o600);
            let shared_markers = Self::map(id);
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            (id, shared_markers?)
        };
        let cookie = super::calendar_time().as_nanos() as u64;
        shared_markers.cookie.store(cookie, Relaxed);
        Some((shared_markers, format!("{id}:{cookie}")))
    }

    pub fn attach(address: &str) -> Option<&'static Self> {
        let (id, cookie) = address.split_once(':')?;
        let (id, cookie): (i32, u64) = (id.parse().ok()?, cookie.parse().ok()?);
        let shared_markers = Self::map(id)?;
        if shared_markers.cookie.load(Relaxed) == cookie {
            return Some(shared_markers);
        }
        // SAFETY: attached just above, and not used again.
        unsafe { shared_markers.detach() };
        None
    }

    /// # Safety
    /// It is not used again.
    pub unsafe fn detach(&self) {
        // SAFETY: the caller's promise.
        unsafe { libc::shmdt(std::ptr::from_ref(self).cast()) };
    }

    fn map(id: i32) -> Option<&'static Self> {
        // SAFETY: the segment has our size, any bytes are valid atomics, and it stays attached.
        unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            if libc::shmctl(id, libc::IPC_STAT, &mut status) != 0 || status.shm_segsz != size_of::<Self>() {
                return None;
            }
            let address = libc::shmat(id, std::ptr::null(), 0);
            (address as isize != -1).then(|| &*address.cast())
        }
    }

    pub fn post(&self, pid: u32, series: SeriesId, iteration: u64) {
        let slot = &self.slots[pid as usize % SLOTS];
        slot.marker.store(u64::from(series.0) << ITERATION_BITS | iteration, Relaxed);
        slot.pid.store(pid.into(), Release);
    }

    /// Takes in a worker's peak. Returns whether it is clearly the highest so far.
    pub fn sets_record(&self, peak: u64) -> bool {
        self.highest_peak.fetch_update(Relaxed, Relaxed, |record| (peak > record + record / 8).then_some(peak)).is_ok()
    }

    pub fn latest(&self, pid: u32) -> Option<(SeriesId, u64)> {
        let slot = &self.slots[pid as usize % SLOTS];
        (slot.pid.load(Acquire) == u64::from(pid)).then(|| {
            let marker = slot.marker.load(Relaxed);
            (SeriesId((marker >> ITERATION_BITS) as u32), marker & ((1 << ITERATION_BITS) - 1))
        })
    }
}
