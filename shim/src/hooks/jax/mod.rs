//! JAX's copy of `BFCAllocator`. Its functions are hidden, so two slots of the class's table of virtual functions are
//! pointed at us. Unless both slots hold exactly the functions that the plugin's symbol table names, nothing is changed
//! and JAX is seen by its segments alone.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::bfc::{self, Allocate, ChunkSize, Deallocate, Pointer};
use crate::sys::arch::page_size;
use crate::sys::elf::symbol_table;
use crate::sys::symbols::{self, Address};
use crate::sys::{self, pages};

const PLUGIN: &[u8] = b"/xla_cuda_plugin.so";
const NAMES: [&CStr; 4] = [
    c"_ZTVN3tsl12BFCAllocatorE",
    c"_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE",
    c"_ZN3tsl12BFCAllocator13DeallocateRawEPv",
    c"_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv",
];
const WORD: usize = size_of::<usize>();
const MOST_SLOTS: usize = 64;

static TRIED: AtomicBool = AtomicBool::new(false);
static ALLOCATE: AtomicUsize = AtomicUsize::new(0);
static DEALLOCATE: AtomicUsize = AtomicUsize::new(0);
static CHUNK_SIZE: AtomicUsize = AtomicUsize::new(0);

struct Plugin {
    path: PathBuf,
    bias: usize,
    /// The pages that the loader made read-only after relocating them.
    protected: Range<usize>,
}

/// Hooks the plugin if it is loaded. Tries once.
pub fn attach() {
    sys::keeping_errno(|| {
        let plugin = (!TRIED.load(Acquire)).then(loaded_plugin).flatten();
        plugin.filter(|_| !TRIED.swap(true, AcqRel)).and_then(|plugin| patch(&plugin));
    });
}

fn patch(plugin: &Plugin) -> Option<()> {
    let found = symbol_table::find(&plugin.path, NAMES)?;
    let [table, allocate, deallocate, chunk_size] = found.map(|(offset, _)| plugin.bias.wrapping_add(offset));
    let length = found[0].1.min(MOST_SLOTS * WORD);
    (plugin.protected.contains(&table) && table.checked_add(length)? <= plugin.protected.end).then_some(())?;
    let slot = |function: usize| {
        // SAFETY: the table lies in mapped pages of the plugin, as just checked.
        let holds = |slot: &usize| unsafe { (*slot as *const usize).read_unaligned() } == function;
        (table..table + length / WORD * WORD).step_by(WORD).find(holds)
    };
    let (allocate_slot, deallocate_slot, _) = (slot(allocate)?, slot(deallocate)?, slot(chunk_size)?);
    ALLOCATE.store(allocate, Release);
    DEALLOCATE.store(deallocate, Release);
    CHUNK_SIZE.store(chunk_size, Release);
    // SAFETY: the plugin has made no device allocator yet, and each hook has its slot's signature. The release is
    // hooked first, so that no block is recorded that would not be forgotten.
    let point = |slot, hook: usize| unsafe { pages::overwrite(slot, &hook.to_ne_bytes(), libc::PROT_READ) };
    (point(deallocate_slot, on_deallocate as Deallocate as usize)
        && point(allocate_slot, on_allocate as Allocate as usize))
    .then_some(())
}

unsafe extern "C-unwind" fn on_allocate(pool: Pointer, alignment: usize, size: usize, options: Pointer) -> Pointer {
    let Some(forward) = Address::new(ALLOCATE.load(Acquire)) else { return std::ptr::null_mut() };
    // SAFETY: JAX's own call, of the functions that `patch` found under names that spell their signatures.
    unsafe {
        let chunk_size = Address::new(CHUNK_SIZE.load(Acquire)).map(|address| symbols::function::<ChunkSize>(address));
        let forward: Allocate = symbols::function(forward);
        bfc::serve("jax", pool, size, chunk_size, || forward(pool, alignment, size, options))
    }
}

unsafe extern "C-unwind" fn on_deallocate(pool: Pointer, address: Pointer) {
    bfc::forget(address);
    if let Some(forward) = Address::new(DEALLOCATE.load(Acquire)) {
        // SAFETY: as above.
        unsafe { symbols::function::<Deallocate>(forward)(pool, address) }
    }
}

fn loaded_plugin() -> Option<Plugin> {
    unsafe extern "C" fn look(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry with its name and headers, and `found` is the variable below.
        let (bias, name, headers, found) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info.dlpi_addr as usize, CStr::from_ptr(info.dlpi_name), headers, &mut *found.cast::<Option<Plugin>>())
        };
        let relocated = headers.iter().find(|header| header.p_type == libc::PT_GNU_RELRO);
        *found = relocated.filter(|_| name.to_bytes().ends_with(PLUGIN)).map(|header| {
            let start = bias + header.p_vaddr as usize;
            let protected = start..(start + header.p_memsz as usize) & !(page_size() - 1);
            Plugin { path: OsStr::from_bytes(name.to_bytes()).into(), bias, protected }
        });
        found.is_some().into()
    }
    let mut found: Option<Plugin> = None;
    // SAFETY: `found` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(look), (&raw mut found).cast()) };
    found
}
