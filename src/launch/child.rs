//! Runs the command as if nothing stood between it and its caller: the same streams, signals and ending.
//!
//! The command does not depend on this process. If that is killed, the command goes on, and so does its recording.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use libc::{c_int, pid_t};

use super::relay::Relay;
use super::signals::{self, Blocked, Set};
use crate::store::launch::Ending;

/// How often `wait` calls back while the command runs.
const PERIOD: Duration = Duration::from_millis(250);
/// This process ignores these, so that a write that fails gives it an error and does not end it.
const OF_WRITING: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// Rust's runtime ignores SIGPIPE and opens closed standard streams before `main`. The bits of these say how things
/// were, by the number of the stream or the signal.
static CLOSED_STREAMS: AtomicU64 = AtomicU64::new(0);
static IGNORED_SIGNALS: AtomicU64 = AtomicU64::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        let bits = |bits: u64, number: c_int| bits | 1 << number;
        // SAFETY: only asks about descriptors, and ignores two signals.
        unsafe {
            let closed = (0..3).filter(|stream| libc::fcntl(*stream, libc::F_GETFD) < 0);
            CLOSED_STREAMS.store(closed.fold(0, bits), Relaxed);
            let ignored = OF_WRITING.into_iter().filter(|it| libc::signal(*it, libc::SIG_IGN) == libc::SIG_IGN);
            IGNORED_SIGNALS.store(ignored.fold(0, bits), Relaxed);
        }
    }
    look
};

pub struct Child {
    pid: pid_t,
    relay: Relay,
    /// Every signal, so that the relay gets them all. Threads that start meanwhile block them too.
    _blocked: Blocked,
}

enum Change {
    Stopped(c_int),
    /// With its peak resident size.
    Ended(ExitStatus, u64),
}

impl Child {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let blocked = Set::all().block();
        let mask_before = blocked.before;
        // SAFETY: the closure makes only calls that are safe between `fork` and `exec`.
        unsafe {
            let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            command.pre_exec(move || {
                let has = |bits: &AtomicU64, number: c_int| bits.load(Relaxed) & 1 << number != 0;
                (0..3).filter(|stream| has(&CLOSED_STREAMS, *stream)).for_each(|stream| _ = libc::close(stream));
                for signal in OF_WRITING {
                    libc::signal(signal, if has(&IGNORED_SIGNALS, signal) { libc::SIG_IGN } else { libc::SIG_DFL });
                }
                libc::signal(libc::SIGCHLD, on_child);
                mask_before.make_mask();
                Ok(())
            });
        }
        let pid = command.spawn()?.id() as pid_t;
        // SAFETY: a plain system call. A limit on CPU time is meant for the command, and should not end the report.
        unsafe { libc::signal(libc::SIGXCPU, libc::SIG_IGN) };
        let words = command.get_args().chain([command.get_program()]);
        Ok(Self { pid, relay: Relay::to(pid, words.map(|word| word.len() + 1).sum()), _blocked: blocked })
    }

    pub fn pid(&self) -> pid_t {
        self.pid
    }

    /// Waits for the command alone, not for a daemon that outlives it. Also gives its peak resident size.
    ///
    /// Calls `meanwhile` a few times a second on another thread, so that a slow disk holds up no signal.
    pub fn wait(mut self, mut meanwhile: impl FnMut() + Send) -> io::Result<(Ending, u64)> {
        let (status, peak) = std::thread::scope(|scope| {
            let (running, has_ended) = mpsc::channel::<()>();
            let work = move || {
                while has_ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                    meanwhile();
                }
            };
            // At the limit of threads, the command matters more than what is said about it meanwhile.
            let worker = std::thread::Builder::new().spawn_scoped(scope, work);
            let ended = self.relay_until_ended();
            drop(running);
            _ = worker.map(|worker| worker.join());
            ended
        })?;
        // What was meant for the command must not end the report.
        while Set::all().take(Some(Duration::ZERO)).is_some() {}
        Ok((status.signal().map_or(Ending::Exit(status.code().unwrap_or(1)), Ending::Signal), peak))
    }

    fn relay_until_ended(&mut self) -> io::Result<(ExitStatus, u64)> {
        let mut stopped_by = None;
        loop {
            match self.next_change()? {
                Some(Change::Ended(status, peak)) => return Ok((status, peak)),
                Some(Change::Stopped(signal)) => stopped_by = Some(signal),
                None => {}
            }
            // Stopping discards a SIGCONT that is waiting, so the signals that have come are passed on first.
            match Set::all().take(stopped_by.map(|_| Duration::ZERO)) {
                Some(signal) => {
                    stopped_by = stopped_by.filter(|_| signal.number != libc::SIGCONT);
                    self.relay.pass_on(signal);
                }
                None => stopped_by.take().into_iter().for_each(|signal| self.relay.stop_too(signal)),
            }
        }
    }

    /// Also collects the orphans that come to a container's first process.
    fn next_change(&mut self) -> io::Result<Option<Change>> {
        loop {
            // SAFETY: both are plain numbers, which the call fills in.
            let (pid, status, usage) = unsafe {
                let (mut status, mut usage): (c_int, libc::rusage) = std::mem::zeroed();
                (libc::wait4(-1, &mut status, libc::WNOHANG | libc::WUNTRACED, &mut usage), status, usage)
            };
            let status = ExitStatus::from_raw(status);
            match (pid, status.stopped_signal()) {
                (-1, _) => return Err(io::Error::last_os_error()),
                (0, _) => return Ok(None),
                (_, Some(signal)) if pid == self.pid => return Ok(Some(Change::Stopped(signal))),
                (_, None) if pid == self.pid => return Ok(Some(Change::Ended(status, usage.ru_maxrss as u64 * 1024))),
                (_, None) => self.relay.forget(pid),
                (_, Some(_)) => {}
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
    // SAFETY: takes no pointers.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0usize) };
    signals::suffer(signal);
    // A container's first process cannot be killed that way.
    ExitCode::from(128 + signal as u8)
}
