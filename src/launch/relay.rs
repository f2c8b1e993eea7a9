//! Gives each signal that `memcreep run` gets the effect that it would have had on the command.
//!
//! A signal for this process alone must be passed on. One for the whole process group, as from Ctrl-C or a scheduler,
//! has reached the command already, and a second would cut its checkpoint short. The kernel does not say which kind a
//! signal is. Moving the command to a group of its own would cost it the terminal. So an idle process in the same group,
//! the *witness*, is asked whether it got the signal too.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::{c_int, pid_t};

use super::signals::{self, Set, Signal};

const STOPS: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
/// Enough for a sender that goes through the processes one by one.
const SENDERS_LAG: Duration = Duration::from_millis(30);
/// The witness fails to answer only if someone has stopped it.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
const WAKING_PERIOD: Duration = Duration::from_millis(50);

/// What the witness is asked, in one byte. Any other value is the number of a signal, which it takes if it has it. It
/// answers with that number, or with zero.
const WAKE_US: u8 = 254;
const STOP_WAKING: u8 = 255;

pub struct Relay {
    command: pid_t,
    /// Without one, every signal is passed on.
    witness: Option<Witness>,
}

struct Witness {
    pid: pid_t,
    line: UnixStream,
}

impl Relay {
    /// Every signal is blocked, and `command` is a child that is not collected while this is in use. Its words end our
    /// own command line, and take `command_bytes` of that.
    pub fn to(command: pid_t, command_bytes: usize) -> Self {
        Self { command, witness: Witness::start(command, command_bytes) }
    }

    pub fn pass_on(&mut self, signal: Signal) {
        let is_own = match signal.sender {
            // The kernel tells this process of its own children and its own CPU time.
            None => [libc::SIGCHLD, libc::SIGXCPU].contains(&signal.number),
            Some(sender) => sender as u32 == std::process::id(),
        };
        if is_own {
            return;
        }
        let is_for_group = self.witness.as_mut().is_some_and(|witness| witness.also_got(signal.number));
        // SAFETY: these only ask.
        let (is_in_group, parent) = unsafe { (libc::getpgid(self.command) == libc::getpgrp(), libc::getppid()) };
        match signal.sender {
            _ if is_for_group && is_in_group || is_overtaken(signal.number) => {}
            Some(sender) if self.witness.as_ref().is_some_and(|witness| witness.pid == sender) => {}
            // The command means its own parent, as a server does that reports being ready.
            Some(sender) if sender == self.command => {
                Some(parent).filter(|parent| *parent > 0 && !is_for_group).inspect(|parent| signal.send_to(*parent));
            }
            _ if is_for_group && self.leads_in_our_place() => signal.send_to(-self.command),
            _ => signal.send_to(self.command),
        }
    }

    /// Stops as the command has, which is how a shell learns of Ctrl-Z. Returns when either has been continued.
    pub fn stop_too(&mut self, signal: c_int) {
        if [libc::SIGTTIN, libc::SIGTTOU].contains(&signal) && self.leads_in_our_place() && self.hand_over_terminal() {
            return Signal::plain(libc::SIGCONT).send_to(-self.command);
        }
        if let Some(witness) = &mut self.witness
            && witness.line.write_all(&[WAKE_US]).is_ok()
        {
            signals::suffer(signal);
            _ = witness.line.write_all(&[STOP_WAKING]);
        }
    }

    /// Whether the command has started a process group while we lead ours. Without us it would have led ours already, so
    /// `setpgrp` would have changed nothing, and its group would have the terminal and the signals that ours has.
    fn leads_in_our_place(&self) -> bool {
        // SAFETY: these only ask.
        unsafe { libc::getpgid(self.command) == self.command && libc::getpgrp() == libc::getpid() }
    }

    /// Does nothing unless our group has the terminal. The shell takes it back when we stop or end.
    fn hand_over_terminal(&self) -> bool {
        // SAFETY: the descriptor is open, and the calls take no pointers.
        File::open("/dev/tty").is_ok_and(|terminal| unsafe {
            libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp()
                && libc::tcsetpgrp(terminal.as_raw_fd(), self.command) == 0
        })
    }

    /// Hears of a child that has been collected, whose id may now go to another process.
    pub fn forget(&mut self, child: pid_t) {
        if let Some(mut witness) = self.witness.take_if(|witness| witness.pid == child) {
            witness.pid = 0;
        }
    }
}

/// A stop and SIGCONT each discard the other where it is still waiting, in the witness too. Only the later one counts.
fn is_overtaken(signal: c_int) -> bool {
    match signal {
        libc::SIGCONT => signals::is_any_pending(&STOPS),
        _ => STOPS.contains(&signal) && signals::is_any_pending(&[libc::SIGCONT]),
    }
}

impl Witness {
    fn start(command: pid_t, command_bytes: usize) -> Option<Self> {
        let (line, its_end) = UnixStream::pair().ok()?;
        line.set_read_timeout(Some(ANSWER_PATIENCE)).ok()?;
        let (launcher, state) = (std::process::id() as pid_t, File::open(format!("/proc/{command}/stat")).ok());
        let stat = procfs::process::Process::myself().and_then(|it| it.stat()).ok();
        let arguments = stat.and_then(|stat| stat.arg_start.zip(stat.arg_end)).filter(|(start, _)| *start != 0);
        let own_words =
            arguments.map(|(start, end)| (start, (end.saturating_sub(start) as usize).saturating_sub(command_bytes)));
        // SAFETY: the copy makes only system calls, and never returns. It inherits the mask, so its signals stay pending.
        unsafe {
            match libc::fork() {
                0 => {
                    drop(line);
                    // `pkill` must find it only by what it finds the command by, or that would look like a signal to
                    // the group. This process never reads its arguments again.
                    own_words.inspect(|(start, bytes)| std::ptr::write_bytes(*start as *mut u8, b' ', *bytes));
                    libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
                    // The lock that shows the launcher to be alive must go with the launcher.
                    let own = [Some(its_end.as_raw_fd()), state.as_ref().map(File::as_raw_fd)];
                    (0..libc::FD_SETSIZE as c_int)
                        .filter(|it| !own.contains(&Some(*it)))
                        .for_each(|it| _ = libc::close(it));
                    serve(its_end, launcher, state);
                    libc::_exit(0)
                }
                pid => (pid > 0).then_some(Self { pid, line }),
            }
        }
    }

    fn also_got(&mut self, signal: c_int) -> bool {
        let got = self.ask(signal) || (std::thread::sleep(SENDERS_LAG), self.ask(signal)).1;
        // A sender that signals us and then the group, as `timeout` does, means it once. Real-time signals are counted.
        if got && signal < libc::SIGRTMIN() && signal != libc::SIGCHLD {
            Set::of(&[signal]).take(Some(Duration::ZERO));
        }
        got
    }

    fn ask(&mut self, signal: c_int) -> bool {
        // Answers that came too late are read along with this one.
        let mut answers = [0; 64];
        let count = self.line.write_all(&[signal as u8]).and_then(|()| self.line.read(&mut answers));
        count.is_ok_and(|count| answers[..count].contains(&(signal as u8)))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if self.pid > 0 {
            // SAFETY: our own child, not yet collected.
            unsafe {
                libc::kill(self.pid, libc::SIGKILL);
                libc::waitpid(self.pid, std::ptr::null_mut(), 0);
            }
        }
    }
}

/// The witness's whole life, which ends with the launcher's. Does not allocate.
///
/// A stopped launcher cannot notice that the command alone has been continued or killed, so the witness looks for it.
fn serve(mut line: UnixStream, launcher: pid_t, command_state: Option<File>) {
    let mut request = [0];
    loop {
        match line.read(&mut request).map(|count| (count, request[0])).map_err(|error| error.kind()) {
            Ok((1, WAKE_US)) => _ = line.set_read_timeout(Some(WAKING_PERIOD)),
            Ok((1, STOP_WAKING)) => _ = line.set_read_timeout(None),
            Ok((1, signal)) => {
                let taken = Set::of(&[signal.into()]).take(Some(Duration::ZERO));
                _ = line.write_all(&[taken.map_or(0, |_| signal)]);
            }
            Err(std::io::ErrorKind::WouldBlock) if !command_state.as_ref().is_some_and(is_stopped) => {
                Signal::plain(libc::SIGCONT).send_to(launcher);
            }
            Err(std::io::ErrorKind::WouldBlock | std::io::ErrorKind::Interrupted) => {}
            _ => return,
        }
    }
}

/// In a process's `stat`, its state follows its name, which is in brackets.
fn is_stopped(stat: &File) -> bool {
    let mut text = [0; 64];
    let length = stat.read_at(&mut text, 0).unwrap_or(0);
    text[..length].rsplit(|byte| *byte == b')').next().is_some_and(|rest| rest.starts_with(b" T"))
}
