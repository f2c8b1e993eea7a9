//! Files, by direct system call: libc's wrappers are cancellation points, and other preloads wrap them.
//! No descriptor stays open.

use std::ffi::{CStr, CString, OsStr};
use std::io::{Error, ErrorKind, Result};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct File(libc::c_long);

/// A file that is still being made. It stays locked until every process that has it open has ended.
pub struct Draft {
    pub file: File,
    path: CString,
    final_path: CString,
}

impl Draft {
    pub fn create(path: &Path, final_path: &Path) -> Result<Self> {
        let file = File::open_with(path, libc::O_WRONLY | libc::O_CREAT | libc::O_NOFOLLOW)?;
        // SAFETY: the descriptor is ours.
        unsafe { libc::syscall(libc::SYS_flock, file.0, libc::LOCK_EX | libc::LOCK_NB) };
        Ok(Self { file, path: c_path(path)?, final_path: c_path(final_path)? })
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.path.as_bytes()))
    }

    /// The strings that [`Self::publish`] gives the kernel.
    pub fn paths(&self) -> [&CStr; 2] {
        [&self.path, &self.final_path]
    }

    /// Fills it, and then gives it its final name.
    pub fn publish(&self, content: &[u8]) -> Result<()> {
        let [from, to] = self.paths().map(CStr::as_ptr);
        if !fits_size_limit(content.len()) {
            return Err(Error::from_raw_os_error(libc::EFBIG));
        }
        write_all(self.file.0, content)?;
        // SAFETY: both are terminated strings.
        retry(|| unsafe { libc::syscall(libc::SYS_renameat2, libc::AT_FDCWD, from, libc::AT_FDCWD, to, 0) }).map(drop)
    }
}

impl File {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path.as_ref(), libc::O_RDONLY)
    }

    /// Does not allocate.
    pub fn open_for_reading(path: &CStr) -> Result<Self> {
        Self::open_in_place(path, libc::O_RDONLY)
    }

    fn open_with(path: &Path, flags: i32) -> Result<Self> {
        Self::open_in_place(&c_path(path)?, flags)
    }

    fn open_in_place(path: &CStr, flags: i32) -> Result<Self> {
        // SAFETY: `path` is a terminated string.
        retry(|| unsafe {
            libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags | libc::O_CLOEXEC, 0o600)
        })
        .map(Self)
    }

    /// Whether some process has a lock on the file at `path`.
    pub fn is_locked(path: &Path) -> bool {
        match Self::open(path) {
            // SAFETY: the descriptor is ours.
            Ok(file) => unsafe { libc::syscall(libc::SYS_flock, file.0, libc::LOCK_SH | libc::LOCK_NB) != 0 },
            Err(error) => matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)),
        }
    }

    pub fn overwrite(path: &str, content: &[u8]) -> Result<()> {
        write_all(Self::open_with(Path::new(path), libc::O_WRONLY)?.0, content)
    }

    /// Closes every other descriptor of the process. Returns whether it could.
    ///
    /// # Safety
    /// Nothing will use them again.
    pub unsafe fn close_all_others(&self) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            let close = |first: libc::c_long, last: libc::c_long| {
                first > last || libc::syscall(libc::SYS_close_range, first, last, 0) == 0
            };
            let close_each = |count: u64| {
                let others = (0..count as libc::c_long).filter(|other| *other != self.0);
                others.for_each(|other| _ = libc::syscall(libc::SYS_close, other));
            };
            close(0, self.0 - 1) && close(self.0 + 1, u32::MAX.into())
                || memcreep_format::field(&text("/proc/self/status"), "FDSize:").map(close_each).is_some()
        }
    }

    /// Whether all of `into` was filled.
    pub fn read_at(&self, into: &mut [u8], offset: usize) -> bool {
        // SAFETY: `into` is writable for its length.
        retry(|| unsafe { libc::syscall(libc::SYS_pread64, self.0, into.as_mut_ptr(), into.len(), offset) })
            .is_ok_and(|count| count as usize == into.len())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { libc::syscall(libc::SYS_close, self.0) };
    }
}

pub fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut content = Vec::new();
    let mut chunk = [0u8; 4096];
    loop {
        // SAFETY: `chunk` is writable for its length.
        match retry(|| unsafe { libc::syscall(libc::SYS_read, file.0, chunk.as_mut_ptr(), chunk.len()) })? {
            0 => return Ok(content),
            count => content.extend_from_slice(&chunk[..count as usize]),
        }
    }
}

/// The file's text, or nothing when it cannot be read.
pub fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&read(path).unwrap_or_default()).into_owned()
}

/// Writes the whole file under another name first, so that a reader never sees a part.
pub fn write_atomically(path: &Path, content: &[u8]) -> Result<()> {
    if !fits_size_limit(content.len()) {
        return Err(Error::from_raw_os_error(libc::EFBIG));
    }
    let draft = path.with_extension("part");
    let (from, to) = (c_path(&draft)?, c_path(path)?);
    File::open_with(&draft, libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC | libc::O_NOFOLLOW)
        .and_then(|file| write_all(file.0, content))
        .and_then(|()| {
            // SAFETY: both are terminated strings.
            retry(|| unsafe {
                libc::syscall(libc::SYS_renameat, libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr())
            })
        })
        .map(drop)
        .inspect_err(|_| remove(&draft))
}

/// Does not allocate.
pub fn create_empty(path: &CStr) {
    _ = File::open_in_place(path, libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL);
}

/// Makes a folder that only its owner can enter.
pub fn make_folder(path: &Path) -> Result<()> {
    let path = c_path(path)?;
    // SAFETY: `path` is a terminated string.
    retry(|| unsafe { libc::syscall(libc::SYS_mkdirat, libc::AT_FDCWD, path.as_ptr(), 0o700) }).map(drop)
}

pub fn remove(path: &Path) {
    unlink(path, 0);
}

/// Only an empty one goes.
pub fn remove_folder(path: &Path) {
    unlink(path, libc::AT_REMOVEDIR);
}

fn unlink(path: &Path, flags: i32) {
    if let Ok(path) = c_path(path) {
        // SAFETY: `path` is a terminated string.
        unsafe { libc::syscall(libc::SYS_unlinkat, libc::AT_FDCWD, path.as_ptr(), flags) };
    }
}

/// The size of the file system at `path` and how much of it is left, if it has a size.
pub fn room_in(path: &CStr) -> Option<(u64, u64)> {
    // SAFETY: `path` is a terminated string, and the structure is plain numbers.
    unsafe {
        let mut system: libc::statfs = std::mem::zeroed();
        (libc::syscall(libc::SYS_statfs, path.as_ptr(), &mut system) == 0).then(|| room(&system))?
    }
}

pub(super) fn room(system: &libc::statfs) -> Option<(u64, u64)> {
    let bytes = |blocks: u64| blocks.saturating_mul(system.f_bsize as u64);
    (system.f_blocks > 0).then(|| (bytes(system.f_blocks), bytes(system.f_bavail)))
}

/// The path by which a descriptor was opened.
pub fn path_of(descriptor: i32) -> Option<PathBuf> {
    let (link, mut path) = (c_path(Path::new(&format!("/proc/self/fd/{descriptor}"))).ok()?, vec![0u8; 512]);
    // SAFETY: `link` is terminated, and `path` is writable for its length.
    let length = retry(|| unsafe {
        libc::syscall(libc::SYS_readlinkat, libc::AT_FDCWD, link.as_ptr(), path.as_mut_ptr(), path.len())
    });
    Some(OsStr::from_bytes(&path[..length.ok()? as usize]).into())
}

/// The memory or disk that a file takes, if it exists.
pub fn stored_bytes(path: &Path) -> Option<u64> {
    status(path, 0).map(|file| file.st_blocks as u64 * 512)
}

/// Whether this user, and nobody else, can write to a folder.
pub fn is_private_folder(path: &Path) -> bool {
    // SAFETY: only asks, and `path` is a terminated string.
    unsafe {
        let is_own = |it: libc::stat| {
            it.st_mode & (libc::S_IFMT | 0o777) == libc::S_IFDIR | 0o700 && it.st_uid == libc::geteuid()
        };
        let is_writable =
            |it: CString| libc::syscall(libc::SYS_faccessat, libc::AT_FDCWD, it.as_ptr(), libc::W_OK) == 0;
        status(path, libc::AT_SYMLINK_NOFOLLOW).is_some_and(is_own) && c_path(path).is_ok_and(is_writable)
    }
}

fn status(path: &Path, flags: i32) -> Option<libc::stat> {
    let path = c_path(path).ok()?;
    // SAFETY: `path` is a terminated string, and the structure is plain numbers.
    unsafe {
        let mut file: libc::stat = std::mem::zeroed();
        retry(|| libc::syscall(libc::SYS_newfstatat, libc::AT_FDCWD, path.as_ptr(), &mut file, flags)).ok()?;
        Some(file)
    }
}

/// Prints one line on standard error, unless that could block or raise a signal. Does not allocate.
pub fn warn(parts: &[&str]) {
    let mut stream = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: one valid entry, a valid timeout and no signal mask.
    unsafe { libc::syscall(libc::SYS_ppoll, &mut stream, 1, &at_once, 0usize, 8usize) };
    if stream.revents == libc::POLLOUT && fits_size_limit(usize::MAX) {
        for part in ["memcreep: "].iter().chain(parts).chain(&["\n"]) {
            _ = write_all(libc::STDERR_FILENO.into(), part.as_bytes());
        }
    }
}

/// A write past the limit would kill the job with SIGXFSZ.
fn fits_size_limit(bytes: usize) -> bool {
    bytes as u64 <= super::resource_limit(libc::RLIMIT_FSIZE)
}

fn write_all(descriptor: libc::c_long, mut content: &[u8]) -> Result<()> {
    while !content.is_empty() {
        // SAFETY: `content` is readable for its length.
        match retry(|| unsafe { libc::syscall(libc::SYS_write, descriptor, content.as_ptr(), content.len()) })? {
            0 => return Err(ErrorKind::WriteZero.into()),
            count => content = &content[count as usize..],
        }
    }
    Ok(())
}

fn retry(mut call: impl FnMut() -> libc::c_long) -> Result<libc::c_long> {
    loop {
        match call() {
            -1 if super::errno() == libc::EINTR => {}
            -1 => return Err(Error::last_os_error()),
            result => return Ok(result),
        }
    }
}

fn c_path(path: &Path) -> Result<CString> {
    CString::new(OsStr::as_bytes(path.as_os_str())).map_err(|_| ErrorKind::InvalidInput.into())
}
