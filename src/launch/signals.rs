//! Takes signals one at a time, by waiting for them. The CLI has no handlers.

use std::time::Duration;

use libc::{c_int, pid_t};

#[derive(Clone, Copy)]
pub struct Set(libc::sigset_t);

/// The calling thread's signals are blocked until this is dropped.
pub struct Blocked {
    pub before: Set,
}

pub struct Signal {
    pub number: c_int,
    /// The process that sent it, unless the kernel did. One outside this container has the id zero.
    pub sender: Option<pid_t>,
    /// What `sigqueue` sent with it.
    pub value: Option<libc::sigval>,
}

impl Set {
    pub fn of(signals: &[c_int]) -> Self {
        // SAFETY: all zeroes is the empty set.
        unsafe {
            let mut set = std::mem::zeroed();
            signals.iter().for_each(|signal| _ = libc::sigaddset(&mut set, *signal));
            Self(set)
        }
    }

    pub fn all() -> Self {
        let mut all = Self::of(&[]);
        // SAFETY: the set is valid.
        unsafe { libc::sigfillset(&mut all.0) };
        all
    }

    pub fn block(self) -> Blocked {
        self.change_mask(libc::SIG_BLOCK)
    }

    fn change_mask(self, how: c_int) -> Blocked {
        let mut before = Self::of(&[]);
        // SAFETY: both sets are valid.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        Blocked { before }
    }

    /// Blocks exactly these.
    pub fn make_mask(self) {
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }

    /// One of these signals, which are blocked. Without a `patience` it waits until one comes or this process is
    /// continued.
    pub fn take(self, patience: Option<Duration>) -> Option<Signal> {
        let timeout =
            patience.map(|it| libc::timespec { tv_sec: it.as_secs() as _, tv_nsec: it.subsec_nanos().into() });
        // SAFETY: the pointers are valid. The details are plain numbers, and their code says which are filled in.
        unsafe {
            let mut details: libc::siginfo_t = std::mem::zeroed();
            let number = libc::sigtimedwait(&self.0, &mut details, timeout.as_ref().map_or(std::ptr::null(), |it| it));
            let is_sent = [libc::SI_USER, libc::SI_QUEUE, libc::SI_TKILL].contains(&details.si_code);
            let value = (details.si_code == libc::SI_QUEUE).then(|| details.si_value());
            (number > 0).then(|| Signal { number, sender: is_sent.then(|| details.si_pid()), value })
        }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        self.before.make_mask();
    }
}

impl Signal {
    pub fn plain(number: c_int) -> Self {
        Self { number, sender: None, value: None }
    }

    /// A negative id is a process group's.
    pub fn send_to(&self, process: pid_t) {
        // SAFETY: neither call reads through a pointer.
        unsafe {
            match self.value.filter(|_| process > 0) {
                Some(value) => libc::sigqueue(process, self.number, value),
                None => libc::kill(process, self.number),
            }
        };
    }
}

/// Whether one of these blocked signals is waiting to be taken.
pub fn is_any_pending(signals: &[c_int]) -> bool {
    let mut pending = Set::of(&[]);
    // SAFETY: the set is valid.
    unsafe {
        libc::sigpending(&mut pending.0);
        signals.iter().any(|signal| libc::sigismember(&pending.0, *signal) == 1)
    }
}

/// Has this process ended or stopped by a signal, even one that it blocks or ignores.
pub fn suffer(signal: c_int) {
    // SAFETY: neither call takes a pointer.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        let _unblocked = Set::of(&[signal]).change_mask(libc::SIG_UNBLOCK);
        libc::raise(signal);
    }
}

/// While this lives, Ctrl-C and SIGTERM end a wait, and not this process. Threads that start meanwhile leave them alone.
pub struct Interrupts {
    signals: Set,
    _blocked: Blocked,
}

impl Interrupts {
    pub fn hold() -> Self {
        let signals = Set::of(&[libc::SIGINT, libc::SIGTERM]);
        Self { signals, _blocked: signals.block() }
    }

    /// Asks again and again whether to go on waiting. Returns whether it was interrupted.
    pub fn wait_while(&self, mut goes_on: impl FnMut() -> bool) -> bool {
        while goes_on() {
            if self.signals.take(Some(Duration::from_millis(10))).is_some() {
                return true;
            }
        }
        false
    }
}

impl Drop for Interrupts {
    /// One that came after the wait has nothing left to end.
    fn drop(&mut self) {
        while self.signals.take(Some(Duration::ZERO)).is_some() {}
    }
}
