//! The slots in which the loader has stored the addresses of a library's imports, and a way to point them elsewhere.
//!
//! Preloading fills them with our hooks by name alone. That cannot tell a function from a variable of the same name, and
//! it passes over a library that was loaded with `RTLD_DEEPBIND` or before us. Those are dealt with here.
//!
//! Libraries are read and changed only inside `dl_iterate_phdr`, where none can be unmapped and no other thread is doing
//! the same. Nothing is looked up there, as the loader takes its two locks in the other order.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed, Ordering::Release};

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym, dl_phdr_info};

use super::arch::{self, page_size};
use super::lock::Lock;
use super::symbols::{self, Address};
use super::thread;

/// Keeps a fork from copying the loader's lock while we hold it.
static WALKING: Lock = Lock::new();
/// The thread that holds that for a fork.
static FORKING: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone)]
pub struct Slot {
    /// Where the program headers of its library are, which tells that from any other until one is unloaded.
    pub library: usize,
    unloaded: u64,
    address: usize,
    pub name: CString,
    /// Whether the library has a definition of its own.
    pub is_defined: bool,
    value: usize,
    /// The loader leaves a function to its first call, unless it is told otherwise.
    pub is_waiting: bool,
}

impl Slot {
    /// What it leads to, once the loader has bound it.
    pub fn target(&self) -> Option<Address> {
        Address::new(self.value).filter(|_| !self.is_waiting)
    }
}

/// How far the loader's list has been looked through. New libraries are added at its end.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Progress {
    pub libraries: u32,
    /// How many had been unloaded by then. After another, the count means nothing.
    pub unloaded: u32,
}

pub fn before_fork() {
    if WALKING.acquire() {
        FORKING.store(thread::current().id(), Relaxed);
    }
}

/// On either side.
pub fn after_fork() {
    if FORKING.compare_exchange(thread::current().id(), 0, Relaxed, Relaxed).is_ok() {
        WALKING.release();
    }
}

pub fn progress() -> Progress {
    let mut progress = Progress::default();
    each_library(|library| {
        progress = Progress { libraries: progress.libraries + 1, unloaded: library.0.dlpi_subs as u32 };
        ControlFlow::Continue(())
    });
    progress
}

/// The slots for the wanted names in the libraries that came after `since`, and how far that has gone.
pub fn find(since: Progress, is_wanted: impl Fn(*const c_char) -> bool) -> (Vec<Slot>, Progress) {
    loop {
        let (now, mut slots, mut index, mut is_same) = (progress(), Vec::new(), 0, true);
        if now == since {
            return (slots, now);
        }
        // Another thread's `dlopen` lists a library before it has relocated it. This waits for that thread.
        symbols::library_base(Address::MIN);
        let new = if now.unloaded == since.unloaded { since.libraries } else { 0 }..now.libraries;
        each_library(|library| {
            is_same = library.0.dlpi_subs as u32 == now.unloaded;
            if is_same && new.contains(&index) {
                // SAFETY: the library is relocated, and stays mapped during this call.
                unsafe { library.collect(&is_wanted, &mut slots) };
            }
            index += 1;
            if is_same { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        if is_same {
            return (slots, now);
        }
    }
}

/// Points each slot at a new function, unless someone else has changed it.
///
/// Changes nothing, and returns false, if a library was unloaded since they were found: another may be in its place.
///
/// # Safety
/// Each new function can stand in for the one that the slot is named for.
pub unsafe fn point(changes: &[(Slot, Address)]) -> bool {
    if changes.is_empty() {
        return true;
    }
    let mut is_current = true;
    each_library(|library| {
        is_current = changes.iter().all(|(slot, _)| slot.unloaded == library.0.dlpi_subs);
        if !is_current {
            return ControlFlow::Break(());
        }
        for (slot, target) in changes.iter().filter(|(slot, _)| slot.library == library.0.dlpi_phdr as usize) {
            // SAFETY: the caller's promise.
            unsafe { library.write(slot, *target) };
        }
        ControlFlow::Continue(())
    });
    is_current
}

fn each_library(mut visit: impl FnMut(Library) -> ControlFlow<()>) {
    type Visit<'a> = &'a mut dyn FnMut(Library) -> ControlFlow<()>;
    unsafe extern "C" fn call(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `visit` is the variable below.
        unsafe { (*visit.cast::<Visit>())(Library(&*info)) }.is_break().into()
    }
    let mut visit: Visit = &mut visit;
    // SAFETY: `visit` outlives the call.
    between_forks(|| unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) });
}

/// Keeps other threads from forking meanwhile. Does nothing inside another such call.
pub fn between_forks<R>(work: impl FnOnce() -> R) -> Option<R> {
    // Another library's fork handler may load a library.
    let is_held = FORKING.load(Relaxed) == thread::current().id();
    (is_held || WALKING.acquire()).then(|| (work(), (!is_held).then(|| WALKING.release())).0)
}

pub fn library_names() -> Vec<CString> {
    let mut names = Vec::new();
    each_library(|library| {
        // SAFETY: the loader's own string.
        names.extend(Some(unsafe { CStr::from_ptr(library.0.dlpi_name) }.to_owned()).filter(|name| !name.is_empty()));
        ControlFlow::Continue(())
    });
    names
}

struct Library<'a>(&'a dl_phdr_info);

impl Library<'_> {
    /// The addresses of the segments that pass a test.
    fn segments(&self, test: impl Fn(&Elf64_Phdr) -> bool) -> impl Iterator<Item = Range<usize>> {
        // SAFETY: the loader's own table.
        let headers = unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        headers.iter().filter(move |header| test(header)).map(|header| {
            let start = self.0.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            start..start + header.p_memsz as usize
        })
    }

    fn has(&self, address: usize, access: u32) -> bool {
        let is_wanted = |header: &Elf64_Phdr| header.p_type == libc::PT_LOAD && header.p_flags & access != 0;
        self.segments(is_wanted).any(|segment| segment.contains(&address))
    }

    /// # Safety
    /// The library is relocated.
    unsafe fn collect(&self, is_wanted: impl Fn(*const c_char) -> bool, slots: &mut Vec<Slot>) -> Option<()> {
        const DT_PLTRELSZ: usize = 2;
        const DT_STRTAB: usize = 5;
        const DT_SYMTAB: usize = 6;
        const DT_RELA: usize = 7;
        const DT_RELASZ: usize = 8;
        const DT_JMPREL: usize = 23;
        const DT_RELACOUNT: usize = 0x6fff_fff9;
        let dynamic = self.segments(|header| header.p_type == libc::PT_DYNAMIC).next()?;
        // SAFETY: the loader has used these tables, which lie in the library's own readable segments.
        unsafe {
            let entries = std::slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16);
            let number = |tag| entries.iter().take_while(|entry| entry[0] != 0).find(|it| it[0] == tag).map(|it| it[1]);
            // The loader makes these addresses absolute only where it can write to them.
            let table = |tag| {
                let given = number(tag)?;
                [given, given.wrapping_add(self.0.dlpi_addr as usize)].into_iter().find(|at| self.has(*at, libc::PF_R))
            };
            let relocations = |(start, size): (usize, usize)| {
                std::slice::from_raw_parts(start as *const Elf64_Rela, size / size_of::<Elf64_Rela>())
            };
            let (names, symbols) = (table(DT_STRTAB)?, table(DT_SYMTAB)? as *const Elf64_Sym);
            // Most have no name, and those come first.
            let data = table(DT_RELA).zip(number(DT_RELASZ)).map(relocations).unwrap_or_default();
            let calls = table(DT_JMPREL).zip(number(DT_PLTRELSZ)).map(relocations).unwrap_or_default();
            for relocation in data.iter().skip(number(DT_RELACOUNT).unwrap_or(0)).chain(calls) {
                let (kind, symbol) = (relocation.r_info as u32, symbols.add((relocation.r_info >> 32) as usize));
                let name = || (names + (*symbol).st_name as usize) as *const c_char;
                let address = self.0.dlpi_addr.wrapping_add(relocation.r_offset) as usize;
                if (kind == arch::JUMP_SLOT || arch::ADDRESS_SLOTS.contains(&kind) && relocation.r_addend == 0)
                    && is_wanted(name())
                    && address.is_multiple_of(8)
                    && self.has(address, libc::PF_W)
                {
                    let value = AtomicUsize::from_ptr(address as *mut usize).load(Relaxed);
                    let is_defined = (*symbol).st_shndx != 0;
                    let is_own = is_defined && value as u64 == self.0.dlpi_addr.wrapping_add((*symbol).st_value);
                    let is_waiting = kind == arch::JUMP_SLOT && self.has(value, libc::PF_X) && !is_own;
                    let (library, name) = (self.0.dlpi_phdr as usize, CStr::from_ptr(name()).to_owned());
                    slots.push(Slot {
                        library,
                        unloaded: self.0.dlpi_subs,
                        address,
                        name,
                        is_defined,
                        value,
                        is_waiting,
                    });
                }
            }
        }
        Some(())
    }

    /// # Safety
    /// As for [`point`].
    unsafe fn write(&self, slot: &Slot, target: Address) -> Option<()> {
        let page = slot.address & !(page_size() - 1);
        // The loader protects the whole pages of this segment once it has filled them in.
        let mut sealed = self.segments(|header| header.p_type == libc::PT_GNU_RELRO);
        let is_sealed =
            sealed.any(|range| (range.start & !(page_size() - 1)..range.end & !(page_size() - 1)).contains(&page));
        // SAFETY: the slot is an aligned word of this library, and its page loses no permission while it is written.
        unsafe {
            let protect = |access| !is_sealed || libc::mprotect(page as *mut c_void, page_size(), access) == 0;
            (self.has(slot.address, libc::PF_W) && protect(libc::PROT_READ | libc::PROT_WRITE)).then_some(())?;
            let word = AtomicUsize::from_ptr(slot.address as *mut usize);
            _ = word
                .fetch_update(Release, Relaxed, |now| (now == slot.value || slot.is_waiting).then_some(target.get()));
            protect(libc::PROT_READ).then_some(())
        }
    }
}
