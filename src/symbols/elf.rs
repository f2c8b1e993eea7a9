//! Names the addresses of one executable file.

use std::borrow::Cow;
use std::fs::File;
use std::path::Path;

use memcreep_format::Module;
use object::{Object, ObjectSymbol, SymbolKind};

use super::Symbol;

/// C++ names in frameworks reach 1,400 characters.
const LONGEST_NAME: usize = 400;

/// Marks an offset as a place in a module's thread-local data.
pub const THREAD_LOCAL: u64 = 1 << 62;

/// The address after a variable's first byte names that variable, as a return address names the call before it.
/// For each return address, the functions that it is in, inlined ones first. `lines` also reads debug information.
/// Nothing if the file is gone, or is no longer the one that ran.
pub fn resolve(module: &Module, offsets: &[u64], lines: bool) -> Option<Vec<Vec<Symbol>>> {
    let file = Path::new(&module.path).is_file().then(|| File::open(&module.path).ok())??;
    // SAFETY: the map is only read, and linkers replace a file rather than change it.
    let content = unsafe { memmap2::Mmap::map(&file) }.ok()?;
    let elf = object::File::parse(&*content).ok()?;
    let build_id: String = elf.build_id().ok()?.unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect();
    if build_id != module.build_id {
        return None;
    }
    let mut order: Vec<_> = offsets.iter().map(|offset| offset.saturating_sub(1)).zip(0..).collect();
    order.sort_unstable();
    let mut names: Vec<Option<&str>> = vec![None; offsets.len()];
    // A stripped file has gaps between its symbols, so the nearest one counts only if its size covers the address.
    for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
        let start = match symbol.kind() {
            SymbolKind::Text | SymbolKind::Data => symbol.address(),
            SymbolKind::Tls if !symbol.is_undefined() => symbol.address() | THREAD_LOCAL,
            _ => continue,
        };
        let first = order.partition_point(|(address, _)| *address < start);
        for &(_, index) in order[first..].iter().take_while(|(address, _)| address - start < symbol.size()) {
            let name: &mut Option<&str> = &mut names[index];
            *name = name.or(symbol.name().ok());
        }
    }
    let debug = (lines && elf.has_debug_symbols()).then(|| addr2line::Loader::new(&module.path).ok()).flatten();
    let describe = |(offset, name): (&u64, Option<&str>)| {
        let inlined = debug.as_ref().map(|debug| source_frames(debug, offset.saturating_sub(1))).unwrap_or_default();
        let plain = || name.map(|name| Symbol { function: demangle(name.into()), file: None, line: None });
        if inlined.is_empty() { plain().into_iter().collect() } else { inlined }
    };
    Some(offsets.iter().zip(names).map(describe).collect())
}

fn source_frames(debug: &addr2line::Loader, address: u64) -> Vec<Symbol> {
    let Ok(mut frames) = debug.find_frames(address) else { return Vec::new() };
    let frames = std::iter::from_fn(|| frames.next().ok()?);
    let symbols = frames.filter_map(|frame| {
        Some(Symbol {
            function: demangle(frame.function?.raw_name().ok()?),
            file: frame.location.as_ref().and_then(|location| location.file).map(str::to_owned),
            line: frame.location.and_then(|location| location.line),
        })
    });
    symbols.collect()
}

/// A C++ class by its mangled name. One that `make_shared` has wrapped is known by what is inside.
/// A class that is local to a function has no name that would help.
pub fn class_name(mangled: &str) -> Option<String> {
    let name = demangle(format!("_ZTS{mangled}").into()).replace("typeinfo name for ", "");
    let inside = name.strip_prefix("std::_Sp_counted_ptr_inplace<").and_then(|rest| rest.split([',', '<']).next());
    let is_local = mangled.starts_with('Z') || mangled.contains("inplaceIZ") || name.starts_with("_ZTS");
    (!is_local).then(|| inside.unwrap_or(&name).to_owned())
}

fn demangle(name: Cow<'_, str>) -> String {
    // The C++ demangler would read a C function called `f` as the type `float`.
    let mangled = name.starts_with("_Z") || name.starts_with("_R");
    let name = if mangled { addr2line::demangle_auto(name, None) } else { name };
    match name.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.into_owned(),
    }
}
