//! Has one thread of a running process load the library, and lets go of it at once.
//!
//! Stopping a thread interrupts its system call. So [`calls`] chooses the threads that can be stopped without loss, and
//! [`rest`] finishes a call that began just too late to be seen.

mod calls;
mod rest;
mod safe_point;
mod x86_64;

use std::collections::HashMap;
use std::fs::File;
use std::io::Error;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use memcreep_format::attach::ENTRY;
use procfs::process::{MMapPath, MemoryMap};

use calls::Lookout;
use rest::Rest;
use safe_point::Code;
use x86_64::Registers;

use super::InjectedCall;
use super::target::{Target, refused};

/// The loader needs some tens of KiB, and a signal handler may come on top.
const LEAST_STACK: u64 = 96 << 10;
/// Even a goroutine keeps this much free below its stack pointer.
const ALWAYS_FREE: u64 = 512;
/// A thread that waits for a disk does not stop until it is done. If we had left by then, nobody would finish its call.
const STOP_PATIENCE: Duration = Duration::from_secs(60);
const BETWEEN_TRIES: Duration = Duration::from_millis(2);
/// A thread whose call had to be mended is left alone for this long. Each time would add to its timeout, or to its stack.
const AFTER_MENDING: Duration = Duration::from_millis(250);
const FOR_GOOD: Duration = Duration::from_secs(3600);
/// The main thread is preferred. It is the one that forks, and so does not while it is inside the loader.
const MAIN_ONLY: Duration = Duration::from_millis(50);

/// Faults, and the signal with which `setuid` waits for every thread.
const NEVER_HELD_BACK: u64 = bit(libc::SIGSEGV) | bit(libc::SIGBUS) | bit(libc::SIGSYS) | bit(libc::SIGTRAP) | bit(33);

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

struct Attempt<'a> {
    target: &'a Target,
    injected_call: &'a InjectedCall,
    memory: File,
    code: Code,
    functions: [u64; 4],
    padding: u64,
    lookout: Lookout,
    spared_until: HashMap<i32, Instant>,
}

pub(super) fn run(target: &Target, injected_call: &InjectedCall, patience: Duration) -> Result<()> {
    let memory = File::options().read(true).write(true).open(target.path("mem")).map_err(|_| refused())?;
    let mut code = Code::of(target)?;
    let mut functions = [0; 4];
    for (address, name) in functions.iter_mut().zip(["__errno_location", "dlopen", "dlsym", "dlerror"]) {
        *address = code.function(name)?;
    }
    let padding = code.padding(x86_64::injected_call_code().len() as u64)?;
    let (lookout, spared_until, began) = (Lookout::default(), HashMap::new(), Instant::now());
    let mut attempt = Attempt { target, injected_call, memory, code, functions, padding, lookout, spared_until };
    while began.elapsed() < patience {
        let threads = target.process.tasks().context("it has ended")?.flatten().map(|task| task.tid);
        for thread in Vec::from_iter(threads.filter(|it| *it == target.pid() || began.elapsed() > MAIN_ONLY)) {
            // A thread that cannot be stopped can be let go only by the end of the thread that traces it.
            let tried = std::thread::scope(|scope| scope.spawn(|| attempt.on(thread)).join());
            if tried.map_err(|_| anyhow!("reading its stack failed"))?? {
                return Ok(());
            }
        }
        std::thread::sleep(BETWEEN_TRIES);
    }
    match attempt.lookout.last_obstacle(target.pid()) {
        Some(call) => bail!("it is blocked in {call}, which stopping it would cut short. Try again when it is at work"),
        None => bail!("none of its threads came to a point where a library can safely be loaded. Try again"),
    }
}

impl Attempt<'_> {
    /// Whether this thread is now in the injected call.
    fn on(&mut self, thread: i32) -> Result<bool> {
        let is_spared = self.spared_until.get(&thread).is_some_and(|until| Instant::now() < *until);
        if is_spared || !self.lookout.may_stop(self.target, thread)? {
            return Ok(false);
        }
        // This comes first, so that nothing can fail between cutting a call short and finishing it.
        self.memory
            .write_all_at(x86_64::injected_call_code(), self.padding)
            .context("its code may not be written to")?;
        let Some(stopped) = Stopped::new(thread, self.target)? else { return Ok(false) };
        let Ok(found) = Registers::of(thread) else { return Ok(false) };
        let registers = self.mend_call(thread, &found).unwrap_or(found);
        let is_safe = stopped.is_ours
            && !found.is_in_injected_call(self.padding)
            && self.code.is_safe(&found, &self.memory, registers.is_sleeping());
        if !is_safe || !self.has_room(registers.stack_pointer(), LEAST_STACK) {
            return Ok(false);
        }
        let InjectedCall { library, request, complaint } = self.injected_call;
        let strings = [library.as_os_str().as_bytes(), ENTRY.to_bytes(), request, complaint.as_os_str().as_bytes()];
        let Some(mask) = stopped.mask(libc::PTRACE_GETSIGMASK, 0) else { return Ok(false) };
        let (lent, frame) = registers.for_injected_call(self.padding, self.functions, strings, mask);
        let is_sent = self.send(thread, &lent, &frame);
        // This comes second, as only the injected call puts the mask back.
        is_sent.then(|| stopped.mask(libc::PTRACE_SETSIGMASK, mask | !NEVER_HELD_BACK));
        Ok(is_sent)
    }

    /// Has a stopped thread make its call again, or the rest of it, if the stop has disturbed that. Gives its new registers.
    fn mend_call(&mut self, thread: i32, found: &Registers) -> Option<Registers> {
        let (mended, frame) = match found.without_interruption() {
            Some(again) => (again, Vec::new()),
            None => {
                let (call, count) = found.counted_call()?;
                found.for_rest(self.padding, &Rest::of(call, count, self.target, &self.memory)?)
            }
        };
        let bytes = found.stack_pointer() - mended.stack_pointer();
        let fits = bytes <= ALWAYS_FREE || self.is_own_stack(found) && self.has_room(found.stack_pointer(), bytes);
        let is_mended = fits && self.send(thread, &mended, &frame);
        // If that failed once, the next stop would cut another call short.
        self.spared_until.insert(thread, Instant::now() + if is_mended { AFTER_MENDING } else { FOR_GOOD });
        is_mended.then_some(mended)
    }

    fn send(&self, thread: i32, registers: &Registers, frame: &[u8]) -> bool {
        self.memory.write_all_at(frame, registers.stack_pointer()).and_then(|()| registers.give_to(thread)).is_ok()
    }

    /// The main thread's stack grows as it is needed.
    fn has_room(&self, top: u64, bytes: u64) -> bool {
        self.mapping_at(top).is_some_and(|stack| stack.pathname == MMapPath::Stack || top - stack.address.0 >= bytes)
    }

    /// Whether it is not on a coroutine's stack, which may be tiny. glibc keeps a thread's own data above its stack.
    fn is_own_stack(&self, registers: &Registers) -> bool {
        self.mapping_at(registers.stack_pointer()).is_some_and(|stack| {
            stack.pathname == MMapPath::Stack
                || (stack.address.0..stack.address.1).contains(&registers.thread_pointer())
        })
    }

    fn mapping_at(&self, address: u64) -> Option<MemoryMap> {
        self.target.process.maps().ok()?.into_iter().find(|map| (map.address.0..map.address.1).contains(&address))
    }
}

/// A thread that the calling one has stopped, until this is dropped.
struct Stopped {
    thread: i32,
    /// One that it was about to get, and gets when it goes on.
    signal: i32,
    /// Whether it stopped at our request, and not for a signal.
    is_ours: bool,
}

impl Stopped {
    /// Nothing if the thread has ended, or does not stop.
    fn new(thread: i32, target: &Target) -> Result<Option<Self>> {
        // SAFETY: these take no pointers, except for a structure of plain numbers that the call fills in.
        unsafe {
            if libc::ptrace(libc::PTRACE_SEIZE, thread, 0usize, 0usize) != 0 {
                // The kernel says the same of a thread that is ending, or that our last try has yet to let go of.
                let status = target.process.task_from_tid(thread).and_then(|task| task.status());
                let is_free = status.is_ok_and(|it| it.tracerpid == 0 && it.vmsize.is_some());
                let is_refused =
                    is_free && thread == target.pid() && libc::ptrace(libc::PTRACE_SEIZE, thread, 0usize, 0usize) != 0;
                let is_gone = Error::last_os_error().raw_os_error() == Some(libc::ESRCH);
                return if is_refused && !is_gone { Err(refused()) } else { Ok(None) };
            }
            libc::ptrace(libc::PTRACE_INTERRUPT, thread, 0usize, 0usize);
            let (deadline, mut info) = (Instant::now() + STOP_PATIENCE, std::mem::zeroed::<libc::siginfo_t>());
            // The stop is only looked at. If it were collected and we were then killed, its signal would be lost.
            let flags = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
            while libc::waitid(libc::P_PID, thread as _, &mut info, flags) == 0
                && info.si_pid() == 0
                && Instant::now() < deadline
            {
                std::thread::sleep(Duration::from_micros(50));
            }
            if info.si_code != libc::CLD_TRAPPED {
                return Ok(None);
            }
            let (event, signal) = (info.si_status() >> 8, info.si_status() & 0xff);
            let is_ours = event == libc::PTRACE_EVENT_STOP && signal == libc::SIGTRAP;
            Ok(Some(Self { thread, signal: if event == 0 { signal } else { 0 }, is_ours }))
        }
    }

    /// Gets or sets the signals that it blocks.
    fn mask(&self, request: libc::c_uint, mut mask: u64) -> Option<u64> {
        // SAFETY: the kernel's signal set is one word.
        (unsafe { libc::ptrace(request, self.thread, size_of_val(&mask), &raw mut mask) } == 0).then_some(mask)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // SAFETY: takes no pointers.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.thread, 0usize, self.signal as usize) };
    }
}
