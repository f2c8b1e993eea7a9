//! Lets one search at a time run on a machine, for each user.
//!
//! The turn is the name of an abstract socket, which nobody listens on. It needs no file, and is free again however its
//! owner ends. A container with a network of its own has a turn of its own.

use std::time::Duration;

use memcreep_format::Stop;

use super::allowance::Allowance;
use crate::sys;

const PAUSE: Duration = Duration::from_millis(25);
const PAUSES_PER_CHECK: u32 = 10;
/// The owner may belong to a job that was suspended.
const PATIENCE: Duration = Duration::from_secs(600);

/// Waits for the turn, and keeps it until this process ends. Where there are no sockets, it does not wait.
pub fn take(allowance: &Allowance) -> Result<(), Stop> {
    // SAFETY: the address is plain bytes, and is passed with its size. A name that starts with a zero is abstract.
    let is_taken = unsafe {
        let socket = libc::socket(libc::AF_UNIX, libc::SOCK_STREAM, 0);
        let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, ..std::mem::zeroed() };
        let name = format!("\0memcreep-search-{}", libc::getuid());
        address.sun_path.iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte as _);
        let length = (size_of::<libc::sa_family_t>() + name.len()) as libc::socklen_t;
        move || libc::bind(socket, (&raw const address).cast(), length) != 0 && sys::errno() == libc::EADDRINUSE
    };
    for pauses in 0..PATIENCE.div_duration_f32(PAUSE) as u32 {
        if !is_taken() {
            return Ok(());
        }
        if let Some(stop) = (pauses % PAUSES_PER_CHECK == 0).then(|| allowance.check()).flatten() {
            return Err(stop);
        }
        std::thread::sleep(PAUSE);
    }
    Err(Stop::Queue)
}
