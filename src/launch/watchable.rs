//! Tells beforehand whether the loader will preload our library into a program.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, Object, ObjectSymbol};

const OURS: Architecture = if cfg!(target_arch = "x86_64") { Architecture::X86_64 } else { Architecture::Aarch64 };

/// Why the program itself cannot be watched. Its children still may be.
pub fn obstacle(program: &OsStr) -> Option<String> {
    let path = find(program)?;
    let (metadata, name) = (path.metadata().ok()?, path.display());
    // SAFETY: no preconditions.
    let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
    if metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != user
        || metadata.mode() & libc::S_ISGID != 0 && metadata.gid() != group
    {
        return Some(format!("{name} is setuid or setgid, so the loader ignores LD_PRELOAD"));
    }
    obstacle_in(&path, &name.to_string())
}

/// The same for what is in its file, which the answer calls `name`.
pub fn obstacle_in(path: &Path, name: &str) -> Option<String> {
    // SAFETY: the map is only read, and briefly.
    let content = unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok()?;
    if !content.starts_with(b"\x7fELF") {
        return None;
    }
    let Some(elf) = ElfFile64::<Endianness>::parse(&*content).ok().filter(|elf| elf.architecture() == OURS) else {
        return Some(format!(
            "{name} is not an {} program",
            if OURS == Architecture::X86_64 { "x86-64" } else { "aarch64" }
        ));
    };
    let interpreter =
        elf.elf_program_headers().iter().find_map(|header| header.interpreter(elf.endian(), &*content).ok()?);
    let defines = |wanted| elf.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok(wanted));
    match interpreter.map(String::from_utf8_lossy) {
        None if defines("_rtld_global") => None,
        None => Some(format!("{name} is statically linked, so no library can be loaded into it")),
        Some(loader) if loader.contains("musl") => Some(format!("{name} uses musl, and memcreep needs glibc")),
        Some(_) if defines("malloc") => {
            Some(format!("{name} has a malloc of its own, which no preloaded library can intercept"))
        }
        Some(_) => None,
    }
}

fn find(program: &OsStr) -> Option<PathBuf> {
    let is_executable =
        |path: &PathBuf| path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0);
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(Path::new(program).to_owned()).filter(is_executable);
    }
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(is_executable)
}
