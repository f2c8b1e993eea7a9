//! The executable files in this process, found from `/proc/self/maps` and their own headers.
//!
//! The loader's list is not used: reading it takes a lock that an allocating thread, or a dead one after `fork`, may
//! hold. A module is examined only when one of its addresses is on the current stack.

use std::ops::Range;
use std::time::Duration;

use framehop::{ExplicitModuleSectionInfo, Unwinder as _};
use libc::{Elf64_Ehdr, Elf64_Phdr};
use memcreep_format::Module;

use crate::sys::{self, arch, fs};

/// How long an address outside all known code is not worth another look at the maps.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Loaded {
    /// An index into [`Modules::files`].
    pub index: u32,
    /// What the loader added to the addresses in the file.
    pub bias: u64,
    pub header: usize,
}

struct Code {
    range: Range<usize>,
    /// The mapping of the file's start; empty for generated code.
    header: Range<usize>,
    path: String,
    examined: bool,
    loaded: Option<Loaded>,
}

#[derive(Default)]
pub struct Modules {
    /// Every module seen so far, unloaded ones too.
    pub files: Vec<Module>,
    pub unwinder: arch::Unwinder<&'static [u8]>,
    code: Vec<Code>,
    stale: bool,
    read_at: Duration,
    next_look: Duration,
}

impl Modules {
    /// Says that a library may have been unloaded.
    pub fn invalidate(&mut self) {
        self.stale = true;
    }

    pub fn find(&mut self, address: u64) -> Option<Loaded> {
        if self.stale {
            self.read_maps();
        }
        let mut index = self.position(address).or_else(|| self.look_again(address))?;
        // A failed `dlopen` unmaps its library without a `dlclose`, so an old entry is checked before its first use.
        if !self.code[index].examined && sys::now() - self.read_at > PATIENCE {
            self.read_maps();
            index = self.position(address)?;
        }
        if !self.code[index].examined {
            self.code[index].examined = true;
            self.code[index].loaded = self.examine(index);
        }
        self.code[index].loaded
    }

    fn position(&self, address: u64) -> Option<usize> {
        let index = self.code.partition_point(|code| code.range.end <= address as usize);
        self.code.get(index).is_some_and(|code| code.range.contains(&(address as usize))).then_some(index)
    }

    #[cold]
    fn look_again(&mut self, address: u64) -> Option<usize> {
        if sys::now() < self.next_look {
            return None;
        }
        self.read_maps();
        let found = self.position(address);
        if found.is_none_or(|index| self.code[index].header.is_empty()) {
            self.next_look = sys::now() + PATIENCE;
        }
        found
    }

    #[cold]
    fn read_maps(&mut self) {
        (self.stale, self.read_at) = (false, sys::now());
        for old in std::mem::replace(&mut self.code, parse_maps(&fs::text("/proc/self/maps"))) {
            match self.position(old.range.start as u64).map(|index| &mut self.code[index]) {
                Some(new) if new.range == old.range && new.path == old.path => *new = old,
                _ if old.loaded.is_some() => self.unwinder.remove_module(old.range.start as u64),
                _ => {}
            }
        }
    }

    #[cold]
    fn examine(&mut self, index: usize) -> Option<Loaded> {
        let code = &self.code[index];
        // SAFETY: the maps list the header as readable, and the module stays loaded while its code is on our stack.
        let image = unsafe { Image::new(code.header.clone()) }?;
        let file = Module { path: code.path.clone(), build_id: image.build_id().unwrap_or_default() };
        let range = code.range.start as u64..code.range.end as u64;
        let tables = image.unwind_tables().unwrap_or_default();
        self.unwinder.add_module(framehop::Module::new(String::new(), range, image.bias, tables));
        let index = self.files.iter().position(|known| *known == file).unwrap_or_else(|| {
            self.files.push(file);
            self.files.len() - 1
        });
        Some(Loaded { index: index as u32, bias: image.bias, header: code.header.start })
    }
}

fn parse_maps(maps: &str) -> Vec<Code> {
    let mut code = Vec::new();
    let mut header = (0..0, "");
    for line in maps.lines() {
        let mut fields = line.splitn(6, ' ');
        let [Some(range), Some(access), Some(offset), _, _, path] = std::array::from_fn(|_| fields.next()) else {
            continue;
        };
        let path = path.unwrap_or_default().trim_start();
        let hex = |text| usize::from_str_radix(text, 16).unwrap_or(0);
        let range = range.split_once('-').map_or(0..0, |(start, end)| hex(start)..hex(end));
        if hex(offset) == 0 && access.starts_with('r') && path.starts_with('/') {
            header = (range.clone(), path);
        }
        if access.contains('x') {
            let header = if header.1 == path { header.0.clone() } else { 0..0 };
            let path = path.trim_end_matches(" (deleted)").to_owned();
            code.push(Code { range, header, path, examined: false, loaded: None });
        }
    }
    code
}

/// An ELF file as the loader mapped it.
pub struct Image {
    pub bias: u64,
    pub segments: &'static [Elf64_Phdr],
}

impl Image {
    /// # Safety
    /// `mapping` is readable, and stays so while the image and the slices taken from it are used.
    unsafe fn new(mapping: Range<usize>) -> Option<Self> {
        // SAFETY: the caller's promise; a mapping is at least a page, and page-aligned.
        let header = (!mapping.is_empty() && sys::pages::is_readable(mapping.start))
            .then(|| unsafe { &*(mapping.start as *const Elf64_Ehdr) })?;
        let table = mapping.start.checked_add(header.e_phoff as usize)?;
        let end = table.checked_add(usize::from(header.e_phnum) * size_of::<Elf64_Phdr>())?;
        if !header.e_ident.starts_with(b"\x7fELF") || end > mapping.end || !table.is_multiple_of(8) {
            return None;
        }
        // SAFETY: checked just above to be aligned and inside the mapping.
        let segments = unsafe { std::slice::from_raw_parts(table as *const Elf64_Phdr, header.e_phnum.into()) };
        let first = segments.iter().find(|segment| segment.p_type == libc::PT_LOAD)?;
        Some(Self { bias: (mapping.start as u64).wrapping_sub(first.p_vaddr - first.p_offset), segments })
    }

    /// The bytes from an address in the file to the end of its segment.
    fn from(&self, address: u64) -> Option<&'static [u8]> {
        let segment = self.segments.iter().find(|segment| {
            segment.p_type == libc::PT_LOAD
                && segment.p_flags & libc::PF_R != 0
                && (segment.p_vaddr..segment.p_vaddr + segment.p_filesz).contains(&address)
        })?;
        let (start, length) = (self.bias.wrapping_add(address), segment.p_vaddr + segment.p_filesz - address);
        // SAFETY: the loader maps each readable segment whole.
        sys::pages::is_readable(start as usize)
            .then(|| unsafe { std::slice::from_raw_parts(start as *const u8, length as usize) })
    }

    fn content(&self, segment: &Elf64_Phdr) -> Option<&'static [u8]> {
        self.from(segment.p_vaddr)?.get(..segment.p_filesz as usize)
    }

    fn unwind_tables(&self) -> Option<ExplicitModuleSectionInfo<&'static [u8]>> {
        /// Version 1, with the address of `.eh_frame` as a relative 32-bit number: what every linker writes.
        const USUAL: [u8; 2] = [1, 0x1b];
        let segment = self.segments.iter().find(|segment| segment.p_type == libc::PT_GNU_EH_FRAME)?;
        let index = self.content(segment).filter(|index| index.starts_with(&USUAL))?;
        let start = (segment.p_vaddr + 4).wrapping_add_signed((word(index, 4)? as i32).into());
        let frames = self.from(start)?;
        Some(ExplicitModuleSectionInfo {
            eh_frame_hdr_svma: Some(segment.p_vaddr..segment.p_vaddr + segment.p_filesz),
            eh_frame_hdr: Some(index),
            eh_frame_svma: Some(start..start + frames.len() as u64),
            eh_frame: Some(frames),
            ..Default::default()
        })
    }

    pub fn build_id(&self) -> Option<String> {
        const NT_GNU_BUILD_ID: u32 = 3;
        self.segments.iter().filter(|segment| segment.p_type == libc::PT_NOTE).find_map(|segment| {
            let mut notes = self.content(segment)?;
            loop {
                let start = 12 + (word(notes, 0)? as usize).next_multiple_of(4);
                let end = start + word(notes, 4)? as usize;
                if word(notes, 8)? == NT_GNU_BUILD_ID && notes.get(12..start)? == b"GNU\0" {
                    return Some(notes.get(start..end)?.iter().map(|byte| format!("{byte:02x}")).collect());
                }
                notes = notes.get(end.next_multiple_of(4)..)?;
            }
        })
    }
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
