//! Runs the command as if nothing stood between it and its caller: the same streams, signals and ending.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use libc::{c_int, sigset_t};

use crate::store::launch::Ending;

/// How often `wait` calls back while the command runs.
const PERIOD: Duration = Duration::from_secs(1);

/// Rust's runtime ignores SIGPIPE and opens closed standard streams before `main`. These bits say how things were.
static INHERITED: AtomicU8 = AtomicU8::new(0);
const IGNORED_SIGPIPE: u8 = 1 << 3;

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        // SAFETY: only asks about descriptors and a signal's action.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            let closed = (0..3)
                .filter(|stream| libc::fcntl(*stream, libc::F_GETFD) < 0)
                .fold(0, |bits, stream| bits | 1 << stream);
            INHERITED.store(closed | if action.sa_sigaction == libc::SIG_IGN { IGNORED_SIGPIPE } else { 0 }, Relaxed);
        }
    }
    look
};

pub struct Child {
    process: std::process::Child,
    witness: Witness,
    handled: sigset_t,
    mask_before: sigset_t,
}

impl Child {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let passed_on =
            [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];
        let handled = set_of(passed_on.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).chain([libc::SIGCHLD]));
        let mut mask_before = set_of([]);
        let launcher = std::process::id() as libc::pid_t;
        // SAFETY: the sets are valid, and the closure makes only calls that are safe between `fork` and `exec`.
        unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, &handled, &mut mask_before);
            let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            command.pre_exec(move || {
                let inherited = INHERITED.load(Relaxed);
                (0..3).filter(|stream| inherited & 1 << stream != 0).for_each(|stream| _ = libc::close(stream));
                libc::signal(
                    libc::SIGPIPE,
                    if inherited & IGNORED_SIGPIPE != 0 { libc::SIG_IGN } else { libc::SIG_DFL },
                );
                libc::signal(libc::SIGCHLD, on_child);
                // Whoever kills `memcreep run` outright means the command.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                if libc::getppid() != launcher {
                    libc::_exit(1);
                }
                libc::pthread_sigmask(libc::SIG_SETMASK, &mask_before, std::ptr::null_mut());
                Ok(())
            });
        }
        let process = command.spawn()?;
        Ok(Self { process, witness: Witness::start(), handled, mask_before })
    }

    /// Waits for the command alone, not for a daemon that outlives it. Calls `meanwhile` about once a second.
    /// Also gives its peak resident size.
    pub fn wait(mut self, mut meanwhile: impl FnMut()) -> io::Result<(Ending, u64)> {
        let (status, peak) = loop {
            if let Some(ended) = self.try_wait()? {
                break ended;
            }
            match take_signal(&self.handled, PERIOD) {
                None => meanwhile(),
                Some(libc::SIGCHLD) => {}
                Some(signal) => self.pass_on(signal),
            }
        };
        // What was meant for the command must not end the report.
        while take_signal(&self.handled, Duration::ZERO).is_some() {}
        // SAFETY: restores the mask that `spawn` saved.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask_before, std::ptr::null_mut()) };
        Ok((status.signal().map_or(Ending::Exit(status.code().unwrap_or(1)), Ending::Signal), peak))
    }

    /// This process's own account of its children would include those of a shell that it replaced.
    fn try_wait(&self) -> io::Result<Option<(ExitStatus, u64)>> {
        // SAFETY: both are plain numbers, which the call fills in.
        unsafe {
            let (mut status, mut usage): (c_int, libc::rusage) = std::mem::zeroed();
            match libc::wait4(self.process.id() as libc::pid_t, &mut status, libc::WNOHANG, &mut usage) {
                -1 => Err(io::Error::last_os_error()),
                0 => Ok(None),
                _ => Ok(Some((ExitStatus::from_raw(status), usage.ru_maxrss as u64 * 1024))),
            }
        }
    }

    fn pass_on(&mut self, signal: c_int) {
        let child = self.process.id() as libc::pid_t;
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe {
            if !(self.witness.also_got(signal) && libc::getpgid(child) == libc::getpgrp()) {
                libc::kill(child, signal);
            }
        }
    }
}

/// An idle process in our process group. A signal that it got too was sent to the whole group, as Ctrl-C and
/// schedulers do, and has reached the command already.
struct Witness(libc::pid_t);

impl Witness {
    /// Enough for a sender that goes through the processes one by one.
    const PATIENCE: Duration = Duration::from_millis(30);

    fn start() -> Self {
        // SAFETY: the copy makes only system calls, and never returns. It inherits the blocked signals, which stay pending.
        unsafe {
            let launcher = libc::getpid();
            let pid = libc::fork();
            if pid == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                // `pkill memcreep` must not look like a signal to the group.
                libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
                (0..3).for_each(|stream| _ = libc::close(stream));
                while libc::getppid() == launcher {
                    libc::pause();
                }
                libc::_exit(0);
            }
            Self(pid)
        }
    }

    fn also_got(&mut self, signal: c_int) -> bool {
        std::thread::sleep(Self::PATIENCE);
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap_or_default();
        let pending =
            status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
        let got = pending.is_some_and(|pending| pending & 1 << (signal - 1) != 0);
        if got {
            *self = Self::start();
            // A sender that signals us and then the group, as `timeout` does, means it once.
            take_signal(&set_of([signal]), Duration::ZERO);
        }
        got
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if self.0 > 0 {
            // SAFETY: our own child, not yet reaped.
            unsafe {
                libc::kill(self.0, libc::SIGKILL);
                libc::waitpid(self.0, std::ptr::null_mut(), 0);
            }
        }
    }
}

/// Ends this process as the command ended, by its signal if need be, but without a second core file.
pub fn end_like(ending: Ending) -> ExitCode {
    let signal = match ending {
        Ending::Exit(code) => return ExitCode::from(code as u8),
        Ending::Signal(signal) => signal,
        Ending::OutOfMemory => libc::SIGKILL,
    };
    // SAFETY: plain system calls with valid arguments.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0usize);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of([signal]), std::ptr::null_mut());
        libc::raise(signal);
    }
    // A container's first process cannot be killed that way.
    ExitCode::from(128 + signal as u8)
}

/// Asks again and again whether to go on waiting. Ctrl-C ends the wait, and not this process.
pub fn until_interrupted(mut goes_on: impl FnMut() -> bool) {
    let (interrupt, mut before) = (set_of([libc::SIGINT]), set_of([]));
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &interrupt, &mut before) };
    while goes_on() && take_signal(&interrupt, Duration::from_millis(20)).is_none() {}
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: all zeroes is the empty set.
    unsafe {
        let mut set = std::mem::zeroed();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn take_signal(set: &sigset_t, patience: Duration) -> Option<c_int> {
    let timeout = libc::timespec { tv_sec: patience.as_secs() as _, tv_nsec: patience.subsec_nanos().into() };
    // SAFETY: both pointers are valid, and no details are asked for.
    Some(unsafe { libc::sigtimedwait(set, std::ptr::null_mut(), &timeout) }).filter(|signal| *signal > 0)
}
