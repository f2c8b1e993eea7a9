//! Tells whether a function's first instructions have been overwritten since it was loaded.

use std::ffi::CStr;

use super::fs::File;
use super::symbols::{self, Address};

/// Enough to have a part of a jump, also one that comes after a landing pad.
type Code = [u8; 8];

pub struct Entry {
    address: Address,
    in_file: Code,
}

impl Entry {
    /// glibc's code is as far into its file as into its image. If it were not, it would only seem patched.
    pub fn in_libc(name: &CStr) -> Option<Self> {
        let (address, mut in_file) = (symbols::in_library(c"libc.so.6", name)?, Code::default());
        let file = File::open_for_reading(symbols::file_of(address)?).ok()?;
        file.read_at(&mut in_file, address.get() - symbols::library_base(address)).then_some(Self { address, in_file })
    }

    /// Takes no lock and allocates nothing.
    pub fn is_patched(&self) -> bool {
        // SAFETY: libc stays loaded, and its code can be read.
        unsafe { (self.address.get() as *const Code).read_volatile() != self.in_file }
    }
}
