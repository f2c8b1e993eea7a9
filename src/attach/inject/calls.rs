//! Tells, before a thread is stopped, whether its system call would survive that.
//!
//! The kernel treats a stop like a signal. Some waits go on afterwards exactly where they were. Some fail, and can be made
//! again, but their timeout then starts afresh. A transfer returns what it has done so far, and a program that never
//! expected that loses the rest. A call that is not known here is taken to be of the last sort.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::attach::target::{Target, refused};

/// A wait is made again only if it began less than this long ago. A busy machine delays it by as much.
const JUST_BEGUN: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
}

#[derive(Clone, Copy, PartialEq)]
enum Sort {
    GoesOn,
    /// It may have a timeout.
    StartsAfresh,
    CutShort,
}

/// Watches threads from outside, to learn when each began its wait.
#[derive(Default)]
pub struct Lookout {
    seen: HashMap<i32, Sighting>,
}

#[derive(Clone, Copy)]
struct Sighting {
    time: Instant,
    /// How often it had gone to sleep.
    sleeps: Option<u64>,
    /// Its CPU time.
    ticks: Option<u64>,
    /// The call that it was blocked in, unless that goes on after a stop.
    obstacle: Option<Call>,
}

impl Lookout {
    pub fn may_stop(&mut self, target: &Target, thread: i32) -> Result<bool> {
        let time = Instant::now();
        let Ok(task) = target.process.task_from_tid(thread) else { return Ok(false) };
        let (status, ticks) = (task.status(), task.stat().ok().map(|stat| stat.utime + stat.stime));
        let call = match std::fs::read_to_string(target.path(&format!("task/{thread}/syscall"))) {
            Ok(text) => Call::parse(&text),
            // Reading it takes the same right as stopping the thread. One that is ending refuses too.
            Err(error)
                if error.kind() == std::io::ErrorKind::PermissionDenied
                    && status.as_ref().is_ok_and(|it| it.vmsize.is_some())
                    && thread == target.pid() =>
            {
                return Err(refused());
            }
            Err(_) => return Ok(false),
        };
        let sort = call.map(|call| call.sort(target));
        let sleeps = status.ok().and_then(|status| status.voluntary_ctxt_switches);
        let obstacle = call.filter(|_| sort != Some(Sort::GoesOn));
        let before = self.seen.insert(thread, Sighting { time, sleeps, ticks, obstacle });
        Ok(match sort {
            Some(Sort::GoesOn) => true,
            Some(Sort::StartsAfresh) => before.is_some_and(|it| it.sleeps != sleeps && it.time.elapsed() < JUST_BEGUN),
            Some(Sort::CutShort) => false,
            // A thread that has been woken from a long wait counts as running while it is still inside that call.
            None => before.is_some_and(|it| it.ticks != ticks && it.obstacle.is_none()),
        })
    }

    /// In words, the call that last kept a thread from being stopped.
    pub fn last_obstacle(&self, thread: i32) -> Option<String> {
        Some(match self.seen.get(&thread)?.obstacle?.number {
            libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendfile => {
                "a write".into()
            }
            libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg => "a read".into(),
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => "a wait with a timeout".into(),
            other => format!("system call {other}"),
        })
    }
}

impl Call {
    /// From a thread's file `syscall`. Nothing if the thread is running, or waits for a page.
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let number = words.next()?.parse().ok().filter(|number| *number >= 0)?;
        let mut next = || words.next().and_then(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok());
        Some(Self { number, arguments: std::array::from_fn(|_| next().unwrap_or(0)) })
    }

    fn sort(&self, target: &Target) -> Sort {
        let timed_if = |has_timeout: bool| if has_timeout { Sort::StartsAfresh } else { Sort::GoesOn };
        let waits_for_all = |flags: usize| self.arguments[flags] as i32 & libc::MSG_WAITALL != 0;
        match self.number {
            libc::SYS_nanosleep
            | libc::SYS_clock_nanosleep
            | libc::SYS_restart_syscall
            | libc::SYS_futex
            | libc::SYS_poll
            | libc::SYS_ppoll
            | libc::SYS_select
            | libc::SYS_pselect6
            | libc::SYS_pause
            | libc::SYS_rt_sigsuspend
            | libc::SYS_wait4
            | libc::SYS_waitid
            | libc::SYS_flock
            | libc::SYS_fcntl
            | libc::SYS_semop
            | libc::SYS_msgrcv
            | libc::SYS_mq_timedreceive => Sort::GoesOn,
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait => timed_if(self.arguments[3] as i32 >= 0),
            libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => timed_if(self.arguments[3] != 0),
            libc::SYS_rt_sigtimedwait => timed_if(self.arguments[2] != 0),
            libc::SYS_recvfrom if waits_for_all(3) => Sort::CutShort,
            libc::SYS_recvmsg if waits_for_all(2) => Sort::CutShort,
            // A socket's own timeout cannot be seen from outside.
            libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_accept | libc::SYS_accept4 => Sort::StartsAfresh,
            libc::SYS_read | libc::SYS_readv => self.sort_of_read(target),
            _ => Sort::CutShort,
        }
    }

    fn sort_of_read(&self, target: &Target) -> Sort {
        match self.file(target).map(|file| (file.file_type(), file.mode() & libc::S_IFMT)) {
            Some((kind, _)) if kind.is_socket() => Sort::StartsAfresh,
            // These give what they have at once. An eventfd and its kin have no type.
            Some((_, libc::S_IFIFO | 0)) => Sort::GoesOn,
            Some((_, libc::S_IFCHR)) if self.reads_keys_or_lines(target) => Sort::GoesOn,
            _ => Sort::CutShort,
        }
    }

    /// A terminal can also be set to wait for several keys, or for some time.
    fn reads_keys_or_lines(&self, target: &Target) -> bool {
        // Opening any other device may have an effect.
        let is_pseudo_terminal = self.file(target).is_some_and(|file| (136..144).contains(&libc::major(file.rdev())));
        let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
        let open = || File::options().read(true).custom_flags(flags).open(self.descriptor(target)).ok();
        // SAFETY: the structure is plain numbers, which the call fills in.
        is_pseudo_terminal.then(open).flatten().is_some_and(|terminal| unsafe {
            let mut modes: libc::termios = std::mem::zeroed();
            libc::tcgetattr(terminal.as_raw_fd(), &mut modes) == 0
                && (modes.c_lflag & libc::ICANON != 0 || modes.c_cc[libc::VMIN] == 1)
        })
    }

    fn descriptor(&self, target: &Target) -> std::path::PathBuf {
        target.path(&format!("fd/{}", self.arguments[0] as i32))
    }

    /// What its first argument is a descriptor of.
    pub fn file(&self, target: &Target) -> Option<std::fs::Metadata> {
        self.descriptor(target).metadata().ok()
    }
}
