//! Finds hidden symbols in a 64-bit library's `.symtab`. The tables can have 100 MB, so they are read in pieces.

use std::ffi::CStr;
use std::path::Path;

use crate::sys::fs::File;

const SECTION_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;
const PIECE_BYTES: usize = SYMBOL_BYTES << 13;
const SYMTAB: usize = 2;

struct Section {
    kind: usize,
    offset: usize,
    size: usize,
    link: usize,
}

/// The address in the file and the size of each symbol, if all are there.
pub fn find<const N: usize>(path: &Path, names: [&CStr; N]) -> Option<[(usize, usize); N]> {
    let file = File::open(path).ok()?;
    let mut header = [0; 64];
    (file.read_at(&mut header, 0) && header.starts_with(b"\x7fELF\x02\x01")).then_some(())?;
    let section = |index: usize| {
        let mut bytes = [0; SECTION_BYTES];
        file.read_at(&mut bytes, number(&header[40..48]).checked_add(index * SECTION_BYTES)?).then(|| {
            let [kind, offset, size, link] = [4..8, 24..32, 32..40, 40..44].map(|field| number(&bytes[field]));
            Section { kind, offset, size, link }
        })
    };
    let symbols = (0..number(&header[60..62])).filter_map(section).find(|section| section.kind == SYMTAB)?;

    let mut places: Vec<(usize, usize)> = Vec::new();
    let overlap = names.iter().map(|name| name.count_bytes()).max()?;
    read_pieces(&file, &section(symbols.link)?, overlap, |start, piece| {
        for (index, name) in names.iter().enumerate() {
            places.extend(occurrences(piece, name.to_bytes_with_nul()).map(|at| (start + at, index)));
        }
    })?;
    let mut found = [None; N];
    read_pieces(&file, &symbols, 0, |_, piece| {
        for symbol in piece.as_chunks::<SYMBOL_BYTES>().0 {
            if let Some((_, index)) = places.iter().find(|(place, _)| *place == number(&symbol[..4])) {
                found[*index] = Some((number(&symbol[8..16]), number(&symbol[16..])));
            }
        }
    })?;
    found.into_iter().collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// Each piece runs `overlap` bytes into the next.
fn read_pieces(file: &File, section: &Section, overlap: usize, mut visit: impl FnMut(usize, &[u8])) -> Option<()> {
    let mut buffer = vec![0; PIECE_BYTES + overlap];
    for start in (0..section.size).step_by(PIECE_BYTES) {
        let piece = &mut buffer[..(section.size - start).min(PIECE_BYTES + overlap)];
        file.read_at(piece, section.offset.checked_add(start)?).then(|| visit(start, piece))?;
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

fn number(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))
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
