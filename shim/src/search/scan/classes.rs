//! Tells the class of a C++ object from its virtual table, as `typeid` does, and without trusting any pointer.
//!
//! ```text
//! object -> [table] ...        table - 2 words: 0, then the type's record        record: [its own table], the name
//! ```

use super::memory::{Memory, WORD};
use crate::sys::{Map, pages};

const LONGEST_NAME: usize = 1024;
/// Parts of the mangled names of classes that only carry data, and so say nothing of who keeps it.
const CARRIERS: [&str; 4] = ["N3c10", "Buffer", "_Sp_counted_ptrIP", "_Sp_counted_deleter"];

/// A class that may be some blocks' owner, by the address of its table.
pub type Class = usize;

#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    /// No object with virtual functions.
    Plain,
    Carrier,
    Owner(Class),
}

#[derive(Default)]
pub struct Classes(Map<usize, Contents>);

impl Classes {
    pub fn of_block(&mut self, start: usize, memory: &Memory) -> Contents {
        let Some(table) = memory.word(start).filter(|word| memory.is_in_module(*word)) else { return Contents::Plain };
        *self.0.entry(table).or_insert_with(|| match name(table, memory) {
            Some(name) if CARRIERS.iter().any(|part| name.contains(part)) => Contents::Carrier,
            Some(_) => Contents::Owner(table),
            None => Contents::Plain,
        })
    }
}

/// As the compiler has mangled it.
pub fn name(table: Class, memory: &Memory) -> Option<String> {
    let pair = |address: usize| {
        let mut bytes = [0; 2 * WORD];
        pages::peek(Some(address).filter(|it| memory.is_in_module(*it))?, &mut bytes)?;
        Some([0, 1].map(|index| usize::from_ne_bytes(bytes.as_chunks().0[index])))
    };
    let [0, record] = pair(table - 2 * WORD)? else { return None };
    let [_, text] = pair(record).filter(|words| words.iter().all(|word| memory.is_in_module(*word)))?;
    let mut bytes = [0; LONGEST_NAME];
    // The name may end where its module's constants do.
    pages::peek(text, &mut bytes)
        .or_else(|| pages::peek(text, &mut bytes[..(pages::round_up(text + 1) - text).min(LONGEST_NAME)]))?;
    // A star marks a class that is private to its file.
    let name = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?.trim_start_matches('*');
    let is_mangled = name.starts_with(|first: char| first.is_ascii_digit() || "NSZ".contains(first));
    (is_mangled && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(&byte)))
        .then(|| name.to_owned())
}
