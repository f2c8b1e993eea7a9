//! Lets one search at a time run on a machine, for each user.
//!
//! The turn is the name of an abstract socket. It needs no file, and is free again however its owner ends. A container
//! with a network of its own has a turn of its own.
//!
//! The owner may belong to a job that was suspended. So those who wait connect to learn who it is, and watch its
//! processor time. When that stands still, they all move on to the next name.

use std::ffi::c_int;
use std::time::Duration;

use memcreep_format::Stop;

use super::allowance::Allowance;
use crate::sys::{self, fs};

const PAUSE: Duration = Duration::from_millis(20);
const PAUSES_PER_CHECK: u32 = 5;
/// How long an owner may stand still.
const PAUSES_PER_LOOK: u32 = 50;

/// Waits for the turn, and keeps it until this process ends. Where there are no sockets, it does not wait.
pub fn take(allowance: &Allowance) -> Result<(), Stop> {
    let (socket, mut number, mut progress) = (Socket::new(), 0, None);
    for pauses in 0.. {
        if pauses % PAUSES_PER_CHECK == 0 {
            allowance.check().map_or(Ok(()), Err)?;
        }
        if socket.try_to_own(number) {
            break;
        }
        if pauses % PAUSES_PER_LOOK == 0 {
            let now = Some(Socket::new().owner(number).map(|owner| (owner, processor_time(owner))));
            number += u32::from(std::mem::replace(&mut progress, now.clone()) == now);
        }
        std::thread::sleep(PAUSE);
    }
    std::mem::forget(socket);
    Ok(())
}

/// As text, since only a change matters. It is empty for a process in another container.
fn processor_time(process: libc::pid_t) -> String {
    // After its name and eleven more fields come its user time and its system time.
    let stat = fs::text(format!("/proc/{process}/stat"));
    stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2).collect()
}

struct Socket(c_int);

impl Socket {
    fn new() -> Self {
        // SAFETY: takes no pointers.
        Self(unsafe { libc::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_NONBLOCK, 0) })
    }

    /// False only if another has that turn.
    fn try_to_own(&self, number: u32) -> bool {
        let (address, length) = address(number);
        // SAFETY: the address is passed with its size.
        unsafe {
            let is_bound = libc::bind(self.0, (&raw const address).cast(), length) == 0;
            if is_bound { (libc::listen(self.0, libc::SOMAXCONN), true).1 } else { sys::errno() != libc::EADDRINUSE }
        }
    }

    fn owner(&self, number: u32) -> Option<libc::pid_t> {
        let (address, length) = address(number);
        let (mut peer, mut size) =
            (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
        // SAFETY: each structure is passed with its size.
        let is_known = unsafe {
            libc::connect(self.0, (&raw const address).cast(), length) == 0
                && libc::getsockopt(self.0, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size) == 0
        };
        is_known.then_some(peer.pid)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { libc::syscall(libc::SYS_close, self.0) };
    }
}

fn address(number: u32) -> (libc::sockaddr_un, libc::socklen_t) {
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; _] };
    // SAFETY: takes no pointers. A name that starts with a zero is abstract.
    let name = format!("\0memcreep-search-{}-{number}", unsafe { libc::getuid() });
    address.sun_path.iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte as _);
    (address, (size_of::<libc::sa_family_t>() + name.len()) as libc::socklen_t)
}
