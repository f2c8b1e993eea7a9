//! What the kernel says about a file in memory, as `shm_open` and `memfd_create` make. A data loader maps several for each
//! batch, so it is asked once. May not allocate, except for the path.

use std::path::PathBuf;

use super::fs;

pub struct SharedFile {
    descriptor: i32,
    has_name: bool,
    size: u64,
    /// The memory that it takes.
    stored: u64,
    /// What its file system has left, if that has a size.
    room: Option<u64>,
}

impl SharedFile {
    /// Nothing for any other kind of file.
    pub fn of(descriptor: i32) -> Option<Self> {
        // SAFETY: both structures are plain numbers, and writable.
        unsafe {
            let (mut system, mut file): (libc::statfs, libc::stat) = std::mem::zeroed();
            let is_in_memory = libc::syscall(libc::SYS_fstatfs, descriptor, &mut system) == 0
                && system.f_type == libc::TMPFS_MAGIC
                && libc::syscall(libc::SYS_fstat, descriptor, &mut file) == 0
                && file.st_mode & libc::S_IFMT == libc::S_IFREG;
            is_in_memory.then(|| Self {
                descriptor,
                has_name: file.st_nlink > 0,
                size: file.st_size as u64,
                stored: file.st_blocks as u64 * 512,
                room: fs::room(&system).map(|(_, left)| left),
            })
        }
    }

    /// Whether its file system lacks the room to fill its first `length` bytes.
    pub fn cannot_be_filled(&self, length: u64) -> bool {
        self.room.is_some_and(|left| length.saturating_sub(self.stored) > left)
    }

    /// Whether it has all its pages, and at least `length` bytes.
    pub fn is_filled(&self, length: u64) -> bool {
        self.stored >= self.size && self.size >= length
    }

    /// Its path, if it has a name and, as yet, no content.
    pub fn path_if_untouched(&self) -> Option<PathBuf> {
        (self.has_name && self.stored == 0).then(|| fs::path_of(self.descriptor))?
    }
}
