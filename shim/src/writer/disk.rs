//! Where files are written: under a lock of its own, which only threads that have something to write wait for.

use std::path::PathBuf;

use memcreep_format::{Dump, files};

use super::export::Rows;
pub use super::folder::is_writer;
use super::folder::{Folder, Numbered};
use crate::sys::fs::{self, Draft};
use crate::sys::guarded::{Guarded, Patience};

/// The process's folder, and after it that of a trial.
static FOLDERS: Guarded<Vec<Folder>> = Guarded::new();

pub enum Order {
    Dump(Numbered, Box<(Dump, Rows)>),
    Failure(&'static str, Vec<u8>),
    /// For the process's own folder, even during a trial.
    Peak(String, Vec<u8>),
    /// Removes that folder, which has only these peaks.
    Discard(Vec<String>),
    /// A file for another process's folder, if there is such a folder.
    Foreign(PathBuf, Vec<u8>),
    /// A file whose loss is no reason to stop or to warn: the program may have removed the run on purpose.
    Extra(&'static str, Vec<u8>),
    Enter(Box<Folder>),
    Leave,
}

/// # Safety
/// No thread of this process is writing: recording has not begun, or this is a child that was just forked.
#[must_use]
pub unsafe fn open(folder: Folder) -> bool {
    // SAFETY: the caller's promise.
    unsafe { FOLDERS.fill(vec![folder]) }
}

pub fn close() {
    FOLDERS.empty();
}

pub fn is_busy() -> bool {
    FOLDERS.lock.is_held()
}

/// Waiting is safe even in a signal handler, since the lock's owner waits for nothing but the disk.
#[cold]
#[inline(never)]
pub fn carry_out(orders: Vec<Order>) {
    FOLDERS.with(Patience::Wait, |folders| {
        for order in orders {
            let is_own = matches!(order, Order::Peak(..) | Order::Discard(_));
            match (order, if is_own { folders.first_mut() } else { folders.last_mut() }) {
                (Order::Dump(name, parts), Some(folder)) => folder.write_dump(name, parts.0, &parts.1),
                (Order::Failure(name, json), Some(folder)) => _ = folder.write(name, &json),
                (Order::Peak(name, json), Some(folder)) => {
                    _ = folder.path(&name).map(|path| fs::write_atomically(&path, &json));
                }
                (Order::Discard(names), Some(folder)) => folder.discard(&names),
                (Order::Foreign(path, json), _) => _ = fs::write_atomically(&path, &json),
                (Order::Extra(name, json), Some(folder)) => {
                    _ = folder.path(name).map(|path| fs::write_atomically(&path, &json));
                }
                (Order::Enter(folder), _) => folders.push(*folder),
                (Order::Leave, _) => _ = folders.pop(),
                (_, None) => {}
            }
        }
    });
}

/// A file in this process's folder that a search will fill.
pub fn draft(name: &str) -> Option<Draft> {
    FOLDERS.with(Patience::Wait, |folders| {
        let folder = folders.last_mut()?;
        Draft::create(&folder.path(&[name, files::PENDING_SUFFIX].concat())?, &folder.path(name)?).ok()
    })?
}
