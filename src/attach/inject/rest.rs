//! Works out the rest of a transfer that stopping its thread has cut short.
//!
//! A thread that is seen running may be in the middle of a long `write`, or may begin one before it stops. The call then
//! returns the count of what it has done. The thread is given the rest as a second call, and adds up the two counts.
//!
//! A call can be short for a reason of its own, as on a full descriptor that does not block. The rest then fails or does
//! a little more, and the sum is still a result that the call could have had.

use std::fs::File;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};

use super::calls::Call;
use crate::attach::Target;

/// `/dev/zero`, `/dev/urandom` and their kin, which fill the whole buffer unless they are interrupted.
const MEMORY_DEVICES: u32 = 1;
/// The words of a `msghdr`, and which of them are its vector and its ancillary data. Each has its length in the next.
const HEADER_WORDS: usize = 7;
const VECTOR: usize = 2;
const ANCILLARY: usize = 4;

pub struct Rest {
    call: Call,
    /// For `sendmsg` and `recvmsg`, a `msghdr` of its own.
    header: Option<Vec<u64>>,
    /// The address and the length of each buffer that is left, for the calls that take several.
    vector: Vec<u64>,
}

impl Rest {
    /// Nothing if a call that has returned `count` is whole.
    pub fn of(call: Call, count: u64, target: &Target, memory: &File) -> Option<Self> {
        let [_, second, third, fourth, ..] = call.arguments;
        let is_kind = |test: fn(&std::fs::Metadata) -> bool| call.file(target).is_some_and(|file| test(&file));
        // No signal but a fatal one interrupts a write to a disk. There the rest would raise SIGXFSZ.
        let is_interruptible = || is_kind(|file| !file.is_file());
        let is_endless = || is_kind(|it| it.file_type().is_char_device() && libc::major(it.rdev()) == MEMORY_DEVICES);
        let waits_for_all = |flags: u64| {
            flags as i32 & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL && is_stream(&call, target)
        };
        // Moves on the buffer in one argument, and takes the count from another.
        let advanced = |buffer: Option<usize>, length: usize| {
            let mut arguments = call.arguments;
            buffer.into_iter().for_each(|buffer| arguments[buffer] += count);
            arguments[length] = arguments[length].checked_sub(count).filter(|left| *left > 0)?;
            Some(Self { call: Call { arguments, ..call }, header: None, vector: Vec::new() })
        };
        let with_vector =
            |address, length| Some(Self { call, header: None, vector: buffers_left(memory, address, length, count)? });
        let with_header = || {
            let mut header = words(memory, second, HEADER_WORDS)?;
            let rest = with_vector(header[VECTOR], header[VECTOR + 1])?;
            // Descriptors go with the first byte, and must not go twice. Receiving any ends a call of itself.
            let had_ancillary = std::mem::take(&mut header[ANCILLARY + 1]) > 0;
            (call.number == libc::SYS_sendmsg || !had_ancillary).then_some(Self { header: Some(header), ..rest })
        };
        match call.number {
            libc::SYS_write => advanced(Some(1), 2).filter(|_| is_interruptible()),
            libc::SYS_sendto => advanced(Some(1), 2),
            libc::SYS_recvfrom => advanced(Some(1), 2).filter(|_| waits_for_all(fourth)),
            libc::SYS_read => advanced(Some(1), 2).filter(|_| is_endless()),
            libc::SYS_getrandom => advanced(Some(0), 1),
            // The kernel has moved the offset on.
            libc::SYS_sendfile => advanced(None, 3).filter(|_| is_kind(|file| file.file_type().is_socket())),
            libc::SYS_writev => with_vector(second, third).filter(|_| is_interruptible()),
            libc::SYS_readv => with_vector(second, third).filter(|_| is_endless()),
            libc::SYS_sendmsg => with_header(),
            libc::SYS_recvmsg => with_header().filter(|_| waits_for_all(third)),
            _ => None,
        }
    }

    pub fn table_bytes(&self) -> usize {
        (self.header.as_ref().map_or(0, Vec::len) + self.vector.len()) * 8
    }

    /// The call, and the bytes that it needs at `address`.
    pub fn with_tables_at(&self, address: u64) -> (Call, Vec<u8>) {
        let (mut call, mut header) = (self.call, self.header.clone().unwrap_or_default());
        let vector = [address + header.len() as u64 * 8, self.vector.len() as u64 / 2];
        if !header.is_empty() {
            header[VECTOR..][..2].copy_from_slice(&vector);
            call.arguments[1] = address;
        } else if !self.vector.is_empty() {
            call.arguments[1..3].copy_from_slice(&vector);
        }
        (call, header.iter().chain(&self.vector).flat_map(|word| word.to_ne_bytes()).collect())
    }
}

/// An array of `iovec`, without its first `done` bytes. Nothing if none are left.
fn buffers_left(memory: &File, address: u64, length: u64, mut done: u64) -> Option<Vec<u64>> {
    let vector = words(memory, address, length.min(libc::UIO_MAXIOV as u64) as usize * 2)?;
    let left = vector.as_chunks().0.iter().filter_map(|&[start, bytes]| {
        let skipped = bytes.min(done);
        done -= skipped;
        (skipped < bytes).then_some([start + skipped, bytes - skipped])
    });
    Some(Vec::from_iter(left.flatten())).filter(|left| !left.is_empty())
}

fn words(memory: &File, address: u64, count: usize) -> Option<Vec<u64>> {
    let mut bytes = vec![0; count * 8];
    memory.read_exact_at(&mut bytes, address).ok()?;
    Some(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
}

/// On any other socket a message is whole however short it is, and the rest would be the next one.
fn is_stream(call: &Call, target: &Target) -> bool {
    let (inode, process) = (call.file(target).map(|file| file.ino()), &target.process);
    let mut local = process.unix().into_iter().flatten().filter(|it| i32::from(it.socket_type) == libc::SOCK_STREAM);
    let tcp = || process.tcp().into_iter().chain(process.tcp6()).flatten().any(|it| Some(it.inode) == inode);
    local.any(|it| Some(it.inode) == inode) || tcp()
}
