//! Makes the copy of the process in which a search runs, so that its side effects, crashes and hangs stay there.
//!
//! The copy is a bare `clone`. Unlike `fork`, that runs none of the job's fork handlers. The price is that other threads'
//! locks stay taken in the copy, so it swaps the allocator and makes locking a no-op: with one thread, nothing needs
//! excluding.
//!
//! It does not stay the job's child, since jobs list their children and end them or wait for them. Before the job goes
//! on, the copy hands its memory to a new process and exits, which leaves that to init. Where the job itself adopts orphans,
//! as a container's first process does, that would bring it back with a SIGCHLD. There it stays a child with no exit
//! signal, which `wait` does not see.

use std::ffi::{CStr, c_int};
use std::io::Write;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use memcreep_format::Stop;
use once_cell::race::OnceRef;

use super::allowance::Allowance;
use super::pinned::Withheld;
use super::{contents, turn};
use crate::ledger::Ledger;
use crate::sys::fs::{self, Draft, File};
use crate::sys::{self, arch, heap, maps, pages, sandbox, switch};

/// The walk ends when its memory is spent. This is for a library that spins on a lock whose owner was not copied.
const CPU_SECONDS: u64 = 120;
/// And this for one that sleeps on it. No load makes a walk take so long.
const LONGEST_SECONDS: u32 = 1200;
/// The copy needs only its first turns on a processor, unless it has been killed.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// After this much CPU time the job goes on, and the copy drops the rest of its data meanwhile.
const LONGEST_DROPPING: Duration = Duration::from_millis(25);

/// What the copy is called before and in its turn.
const QUEUED: &CStr = c"memcreep-queued";
const SEARCHING: &CStr = c"memcreep-search";

/// Points the malloc hooks at [`scratch`](super::scratch).
pub static RETIRE_ALLOCATOR: OnceRef<'static, fn()> = OnceRef::new();

/// One of the two processes after [`make`].
pub enum Side {
    Job(libc::pid_t, Handshake),
    Copy(Handshake),
}

/// A word that the two share, which the copy sets to its id once it has let go of the job's descriptors and data.
pub struct Handshake {
    page: *mut u8,
    must_stay_child: bool,
    /// In the copy, the pages that it never got.
    withheld: Vec<Range<usize>>,
}

/// Copies this process. Recording is off in the copy.
///
/// # Safety
/// This thread holds the recorder's lock, and keeps signals blocked until it has used the [`Handshake`].
pub unsafe fn make(ledger: &Ledger, allowance: &Allowance) -> Result<Side, Stop> {
    let page = pages::map_shared(arch::page_size()).ok_or(Stop::NoRoom)?;
    let mut handshake = Handshake { page, must_stay_child: adopts_orphans(), withheld: Vec::new() };
    let mut pinned = Withheld::all_of(ledger, allowance)?;
    heap::LOCK.acquire().then_some(()).ok_or(Stop::NoRoom)?;
    // SAFETY: with no flags, the copy gets memory of its own.
    let copy = unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) } as libc::pid_t;
    if copy == 0 {
        // SAFETY: this is the copy's first step.
        handshake.withheld = unsafe { pinned.leave_to_copy() };
        switch::turn_off();
    }
    heap::LOCK.release();
    match copy {
        ..0 => Err(Stop::NoRoom),
        0 => Ok(Side::Copy(handshake)),
        _ => Ok(Side::Job(copy, handshake)),
    }
}

fn adopts_orphans() -> bool {
    let mut is_subreaper = 0;
    // SAFETY: the call fills in one number.
    unsafe { libc::prctl(libc::PR_GET_CHILD_SUBREAPER, &raw mut is_subreaper) };
    is_subreaper != 0 || std::process::id() == 1
}

/// `wait4` for a child with no exit signal, which only we know.
pub fn collect(child: libc::pid_t, options: i32) -> libc::c_long {
    // SAFETY: takes no pointers.
    unsafe { libc::syscall(libc::SYS_wait4, child, 0usize, options | libc::__WCLONE, 0usize) }
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Waiting,
    Searching,
    Ended,
}

/// Collects the copy if it is our child and has ended. Does not allocate.
pub fn state(copy: libc::pid_t) -> State {
    // Its id may have gone to another process, and init may be slow to collect it. Its `stat` begins `7 (name) Z`.
    let by_its_name = || {
        let (mut path, mut stat) = ([0; 32], [0; 40]);
        write!(&mut path[..], "/proc/{copy}/stat").ok()?;
        File::open_for_reading(CStr::from_bytes_until_nul(&path).ok()?).ok()?.read_at(&mut stat, 0).then_some(())?;
        let mut fields = stat.split(|byte| b"()".contains(byte)).skip(1);
        let name = fields.next().filter(|_| fields.next().is_some_and(|rest| !rest.starts_with(b" Z")))?;
        let known = [(QUEUED, State::Waiting), (SEARCHING, State::Searching)];
        known.into_iter().find(|(known, _)| known.to_bytes() == name).map(|(_, state)| state)
    };
    match collect(copy, libc::WNOHANG) {
        -1 => by_its_name().unwrap_or(State::Ended),
        0 => by_its_name().unwrap_or(State::Searching),
        _ => State::Ended,
    }
}

impl Handshake {
    fn word(&self) -> &AtomicU32 {
        // SAFETY: the page began zeroed, and is mapped for as long as `self` lives.
        unsafe { AtomicU32::from_ptr(self.page.cast()) }
    }

    /// For the job. Until then a file lock or a port that it gives up is still taken, and what it rewrites is copied.
    /// Gives the id under which the search goes on.
    pub fn wait(self, child: libc::pid_t) -> libc::pid_t {
        sys::futex(self.word(), libc::FUTEX_WAIT, 0, LONGEST_WAIT);
        let orphan = Some(self.word().load(Relaxed) as libc::pid_t).filter(|id| ![0, child].contains(id));
        orphan.inspect(|_| _ = collect(child, 0)).unwrap_or(child)
    }

    /// Cuts the copy off from the job, with only `result` open, and waits for its turn. After an error the copy may
    /// publish that, and must run nothing else. `on_signal` gets its crashes and its time limits, and must not return.
    ///
    /// # Safety
    /// This is the copy, which will never return to the job's code.
    pub unsafe fn isolate(
        self,
        result: &Draft,
        ledger: &Ledger,
        allowance: &Allowance,
        on_signal: extern "C" fn(c_int),
    ) -> Result<(), Stop> {
        // SAFETY: the name is a terminated string.
        let name = |name: &CStr| unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
        name(QUEUED);
        RETIRE_ALLOCATOR.get().inspect(|retire| retire());
        // The kernel should kill this process first.
        let is_first_to_go = File::overwrite("/proc/self/oom_score_adj", b"1000").is_ok();
        // SAFETY: the caller's promise.
        let is_detached = unsafe { result.file.close_all_others() && take_over_signals(on_signal) };
        // SAFETY: as above.
        let (mut dropping, began) = (unsafe { contents::dropping(ledger, &self.withheld) }, sys::thread_time());
        dropping.find(|()| sys::thread_time() - began > LONGEST_DROPPING);
        if !self.must_stay_child {
            // SAFETY: the copy has one thread, and only signals that end it get through.
            unsafe { arch::continue_as_orphan() };
        }
        self.word().store(sys::thread_id(), Relaxed);
        sys::futex(self.word(), libc::FUTEX_WAKE, 1, Duration::ZERO);
        drop(self);
        dropping.for_each(drop);
        // SAFETY: as above.
        (is_first_to_go && is_detached && unsafe { disarm() }).then_some(()).ok_or(Stop::Unprotected)?;
        turn::take(allowance)?;
        name(SEARCHING);
        // SAFETY: only sets this process's timer.
        unsafe { libc::alarm(LONGEST_SECONDS) };
        sandbox::forbid_side_effects(result.paths()).ok_or(Stop::Unprotected)
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        // SAFETY: the page is ours, and is not used again.
        unsafe { pages::unmap(self.page, arch::page_size()) };
    }
}

/// Leaves the copy no way to run the job's handlers, to wait for its threads or to write to what it shares.
/// Returns whether all of that was done.
///
/// # Safety
/// This is the copy.
unsafe fn disarm() -> bool {
    // SAFETY: there is one thread, so nothing else runs the functions that are replaced, or writes to those mappings.
    unsafe {
        let replaced = [
            libc::pthread_mutex_lock as *const (),
            libc::pthread_mutex_unlock as _,
            libc::pthread_cond_wait as _,
            libc::pthread_cond_signal as _,
            libc::pthread_cond_broadcast as _,
            // Python runs the signal handlers and calls that are due only on what it takes for its main thread.
            libc::pthread_self as _,
        ];
        let code = libc::PROT_READ | libc::PROT_EXEC;
        let protect = |maps::Line { range, access, .. }| {
            !matches!(access.as_bytes(), [_, b'w', _, b's'])
                || libc::mprotect(range.start as _, range.len(), libc::PROT_READ) == 0
        };
        let maps = fs::text("/proc/self/maps");
        replaced.into_iter().all(|function| pages::overwrite(function as usize, arch::RETURN_ZERO, code))
            // glibc's own would end the process for good at its second call.
            && pages::overwrite(libc::abort as *const () as usize, arch::TRAP, code)
            && !maps.is_empty()
            && maps.lines().all(|line| maps::parse(line).is_some_and(protect))
    }
}

/// Sends a crash or a time limit to `handler`, and not to one of the job's or to a core file.
/// Returns whether all of that was done.
///
/// # Safety
/// This is the copy.
unsafe fn take_over_signals(handler: extern "C" fn(c_int)) -> bool {
    const FAULTS: [c_int; 7] =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP, libc::SIGSYS];
    // SAFETY: the caller's promise.
    unsafe {
        let mut taken = std::mem::zeroed();
        // The search may go on inside the handler, and crash again.
        let action =
            libc::sigaction { sa_sigaction: handler as usize, sa_flags: libc::SA_NODEFER, ..std::mem::zeroed() };
        let mut signals = FAULTS.into_iter().chain([libc::SIGALRM, libc::SIGXCPU]);
        // The job's own limit may be lower, and cannot be raised. The last second is for saying so.
        let seconds = CPU_SECONDS.min(sys::resource_limit(libc::RLIMIT_CPU)).max(1);
        libc::prctl(libc::PR_SET_DUMPABLE, 0usize) == 0
            && signals.all(|it| libc::sigaction(it, &action, null_mut()) == 0 && libc::sigaddset(&mut taken, it) == 0)
            && libc::signal(libc::SIGTERM, libc::SIG_DFL) != libc::SIG_ERR
            && libc::sigaddset(&mut taken, libc::SIGTERM) == 0
            && libc::pthread_sigmask(libc::SIG_UNBLOCK, &taken, null_mut()) == 0
            && libc::setrlimit(libc::RLIMIT_CPU, &libc::rlimit { rlim_cur: (seconds - 1).max(1), rlim_max: seconds })
                == 0
    }
}
