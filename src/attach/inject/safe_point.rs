//! Tells from a thread's stack whether it may call `dlopen` now.
//!
//! It may not while it holds a lock of malloc's or of the loader's, and it can hold one only below a frame of theirs.
//! So the only frames of glibc that are allowed are those that began the thread, and those of a call in which it sleeps:
//!
//! ```text
//! select, sleep, the interpreter, main, [glibc's start]                 safe
//! a matrix product, the interpreter, main, [glibc's start]              safe
//! a signal handler, [glibc: malloc], the interpreter, ...               not safe
//! a constructor, [the loader: dlopen], the interpreter, ...             not safe
//! ```
//!
//! A stack that cannot be followed to its start is not safe either.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Object, ObjectSection, ObjectSymbol};

use super::Target;
use super::x86_64::{Registers, UnwindCache, Unwinder};
use crate::symbols::file_name;

const MOST_FRAMES: usize = 4096;
const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    Glibc,
    /// The loader, another allocator or memcreep.
    Locking,
    Other,
}

struct Image {
    path: PathBuf,
    /// Where its first page is mapped, and its code.
    start: u64,
    code: Range<u64>,
}

struct Parsed {
    elf: ElfFile64<'static>,
    bias: u64,
    owner: Owner,
    /// The one function of memcreep's that a script runs under, from its first line to its last.
    under_scripts: Range<u64>,
}

/// The code that a process has mapped. A file is read only when it is needed.
pub struct Code {
    root: PathBuf,
    images: Vec<Image>,
    parsed: HashMap<usize, Option<Parsed>>,
    unwinder: Unwinder<&'static [u8]>,
}

impl Code {
    pub fn of(target: &Target) -> Result<Self> {
        let (mut images, mut first) = (Vec::new(), None);
        for (map, path) in target.mapped_files()? {
            if map.offset == 0 {
                first = Some((map.address.0, path.clone()));
            }
            let start = first.as_ref().filter(|(_, known)| *known == path).map(|(start, _)| *start);
            if let Some(start) = start.filter(|_| map.perms.contains(procfs::process::MMPermissions::EXECUTE)) {
                images.push(Image { path, start, code: map.address.0..map.address.1 });
            }
        }
        Ok(Self { root: target.path("root"), images, parsed: HashMap::new(), unwinder: Unwinder::new() })
    }

    /// The address of a function of glibc's.
    pub fn function(&mut self, name: &str) -> Result<u64> {
        let in_glibc = Vec::from_iter((0..self.images.len()).filter(|index| is_glibc(&self.images[*index])));
        let found = in_glibc
            .into_iter()
            .find_map(|index| self.parse(index).and_then(|it| Some(it.bias + definition(&it.elf, name)?.start)));
        found.with_context(|| format!("its C library has no {name}, or has been replaced on disk since it started"))
    }

    /// An address with `length` unused bytes after it, in the last page of a file's code.
    pub fn padding(&mut self, length: u64) -> Result<u64> {
        let found = (0..self.images.len()).find_map(|index| {
            let end = self.images[index].code.end;
            let Parsed { elf, bias, .. } = self.parse(index)?;
            let segments =
                elf.elf_program_headers().iter().filter(|it| it.p_type(elf.endian()) == object::elf::PT_LOAD);
            let mut ends = segments.map(|it| bias + it.p_vaddr(elf.endian()) + it.p_memsz(elf.endian()));
            ends.find(|used| used.next_multiple_of(PAGE) == end)
                .filter(|used| used + length <= end)
                .map(|_| end - length)
        });
        found.context("its code has no room for the few instructions that load the library")
    }

    pub fn is_safe(&mut self, registers: &Registers, memory: &File, is_sleeping: bool) -> bool {
        self.owners(registers, memory).is_some_and(|owners| are_safe(&owners, is_sleeping))
    }

    /// Of each frame, innermost first.
    fn owners(&mut self, registers: &Registers, memory: &File) -> Option<Vec<Owner>> {
        let (ip, mut registers) = registers.for_unwinding();
        let (mut address, mut cache, mut owners) =
            (FrameAddress::from_instruction_pointer(ip), UnwindCache::new(), Vec::new());
        let mut read = |at| {
            let mut word = [0; 8];
            memory.read_exact_at(&mut word, at).map(|()| u64::from_ne_bytes(word)).map_err(drop)
        };
        while owners.len() < MOST_FRAMES {
            let index = self.images.iter().position(|image| image.code.contains(&address.address_for_lookup()))?;
            let parsed = self.parse(index)?;
            let is_under_script = !owners.is_empty() && parsed.under_scripts.contains(&address.address_for_lookup());
            owners.push(if is_under_script { Owner::Other } else { parsed.owner });
            match self.unwinder.unwind_frame(address, &mut registers, &mut cache, &mut read).ok()? {
                Some(caller) => address = FrameAddress::from_return_address(caller)?,
                None => return Some(owners),
            }
        }
        None
    }

    fn parse(&mut self, index: usize) -> Option<&Parsed> {
        let (image, root, unwinder) = (&self.images[index], &self.root, &mut self.unwinder);
        let parse = || {
            let file = File::open(root.join(image.path.strip_prefix("/").ok()?)).ok()?;
            // SAFETY: the map is only read. It stays for the short life of this process, and costs only addresses.
            let elf = ElfFile64::parse(&**Box::leak(Box::new(unsafe { memmap2::Mmap::map(&file) }.ok()?))).ok()?;
            let first = elf.elf_program_headers().iter().find(|it| it.p_type(elf.endian()) == object::elf::PT_LOAD)?;
            let bias = image.start.checked_sub(first.p_vaddr(elf.endian()) - first.p_offset(elf.endian()))?;
            let section = |name| {
                elf.section_by_name(name).and_then(|it| Some((it.address()..it.address() + it.size(), it.data().ok()?)))
            };
            let ((eh_frame_svma, eh_frame), (eh_frame_hdr_svma, eh_frame_hdr)) =
                (section(".eh_frame").unzip(), section(".eh_frame_hdr").unzip());
            let tables = ExplicitModuleSectionInfo {
                eh_frame_svma,
                eh_frame,
                eh_frame_hdr_svma,
                eh_frame_hdr,
                ..Default::default()
            };
            unwinder.add_module(framehop::Module::new(String::new(), image.code.clone(), bias, tables));
            let owner = match () {
                _ if is_glibc(image) => Owner::Glibc,
                _ if definition(&elf, "malloc").or_else(|| definition(&elf, "_rtld_global")).is_some() => {
                    Owner::Locking
                }
                _ => Owner::Other,
            };
            let Range { start, end } = definition(&elf, "memcreep_evaluate").unwrap_or_default();
            Some(Parsed { elf, bias, owner, under_scripts: bias + start..bias + end })
        };
        self.parsed.entry(index).or_insert_with(parse).as_ref()
    }
}

fn is_glibc(image: &Image) -> bool {
    let name = file_name(image.path.to_str().unwrap_or_default());
    name.split(['.', '-']).next().is_some_and(|stem| ["libc", "libdl", "libpthread"].contains(&stem))
}

fn definition(elf: &ElfFile64, name: &str) -> Option<Range<u64>> {
    elf.dynamic_symbols()
        .find(|symbol| symbol.is_definition() && symbol.name_bytes() == Ok(name.as_bytes()))
        .map(|it| it.address()..it.address() + it.size())
}

fn are_safe(owners: &[Owner], is_sleeping: bool) -> bool {
    use Owner::{Glibc, Other};
    let sleeping = if is_sleeping { owners.iter().take_while(|owner| **owner == Glibc).count() } else { 0 };
    // The main thread has the program's entry point under glibc's two frames. Before glibc 2.34 it has only one.
    match &owners[sleeping..] {
        [own @ .., Glibc, Glibc] | [own @ .., Glibc, Glibc, Other] | [own @ .., Glibc, Other] => {
            !own.is_empty() && own.iter().all(|owner| *owner == Other)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::Owner::{Glibc, Locking, Other};
    use super::*;

    #[test]
    fn only_the_start_of_a_thread_and_its_sleep_may_be_in_glibc() {
        assert!(are_safe(&[Other, Other, Glibc, Glibc, Other], false) && are_safe(&[Glibc, Other, Glibc, Glibc], true));
        assert!(!are_safe(&[Glibc, Other, Glibc, Glibc], false), "inside malloc");
        assert!(
            !are_safe(&[Glibc, Other, Glibc, Glibc, Other, Other, Glibc, Glibc], true),
            "a handler that interrupted it"
        );
        assert!(!are_safe(&[Other, Locking, Other, Glibc, Glibc], false), "a constructor");
        assert!(!are_safe(&[Other, Other], false) && !are_safe(&[Other, Glibc], false), "cut short");
    }
}
