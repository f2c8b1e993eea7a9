//! Finds the functions that our hooks stand in front of.
//!
//! A lookup takes the loader's lock and may call malloc, so none is made while the recorder's lock is held.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::race::OnceNonZeroUsize;

use super::arch;

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
pub type Address = NonZeroUsize;

static IS_LATE: AtomicBool = AtomicBool::new(false);

/// For the library's constructor. No hook runs before that in a library that was not preloaded.
pub fn learn_if_late() {
    let is_late = own_file().to_bytes().ends_with(memcreep_format::attach::LATE_ENDING.as_bytes());
    IS_LATE.store(is_late, Relaxed);
}

/// Whether this library was loaded into a running process, and so is in nobody's way until it hooks them itself.
#[inline]
pub fn is_late() -> bool {
    IS_LATE.load(Relaxed)
}

pub fn own_file() -> &'static CStr {
    Address::new(own_file as *const () as usize).and_then(file_of).unwrap_or_default()
}

pub fn file_of(address: Address) -> Option<&'static CStr> {
    // SAFETY: `info` is plain pointers, and the name lasts as long as the code at `address` does.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address.get() as *const c_void, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))
    }
}

/// The loader's own `dlsym`; the plain name is our hook.
pub fn real_dlsym() -> Dlsym {
    static REAL: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let address = REAL.get_or_init(|| {
        // SAFETY: both names are terminated strings.
        let found = unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), arch::GLIBC_BASE.as_ptr()) };
        Address::new(found as usize).expect("glibc defines dlsym")
    });
    // SAFETY: this is dlsym's signature.
    unsafe { function(address) }
}

/// The `dlsym` that the program would have used without us. It may be another library's hook, as for sharing a GPU.
pub fn next_dlsym() -> Dlsym {
    static NEXT: OnceNonZeroUsize = OnceNonZeroUsize::new();
    // SAFETY: this is dlsym's signature.
    NEXT.get_or_try_init(|| next(c"dlsym").ok_or(())).map_or(real_dlsym(), |address| unsafe { function(address) })
}

/// Gives an address the type of a function.
///
/// # Safety
/// `F` is a function pointer with the signature of the code at `address`.
pub unsafe fn function<F: Copy>(address: Address) -> F {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: the sizes match, and the caller vouches for the type.
    unsafe { std::mem::transmute_copy(&address) }
}

/// The definition that the program would have used without us.
pub fn next(name: &CStr) -> Option<Address> {
    if !is_late() {
        return lookup(libc::RTLD_NEXT, name);
    }
    // An executable that is not relocated gives out the address of its own stub, which will lead back to our hook.
    let found = global(name).filter(|address| !is_ours(*address))?;
    let is_defined_in = |library: &CString| in_library(library, name).filter(|it| file_of(*it) == Some(library));
    if is_stub(found) { super::slots::library_names().iter().find_map(is_defined_in) } else { Some(found) }
}

/// The first definition in the process, which may be in the executable.
pub fn global(name: &CStr) -> Option<Address> {
    lookup(libc::RTLD_DEFAULT, name)
}

/// A definition in one library or its dependencies, if that library is already loaded. It then stays loaded.
pub fn in_library(library: &CStr, name: &CStr) -> Option<Address> {
    // SAFETY: with RTLD_NOLOAD nothing is loaded and no constructor runs.
    let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if handle.is_null() {
        clear_error();
        return None;
    }
    let found = lookup(handle, name).filter(|address| !is_ours(*address));
    if found.is_none() {
        // SAFETY: returns the reference taken above.
        unsafe { libc::dlclose(handle) };
    }
    found
}

/// Like [`next`], but also sees libraries loaded with `RTLD_LOCAL`, as Python loads them. Tries `likely` first.
pub fn anywhere(likely: &CStr, name: &CStr) -> Option<Address> {
    next(name)
        .or_else(|| in_library(likely, name))
        .or_else(|| super::slots::library_names().iter().find_map(|library| in_library(library, name)))
}

/// Where the library that holds `address` begins.
pub fn library_base(address: Address) -> usize {
    // SAFETY: `info` is plain pointers, and writable.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address.get() as *const c_void, &mut info);
        info.dli_fbase as usize
    }
}

/// The entry in a symbol table that `address` lies in.
fn entry(address: Address) -> Option<&'static libc::Elf64_Sym> {
    const SYMBOL_ENTRY: c_int = 1;
    // SAFETY: both results are plain pointers. The entry lasts as long as the code at `address` does.
    unsafe {
        let (mut info, mut entry): (libc::Dl_info, *mut c_void) = std::mem::zeroed();
        libc::dladdr1(address.get() as *const c_void, &mut info, &mut entry, SYMBOL_ENTRY);
        entry.cast::<libc::Elf64_Sym>().as_ref()
    }
}

fn is_stub(address: Address) -> bool {
    entry(address).is_some_and(|entry| entry.st_shndx == 0)
}

pub fn is_variable(address: Address) -> bool {
    const OBJECT: u8 = 1;
    entry(address).is_some_and(|entry| entry.st_info & 0xf == OBJECT)
}

/// Hides some of our exports from the libraries that are loaded from now on. Only for the library's constructor.
pub fn withdraw(exports: impl Iterator<Item = *const ()>) {
    const LOCAL_FUNCTION: u8 = 2;
    let ours = exports.filter_map(|export| Address::new(export as usize)).filter(|export| is_ours(*export));
    let bindings = Vec::from_iter(ours.filter_map(entry).map(|entry| &raw const entry.st_info as usize));
    let (Some(&first), Some(&last)) = (bindings.iter().min(), bindings.iter().max()) else { return };
    // SAFETY: a part of our own symbol table, and no other thread is looking symbols up yet. Some linkers put the table in
    // the same pages as code.
    unsafe {
        let mut table = std::slice::from_raw_parts(first as *const u8, last + 1 - first).to_vec();
        bindings.iter().for_each(|binding| table[binding - first] = LOCAL_FUNCTION);
        super::pages::overwrite(first, &table, libc::PROT_READ | libc::PROT_EXEC);
    }
}

/// One of our own exports. Its plain name may lead to another library's function.
pub fn own(name: &CStr) -> Option<Address> {
    static HANDLE: OnceNonZeroUsize = OnceNonZeroUsize::new();
    // SAFETY: with RTLD_NOLOAD nothing is loaded.
    let open = || unsafe { libc::dlopen(own_file().as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    let handle = HANDLE.get_or_try_init(|| Address::new(open() as usize).ok_or(()));
    lookup(handle.ok()?.get() as *mut c_void, name).filter(|address| is_ours(*address))
}

pub fn is_ours(address: Address) -> bool {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _end: u8;
    }
    (&raw const __ehdr_start as usize..&raw const _end as usize).contains(&address.get())
}

/// `handle` is from `dlopen`, or one of the two special ones.
pub fn lookup(handle: *mut c_void, name: &CStr) -> Option<Address> {
    // SAFETY: the handle is valid and the name is terminated.
    let found = Address::new(unsafe { real_dlsym()(handle, name.as_ptr()) } as usize);
    if found.is_none() {
        clear_error();
    }
    found
}

/// The program must not find our failure in `dlerror`. Calling that would clear it too, but also put it into words.
pub fn clear_error() {
    // SAFETY: the name is terminated. glibc forgets an error at the next call that succeeds.
    unsafe { real_dlsym()(libc::RTLD_DEFAULT, c"malloc".as_ptr()) };
}
