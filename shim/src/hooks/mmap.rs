//! `mmap`, `mremap` and `munmap`. Anonymous and shared memory is recorded; files and reserved address space are not.
//! Some allocators make those calls through `syscall`. `posix_fallocate` is where a careful program learns that `/dev/shm` is full.

use std::ffi::{CStr, c_int, c_long, c_void};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use libc::{MAP_FAILED, off_t};
use memcreep_format::{Kind, Memory};
use once_cell::race::OnceBox;

use super::malloc::OTHER_ALLOCATOR;
use super::original;
use super::torch::HANDED_ON;
use crate::ledger::Block;
use crate::ledger::mappings::PRIVATE_FILES;
use crate::recorder::{self, Recorder};
use crate::stack::native::Cursor;
use crate::sys::arch::jump_if_among;
use crate::sys::patches::Entry;
use crate::sys::shared_file::SharedFile;
use crate::sys::symbols::Address;
use crate::sys::{self, pages, signals, switch, symbols, thread};

type Pointer = *mut c_void;
type Mmap = unsafe extern "C" fn(Pointer, usize, c_int, c_int, c_int, off_t) -> Pointer;
type Mremap = unsafe extern "C" fn(Pointer, usize, usize, c_int, Pointer) -> Pointer;
type Munmap = unsafe extern "C" fn(Pointer, usize) -> c_int;

/// Looks the originals up early: an allocator may map memory while it holds a lock that the loader's malloc needs.
pub fn resolve() -> Option<(Mmap, Mremap, Munmap)> {
    Some((
        original!(Mmap, symbols::next(c"mmap"))?,
        original!(Mremap, symbols::next(c"mremap"))?,
        original!(Munmap, symbols::next(c"munmap"))?,
    ))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    hint: Pointer,
    length: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: off_t,
) -> Pointer {
    let Some((forward, ..)) = resolve() else { return MAP_FAILED };
    // SAFETY: the program's own call.
    mapped(unsafe { forward(hint, length, access, flags, file, offset) }, length, access, flags, file)
}

/// Takes in the result of an `mmap`, and passes it on.
#[inline(always)]
fn mapped(start: Pointer, length: usize, access: c_int, flags: c_int, file: c_int) -> Pointer {
    if start != MAP_FAILED && switch::is_on() {
        match memory_of(access, flags, file).filter(|_| !thread::current().forwarding.get()) {
            Some((memory, file)) => record(start, length, memory, file.as_ref()),
            None if flags & libc::MAP_FIXED != 0 => _ = forget(start, length),
            None => {}
        }
        if access & libc::PROT_WRITE != 0 && flags & (libc::MAP_ANONYMOUS | libc::MAP_SHARED) == 0 {
            PRIVATE_FILES.fetch_add(length as u64, Relaxed);
        }
    } else if start == MAP_FAILED && sys::errno() == libc::ENOMEM && flags & libc::MAP_HUGETLB == 0 {
        // Whatever is mapped, what has run out is the process's own room.
        if access != libc::PROT_NONE && !thread::current().forwarding.get() {
            undisturbed(|recorder, from| recorder.record_refusal(from, Memory::Host, Kind::Mapping, length as u64));
        }
    }
    start
}

macro_rules! fallocate {
    ($($name:ident $text:literal),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(file: c_int, offset: off_t, length: off_t) -> c_int {
            let forward = original!(unsafe extern "C-unwind" fn(c_int, off_t, off_t) -> c_int, symbols::next($text));
            // SAFETY: the program's own call.
            let status = forward.map_or(libc::ENOSYS, |forward| unsafe { forward(file, offset, length) });
            if status == libc::ENOSPC && sys::keeping_errno(|| SharedFile::of(file)).is_some() {
                undisturbed(|recorder, from| recorder.record_refusal(from, Memory::Shared, Kind::Mapping, length as u64));
            }
            status
        }
    )*};
}
fallocate!(posix_fallocate c"posix_fallocate", posix_fallocate64 c"posix_fallocate64");

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    hint: Pointer,
    length: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: off_t,
) -> Pointer {
    // SAFETY: the same function under another name. The exported one is called, as another preload may wrap it.
    unsafe { mmap(hint, length, access, flags, file, offset) }
}

/// The fifth argument is variadic in C, and is passed in a register like the others.
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    start: Pointer,
    length: usize,
    new_length: usize,
    flags: c_int,
    target: Pointer,
) -> Pointer {
    let Some((_, forward, _)) = resolve() else { return MAP_FAILED };
    // SAFETY: the program's own call.
    remap(start, length, new_length, || unsafe { forward(start, length, new_length, flags, target) })
}

#[inline(always)]
fn remap(start: Pointer, length: usize, new_length: usize, forward: impl FnOnce() -> Pointer) -> Pointer {
    let old = forget(start, length);
    let moved = forward();
    match old {
        Some(old) if moved == MAP_FAILED => restore(start, length, old),
        Some(old) => restore(moved, new_length, old),
        None if moved != MAP_FAILED => _ = forget(moved, new_length),
        None => {}
    }
    moved
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: Pointer, length: usize) -> c_int {
    let Some((.., forward)) = resolve() else { return -1 };
    forget(start, length);
    // SAFETY: the program's own call.
    unsafe { forward(start, length) }
}

/// The function that [`system_call`] stands in front of. It is set before any call can come.
static SYSTEM_CALL: AtomicUsize = AtomicUsize::new(0);

/// libc's `mmap`, `mremap` and `munmap`. They are looked up before any call can come, too.
static IN_LIBC: OnceBox<[Option<Entry>; 3]> = OnceBox::new();

pub const SYSTEM_CALL_NAME: &CStr = c"syscall";

/// `syscall`, and what is to take its place in other libraries. Nothing if the program has put one of its own first.
pub fn wrap_system_call() -> Option<(Address, Address)> {
    let first = || symbols::next(SYSTEM_CALL_NAME).filter(|next| symbols::global(SYSTEM_CALL_NAME) == Some(*next));
    let original = original!(usize, first())?;
    IN_LIBC.get_or_init(|| Box::new([c"mmap", c"mremap", c"munmap"].map(Entry::in_libc)));
    SYSTEM_CALL.store(original, SeqCst);
    Address::new(original).zip(Address::new(system_call as *const () as usize))
}

/// It is not exported, so that the shim's own calls do not come here. Other calls than these three go on by a jump, as
/// `clone` returns on another stack.
#[unsafe(naked)]
unsafe extern "C" fn system_call() {
    jump_if_among!([libc::SYS_mmap, libc::SYS_mremap, libc::SYS_munmap], mapping_call, SYSTEM_CALL)
}

/// The arguments are variadic in C, and are passed as these are.
unsafe extern "C" fn mapping_call(
    number: c_int,
    start: Pointer,
    length: usize,
    third: usize,
    flags: usize,
    fifth: usize,
    offset: usize,
) -> Pointer {
    let number = c_long::from(number);
    let Some(original) = Address::new(SYSTEM_CALL.load(SeqCst)) else { return MAP_FAILED };
    // SAFETY: this is the signature of `syscall`.
    let original = unsafe { symbols::function::<unsafe extern "C" fn(c_long, ...) -> Pointer>(original) };
    // SAFETY: the program's own call.
    let forward = || unsafe { original(number, start, length, third, flags, fifth, offset) };
    match number {
        _ if may_come_from_malloc() => forward(),
        libc::SYS_mmap => mapped(forward(), length, third as c_int, flags as c_int, fifth as c_int),
        libc::SYS_mremap => remap(start, length, third, forward),
        _ => {
            forget(start, length);
            forward()
        }
    }
}

/// UCX, Open MPI and libfabric overwrite libc's mapping functions, and make the real calls through `syscall`. Those then
/// include malloc's own. Its blocks are recorded already, and it holds a lock that the recorder's holder may be waiting for.
fn may_come_from_malloc() -> bool {
    IN_LIBC.get().is_none_or(|entries| entries.iter().any(|entry| entry.as_ref().is_none_or(Entry::is_patched)))
}

fn memory_of(access: c_int, flags: c_int, file: c_int) -> Option<(Memory, Option<SharedFile>)> {
    let (anonymous, shared) = (flags & libc::MAP_ANONYMOUS != 0, flags & libc::MAP_SHARED != 0);
    match (anonymous, shared) {
        _ if access == libc::PROT_NONE => None,
        (true, false) => Some((Memory::Host, None)),
        (true, true) => Some((Memory::Shared, None)),
        (false, true) => Some((Memory::Shared, Some(sys::keeping_errno(|| SharedFile::of(file))?))),
        (false, false) => None,
    }
}

fn record(start: Pointer, length: usize, memory: Memory, file: Option<&SharedFile>) {
    undisturbed(|recorder, from| {
        let (native, allocator) = (&mut recorder.stacks.native, OTHER_ALLOCATOR.load(Relaxed));
        let caller = (allocator != 0).then(|| native.caller(from)).flatten().and_then(|caller| native.module(&caller));
        if caller.is_none_or(|module| module.header != allocator) {
            let block = recorder.new_block(from, memory, Kind::Mapping, pages::round_up(length) as u64);
            // The kernel grants it all the same, and sends SIGBUS for the first page that does not fit.
            if file.is_some_and(|file| file.cannot_be_filled(length as u64)) {
                recorder.record_refusal(from, memory, Kind::Mapping, length as u64);
            } else {
                recorder.record_grant(memory, length as u64);
            }
            if file.is_some_and(|file| file.is_filled(length as u64)) {
                recorder.ledger.insert_filled_mapping(start as usize, block);
            } else {
                recorder.ledger.insert_mapping(start as usize, block);
            }
            let is_own = |path: &PathBuf| !path.to_string_lossy().contains(HANDED_ON);
            if let Some(path) = file.and_then(SharedFile::path_if_untouched).filter(is_own) {
                recorder.ledger.shared_files.insert(path, start as usize, block);
            }
        }
    });
}

/// A call with an unaligned address fails, and releases nothing.
fn forget(start: Pointer, length: usize) -> Option<Block> {
    (start as usize).is_multiple_of(sys::arch::page_size()).then_some(())?;
    undisturbed(|recorder, _| recorder.ledger.remove_mapping(start as usize, pages::round_up(length)))?
}

fn restore(start: Pointer, length: usize, block: Block) {
    let block = Block { size: pages::round_up(length) as u64, ..block };
    undisturbed(|recorder, _| recorder.ledger.insert_mapping(start as usize, block));
}

/// A program may leave a signal handler by `siglongjmp` while it maps memory, which it may not while it calls malloc.
/// Holding the signal back costs little beside the call itself, and saves the recording.
#[inline(always)]
fn undisturbed<R>(work: impl FnOnce(&mut Recorder, Cursor) -> R) -> Option<R> {
    let _signals = switch::is_on().then(signals::Deferred::begin)?;
    recorder::with(work)
}
