//! Finds hidden symbols in a 64-bit library's `.symtab`. The tables can have 100 MB, so they are read in pieces.

use std::ffi::CStr;
use std::path::Path;

use object::elf::{self, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{NativeEndian, Pod, pod};

use super::{Header, NATIVE};
use crate::sys::fs::File;

type Section = SectionHeader64<NativeEndian>;
type Symbol = Sym64<NativeEndian>;

const PIECE_BYTES: usize = size_of::<Symbol>() << 13;

/// The address in the file and the size of each symbol, if all are there.
pub fn find<const N: usize>(path: &Path, names: [&CStr; N]) -> Option<[(usize, usize); N]> {
    let file = File::open(path).ok()?;
    let header = read::<Header>(&file, 0).filter(Header::is_supported)?;
    let section = |index: u64| read::<Section>(&file, header.e_shoff(NATIVE) + index * size_of::<Section>() as u64);
    let mut sections = (0..header.e_shnum(NATIVE).into()).filter_map(section);
    let symbols = sections.find(|section| section.sh_type(NATIVE) == elf::SHT_SYMTAB)?;

    let mut places: Vec<(usize, usize)> = Vec::new();
    let overlap = names.iter().map(|name| name.count_bytes()).max()?;
    read_pieces(&file, &section(symbols.sh_link(NATIVE).into())?, overlap, |start, piece| {
        for (index, name) in names.iter().enumerate() {
            places.extend(occurrences(piece, name.to_bytes_with_nul()).map(|at| (start + at, index)));
        }
    })?;
    let mut found = [None; N];
    read_pieces(&file, &symbols, 0, |_, piece| {
        for symbol in pod::slice_from_all_bytes::<Symbol>(piece).unwrap_or_default() {
            if let Some((_, index)) = places.iter().find(|(place, _)| *place == symbol.st_name(NATIVE) as usize) {
                found[*index] = Some((symbol.st_value(NATIVE) as usize, symbol.st_size(NATIVE) as usize));
            }
        }
    })?;
    found.into_iter().collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn read<T: Pod>(file: &File, offset: u64) -> Option<T> {
    let mut words = [0u64; 8];
    let bytes = pod::bytes_of_slice_mut(&mut words);
    file.read_at(bytes, offset as usize).then(|| pod::from_bytes::<T>(bytes).ok().map(|(value, _)| *value))?
}

/// Each piece is aligned, and runs `overlap` bytes into the next.
fn read_pieces(file: &File, section: &Section, overlap: usize, mut visit: impl FnMut(usize, &[u8])) -> Option<()> {
    let (offset, size) = (section.sh_offset(NATIVE) as usize, section.sh_size(NATIVE) as usize);
    let mut words = vec![0u64; (PIECE_BYTES + overlap).div_ceil(8)];
    for start in (0..size).step_by(PIECE_BYTES) {
        let piece = &mut pod::bytes_of_slice_mut(&mut words)[..(size - start).min(PIECE_BYTES + overlap)];
        file.read_at(piece, offset.checked_add(start)?).then(|| visit(start, piece))?;
    }
    Some(())
}

fn occurrences(text: &[u8], name: &[u8]) -> impl Iterator<Item = usize> {
    let after = move |start: usize| {
        let rest = &text[start..];
        // SAFETY: both slices are readable for their lengths.
        let found = unsafe { libc::memmem(rest.as_ptr().cast(), rest.len(), name.as_ptr().cast(), name.len()) };
        (!found.is_null()).then(|| found as usize - text.as_ptr() as usize)
    };
    std::iter::successors(after(0), move |at| after(at + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[unsafe(no_mangle)]
    static MEMCREEP_TEST_TABLE: [u64; 5] = [1; 5];

    #[test]
    fn finds_a_symbol_of_this_program_and_nothing_that_is_absent() {
        let address = std::hint::black_box(&MEMCREEP_TEST_TABLE).as_ptr() as usize;
        let program = Path::new("/proc/self/exe");
        let [(offset, size)] = find(program, [c"MEMCREEP_TEST_TABLE"]).unwrap();
        assert_eq!((offset % 4096, size), (address % 4096, 40));
        assert_eq!(find(program, [c"MEMCREEP_TEST_TABLE", c"MEMCREEP_TEST"]), None);
        assert_eq!(find(Path::new("/proc/self/status"), [c"main"]), None);
    }
}
