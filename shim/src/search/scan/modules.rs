//! The static and thread-local data of each loaded module.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::ops::Range;

use memcreep_format::{Module, Origin};

use super::memory::Memory;
use super::threads;
use crate::sys::elf::Image;

/// Allocators and drivers point to the blocks that they have handed out, and hold none.
const BOOKKEEPERS: [&str; 7] =
    ["/libc.so", "/libc-", "/ld-", "/libcuda", "/libjemalloc", "/libtcmalloc", "/libmimalloc"];

pub struct Data {
    pub range: Range<usize>,
    pub module: Module,
    /// What to take from an address to get a symbol's value.
    base: usize,
    is_thread_local: bool,
}

impl Data {
    pub fn only_keeps_books(&self) -> bool {
        BOOKKEEPERS.iter().any(|name| self.module.path.contains(name))
    }

    pub fn origin(&self, address: usize) -> Origin {
        let (module, offset) = (self.module.clone(), address.wrapping_sub(self.base) as u64);
        if self.is_thread_local { Origin::ThreadLocal { module, offset } } else { Origin::Static { module, offset } }
    }
}

/// Of every module but this one. Takes the loader's lock, which in the copy is no lock.
pub fn all(memory: &Memory) -> Vec<Data> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader's description, and the list that is passed below.
        unsafe { (*list.cast::<Vec<libc::dl_phdr_info>>()).push(*info) };
        0
    }
    let mut loaded: Vec<libc::dl_phdr_info> = Vec::new();
    // SAFETY: the callback takes this list.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut loaded).cast()) };
    let tables = threads::tables(memory);
    loaded.iter().filter_map(|info| of_module(info, &tables, memory)).flatten().collect()
}

/// `tables` are the threads' own.
fn of_module(info: &libc::dl_phdr_info, tables: &[usize], memory: &Memory) -> Option<Vec<Data>> {
    // SAFETY: the loader's own table, and nothing unloads a module in the copy.
    let segments = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    let (bias, own) = (info.dlpi_addr as usize, info.dlpi_tls_data as usize);
    let others = tables.iter().filter_map(|table| threads::block(*table, info.dlpi_tls_modid, memory));
    let blocks = BTreeSet::from_iter(others.chain([own]).filter(|block| *block != 0));
    let ranges = Vec::from_iter(segments.iter().flat_map(|segment| {
        let places = match segment.p_type {
            libc::PT_LOAD if segment.p_flags & libc::PF_W != 0 => {
                vec![(bias.wrapping_add(segment.p_vaddr as usize), bias)]
            }
            libc::PT_TLS => blocks.iter().map(|block| (*block, *block)).collect(),
            _ => Vec::new(),
        };
        places
            .into_iter()
            .map(|(start, base)| (start..start + segment.p_memsz as usize, base, segment.p_type == libc::PT_TLS))
    }));
    let statics = || ranges.iter().filter(|(.., is_thread_local)| !is_thread_local).map(|(range, ..)| range);
    let is_ours = statics().any(|range| range.contains(&(&raw const crate::search::copy::RETIRE_ALLOCATOR as usize)));
    let overlaps = |other: &Range<usize>| statics().any(|range| range.start < other.end && other.start < range.end);
    let file = memory.regions.iter().find(|region| !is_ours && !region.is_anonymous() && overlaps(&region.range))?;
    let build_id = Image::of_segments(info.dlpi_addr, segments).build_id().unwrap_or_default();
    let module = Module { path: file.path.clone(), build_id };
    let data = |(range, base, is_thread_local)| Data { range, module: module.clone(), base, is_thread_local };
    Some(ranges.iter().cloned().map(data).collect())
}
