//! C++'s `new` and `delete`.
//!
//! libstdc++'s call malloc, and are seen there. jemalloc, tcmalloc and mimalloc bring their own, which do not; then
//! ours call malloc in their place. Otherwise ours only forward, and they withdraw when there is nothing to forward to.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::hooks::original;
use crate::sys::symbols;

type Pointer = *mut c_void;
/// The second argument is a size, a `std::nothrow_t`, or absent.
type New = unsafe extern "C-unwind" fn(usize, usize) -> Pointer;
type Delete = unsafe extern "C" fn(Pointer, usize);

const LIBRARY: &CStr = c"libstdc++.so.6";

static THROUGH_MALLOC: AtomicBool = AtomicBool::new(false);

macro_rules! operators {
    (new: $($new:ident $new_name:literal),*; delete: $($delete:ident $delete_name:literal),*) => {
        $(mod $new {
            use super::*;

            pub fn next() -> Option<New> {
                original!(New, symbols::anywhere(LIBRARY, $new_name))
            }

            #[unsafe(no_mangle)]
            pub unsafe extern "C-unwind" fn $new(size: usize, extra: usize) -> Pointer {
                // SAFETY: the program's own call. After a failure, the original calls the handler and throws.
                unsafe {
                    let block = if THROUGH_MALLOC.load(Relaxed) { libc::malloc(size) } else { std::ptr::null_mut() };
                    if block.is_null() { next().map_or(block, |forward| forward(size, extra)) } else { block }
                }
            }
        })*

        $(mod $delete {
            use super::*;

            pub fn next() -> Option<Delete> {
                original!(Delete, symbols::anywhere(LIBRARY, $delete_name))
            }

            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $delete(block: Pointer, extra: usize) {
                // SAFETY: the program's own call. Those allocators keep one heap for `new` and malloc.
                unsafe {
                    match next().filter(|_| !THROUGH_MALLOC.load(Relaxed)) {
                        Some(forward) => forward(block, extra),
                        None => libc::free(block),
                    }
                }
            }
        })*

        /// `allocator` is where the library that serves malloc begins, unless that is glibc.
        pub fn start(allocator: Option<usize>) {
            let provider = symbols::next(c"_Znwm").map(symbols::library_base);
            THROUGH_MALLOC.store(provider.is_some() && provider == allocator, Relaxed);
            // A library that is loaded later, as Python loads them, must find the operators that it was built for.
            let missing = [
                $(symbols::next($new_name).and_then(|_| $new::next()).is_none().then_some($new::$new as *const ()),)*
                $(symbols::next($delete_name).and_then(|_| $delete::next()).is_none().then_some($delete::$delete as _),)*
            ];
            symbols::withdraw(missing.into_iter().flatten());
        }
    };
}

operators! {
    new:
        _Znwm c"_Znwm", _Znam c"_Znam",
        _ZnwmRKSt9nothrow_t c"_ZnwmRKSt9nothrow_t", _ZnamRKSt9nothrow_t c"_ZnamRKSt9nothrow_t";
    delete:
        _ZdlPv c"_ZdlPv", _ZdaPv c"_ZdaPv", _ZdlPvm c"_ZdlPvm", _ZdaPvm c"_ZdaPvm",
        _ZdlPvRKSt9nothrow_t c"_ZdlPvRKSt9nothrow_t", _ZdaPvRKSt9nothrow_t c"_ZdaPvRKSt9nothrow_t"
}
