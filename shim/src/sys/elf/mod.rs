//! Reads ELF files as the loader has mapped them. `object`'s whole-file readers need the sections, which are not mapped,
//! so this uses its parts. Only a build id allocates.

pub mod symbol_table;

use std::ops::Range;

use framehop::ExplicitModuleSectionInfo;
use object::NativeEndian;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};

use super::pages;

type Header = FileHeader64<NativeEndian>;
type Segment = ProgramHeader64<NativeEndian>;

const NATIVE: NativeEndian = NativeEndian {};

pub struct Image {
    /// What the loader added to the addresses in the file.
    pub bias: u64,
    segments: &'static [Segment],
}

impl Image {
    /// # Safety
    /// `mapping` is that of the file's start, and the file stays mapped while the image and its slices are used.
    pub unsafe fn new(mapping: Range<usize>) -> Option<Self> {
        // SAFETY: the caller's promise.
        let start = (!mapping.is_empty() && pages::is_readable(mapping.start))
            .then(|| unsafe { std::slice::from_raw_parts(mapping.start as *const u8, mapping.len()) })?;
        let segments = Header::parse(start).ok()?.program_headers(NATIVE, start).ok()?;
        let first = segments.iter().find(|segment| segment.p_type(NATIVE) == elf::PT_LOAD)?;
        let bias = (mapping.start as u64).wrapping_sub(first.p_vaddr(NATIVE) - first.p_offset(NATIVE));
        Some(Self { bias, segments })
    }

    /// From the loader's own table.
    pub fn of_segments(bias: u64, table: &'static [libc::Elf64_Phdr]) -> Self {
        // SAFETY: both types have the layout that the standard gives.
        Self { bias, segments: unsafe { std::slice::from_raw_parts(table.as_ptr().cast(), table.len()) } }
    }

    fn of_type(&self, kind: elf::ProgramType) -> impl Iterator<Item = &'static Segment> + use<> {
        self.segments.iter().filter(move |segment| segment.p_type(NATIVE) == kind)
    }

    /// The bytes from an address in the file to the end of its segment.
    fn from(&self, address: u64) -> Option<&'static [u8]> {
        let segment = self.of_type(elf::PT_LOAD).map(addresses).find(|segment| segment.contains(&address))?;
        let start = self.bias.wrapping_add(address) as usize;
        // SAFETY: the loader maps each segment whole, with one protection.
        pages::is_readable(start)
            .then(|| unsafe { std::slice::from_raw_parts(start as *const u8, (segment.end - address) as usize) })
    }

    fn content(&self, segment: &Segment) -> Option<&'static [u8]> {
        self.from(segment.p_vaddr(NATIVE))?.get(..segment.p_filesz(NATIVE) as usize)
    }

    pub fn unwind_tables(&self) -> Option<ExplicitModuleSectionInfo<&'static [u8]>> {
        /// Version 1, with the address of `.eh_frame` as a relative 32-bit number: what every linker writes.
        const USUAL: [u8; 2] = [1, 0x1b];
        let segment = self.of_type(elf::PT_GNU_EH_FRAME).next()?;
        let index = self.content(segment).filter(|index| index.starts_with(&USUAL))?;
        let distance = i32::from_ne_bytes(*index.get(4..)?.first_chunk()?);
        let start = (segment.p_vaddr(NATIVE) + 4).wrapping_add_signed(distance.into());
        let frames = self.from(start)?;
        Some(ExplicitModuleSectionInfo {
            eh_frame_hdr_svma: Some(addresses(segment)),
            eh_frame_hdr: Some(index),
            eh_frame_svma: Some(start..start + frames.len() as u64),
            eh_frame: Some(frames),
            ..Default::default()
        })
    }

    pub fn build_id(&self) -> Option<String> {
        self.of_type(elf::PT_NOTE).find_map(|segment| {
            let notes = NoteIterator::<Header>::new(NATIVE, segment.p_align(NATIVE), self.content(segment)?).ok()?;
            let mut notes = notes.map_while(Result::ok);
            let id = notes.find(|it| it.name() == elf::ELF_NOTE_GNU && it.n_type(NATIVE) == elf::NT_GNU_BUILD_ID)?;
            Some(id.desc().iter().map(|byte| format!("{byte:02x}")).collect())
        })
    }
}

fn addresses(segment: &Segment) -> Range<u64> {
    segment.p_vaddr(NATIVE)..segment.p_vaddr(NATIVE) + segment.p_filesz(NATIVE)
}
