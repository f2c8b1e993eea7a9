//! Has one thread of a running process load the library, and lets go of it at once.

mod safe_point;
mod x86_64;

use std::fs::File;
use std::io::Error;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use memcreep_format::attach::ENTRY;
use procfs::process::MMapPath;

use safe_point::Code;
use x86_64::Registers;

use super::Errand;
use super::target::{Target, refused};

/// The loader needs some tens of KiB, and a signal handler may come on top.
const LEAST_STACK: u64 = 96 << 10;
/// A thread that waits for a disk does not stop until it is done.
const STOP_PATIENCE: Duration = Duration::from_millis(250);
const BETWEEN_TRIES: Duration = Duration::from_millis(2);

/// Faults, and the signal with which `setuid` waits for every thread.
const NEVER_HELD_BACK: u64 = bit(libc::SIGSEGV) | bit(libc::SIGBUS) | bit(libc::SIGSYS) | bit(libc::SIGTRAP) | bit(33);

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

struct Attempt<'a> {
    target: &'a Target,
    errand: &'a Errand,
    memory: File,
    code: Code,
    functions: [u64; 4],
    padding: u64,
}

pub(super) fn run(target: &Target, errand: &Errand, patience: Duration) -> Result<()> {
    let memory = File::options().read(true).write(true).open(target.path("mem")).map_err(|_| refused())?;
    let mut code = Code::of(target)?;
    let mut functions = [0; 4];
    for (address, name) in functions.iter_mut().zip(["__errno_location", "dlopen", "dlsym", "dlerror"]) {
        *address = code.function(name)?;
    }
    let padding = code.padding(x86_64::errand_code().len() as u64)?;
    let (mut attempt, deadline) =
        (Attempt { target, errand, memory, code, functions, padding }, Instant::now() + patience);
    while Instant::now() < deadline {
        // The main thread comes first. It is the one that forks, and so does not while it is inside the loader.
        for thread in target.process.tasks().context("it has ended")?.flatten() {
            // A thread that cannot be stopped can be let go only by the end of the thread that traces it.
            let tried = std::thread::scope(|scope| scope.spawn(|| attempt.on(thread.tid)).join());
            if tried.map_err(|_| anyhow!("reading its stack failed"))?? {
                return Ok(());
            }
            std::thread::sleep(BETWEEN_TRIES);
        }
    }
    bail!("none of its threads came to a point where a library can safely be loaded. Try again")
}

impl Attempt<'_> {
    /// Whether this thread is now on its errand.
    fn on(&mut self, thread: i32) -> Result<bool> {
        let Some(stopped) = Stopped::new(thread, self.target)? else { return Ok(false) };
        let Ok(found) = Registers::of(thread) else { return Ok(false) };
        let registers = found.without_interruption().inspect(|resuming| _ = resuming.give_to(thread)).unwrap_or(found);
        if !self.code.is_safe(&registers, &self.memory) || !self.has_room(registers.stack_pointer()) {
            return Ok(false);
        }
        let Errand { library, request, complaint } = self.errand;
        let strings = [library.as_os_str().as_bytes(), ENTRY.to_bytes(), request, complaint.as_os_str().as_bytes()];
        let Some(mask) = stopped.mask(libc::PTRACE_GETSIGMASK, 0) else { return Ok(false) };
        let (lent, frame) = registers.for_errand(self.padding, self.functions, strings, mask);
        self.memory.write_all_at(x86_64::errand_code(), self.padding).context("its code may not be written to")?;
        let is_sent =
            self.memory.write_all_at(&frame, lent.stack_pointer()).and_then(|()| lent.give_to(thread)).is_ok();
        // This comes second, as only the errand puts the mask back.
        is_sent.then(|| stopped.mask(libc::PTRACE_SETSIGMASK, mask | !NEVER_HELD_BACK));
        Ok(is_sent)
    }

    /// The main thread's stack grows as it is needed.
    fn has_room(&self, top: u64) -> bool {
        let mut maps = self.target.process.maps().into_iter().flatten();
        let stack = maps.find(|map| (map.address.0..map.address.1).contains(&top));
        stack.is_some_and(|stack| stack.pathname == MMapPath::Stack || top - stack.address.0 >= LEAST_STACK)
    }
}

/// A thread that the calling one has stopped, until this is dropped.
struct Stopped {
    thread: i32,
    /// One that it was about to get, and gets when it goes on.
    signal: i32,
}

impl Stopped {
    /// Nothing if the thread has ended, does not stop, or has a signal to attend to.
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
            let stopped = Self { thread, signal: if event == 0 { signal } else { 0 } };
            Ok((event == libc::PTRACE_EVENT_STOP && signal == libc::SIGTRAP).then_some(stopped))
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
