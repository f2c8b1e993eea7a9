//! What the shim needs from the processor, the kernel and the loader. Nothing here calls the program's malloc,
//! except the lookups in `symbols`.

pub mod accelerators;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
pub mod arch;
pub mod elf;
pub mod fs;
pub mod guarded;
pub mod heap;
pub mod lock;
pub mod mapped_files;
pub mod maps;
pub mod memo;
pub mod pages;
pub mod patches;
pub mod sandbox;
pub mod shared_file;
pub mod shared_markers;
pub mod signals;
pub mod slots;
pub mod switch;
pub mod symbols;
pub mod thread;
pub mod usage;

use std::time::Duration;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

pub type Map<K, V> = rustc_hash::FxHashMap<K, V>;

/// Time on a clock that never jumps.
pub fn now() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// The CPU time of this thread, which a busy machine does not inflate. Costs a system call.
pub fn thread_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The same for all its threads together.
pub fn process_time() -> Duration {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

pub fn calendar_time() -> Duration {
    read_clock(libc::CLOCK_REALTIME)
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn thread_id() -> u32 {
    // SAFETY: only asks.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// The soft limit, which is the one that is enforced.
pub fn resource_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(resource, &mut limit) };
    limit.rlim_cur
}

pub fn errno() -> i32 {
    // SAFETY: glibc returns this thread's errno.
    unsafe { *libc::__errno_location() }
}

/// Runs `work` and leaves errno as it was.
#[inline(always)]
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    let saved = errno();
    let result = work();
    // SAFETY: as in `errno`.
    unsafe { *libc::__errno_location() = saved };
    result
}

/// The machine's name and the kernel's release.
pub fn uname() -> (String, String) {
    // SAFETY: the structure is plain bytes, which the kernel fills with terminated strings.
    unsafe {
        let mut names: libc::utsname = std::mem::zeroed();
        libc::uname(&mut names);
        let text = |field: &[libc::c_char]| std::ffi::CStr::from_ptr(field.as_ptr()).to_string_lossy().into_owned();
        (text(&names.nodename), text(&names.release))
    }
}

/// Sleeps for at most so long. Unlike `nanosleep`, it is no cancellation point.
pub fn nap(length: Duration) {
    futex(&std::sync::atomic::AtomicU32::new(0), libc::FUTEX_WAIT, 0, length);
}

/// Waits while `word` has `value`, for at most `timeout`; or wakes `value` threads that wait on it.
pub fn futex(word: &std::sync::atomic::AtomicU32, operation: i32, value: u32, timeout: Duration) {
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the word and the timeout outlive the call.
    keeping_errno(|| unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, &raw const timeout) });
}
