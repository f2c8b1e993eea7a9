//! The executable files in this process, found from `/proc/self/maps` and their own headers.
//!
//! The loader's list is not used: reading it takes a lock that an allocating thread, or a dead one after `fork`, may
//! hold. A module is examined only when one of its addresses is on the current stack.

use std::ops::Range;
use std::time::Duration;

use framehop::Unwinder as _;
use memcreep_format::Module;

use crate::sys::elf::Image;
use crate::sys::{self, arch, fs, maps};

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
        for old in std::mem::replace(&mut self.code, code_in(&fs::text("/proc/self/maps"))) {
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

fn code_in(listing: &str) -> Vec<Code> {
    let mut code = Vec::new();
    let mut header = (0..0, "");
    for maps::Line { range, access, offset, path } in listing.lines().filter_map(maps::parse) {
        if offset == 0 && access.starts_with('r') && path.starts_with('/') {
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
