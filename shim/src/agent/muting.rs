//! On Python 3.11, has the interpreter jump over an inserted statement that has nothing more to report.
//!
//! Such a statement is three instructions and a call of ours, which in a tight loop costs more than the allocator's hooks do.
//! Python 3.11 runs a copy of the bytecode that it specialises in place, and keeps the plain one for whoever asks. The jump
//! goes into that copy alone, so compilers and picklers still see the code as it was, and its hash stays. Only `==` with
//! another code object sees the jump. Earlier versions have one bytecode,
//! which functions may share, and later ones need no such statements.

use super::api::{Api, Object};
use crate::stack::python::layout::Frames;
use crate::sys::symbols;

const POP_TOP: u8 = 1;
const UNARY_POSITIVE: u8 = 10;
const LOAD_CONST: u8 = 100;
const JUMP_FORWARD: u8 = 110;
/// Either of these is read together with the instruction that follows it.
const PREFIXES: [u8; 2] = [LOAD_FAST, EXTENDED_ARG];
const LOAD_FAST: u8 = 124;
const EXTENDED_ARG: u8 = 144;

/// Does nothing unless the calling thread is running just such a statement. A compiler may be working it out instead.
///
/// # Safety
/// The GIL is held, and stacks are being read.
pub unsafe fn skip_from_now_on(api: &Api) -> Option<()> {
    let Frames::Inline { bytecode, .. } = api.layout.filter(|layout| layout.minor == 11)?.frames else { return None };
    // SAFETY: the caller's promise. The code is running, and so alive. `PyCode_GetCode` gives a new reference to bytes as
    // long as the copy, or null. A thread that has passed the statement's first instruction finds the others unchanged.
    unsafe {
        let frame = api.innermost_frame()?;
        let start = usize::try_from(frame.offset).ok()?.checked_sub(2)?;
        let get: unsafe extern "C" fn(usize) -> Object = symbols::function(api.plain_bytecode?);
        let plain = [get(frame.code), get(frame.code)];
        let (mut bytes, mut length) = (std::ptr::null(), 0);
        let is_kept = plain[0] == plain[1] && !plain[0].is_null();
        if is_kept
            && (api.PyBytes_AsStringAndSize)(plain[0], &raw mut bytes, &raw mut length) == 0
            && is_statement_at(std::slice::from_raw_parts(bytes, length), start)
        {
            ((frame.code + bytecode + start) as *mut [u8; 2]).write([JUMP_FORWARD, 2]);
        }
        if plain.iter().any(|it| it.is_null()) {
            (api.PyErr_Clear)();
        }
        plain.into_iter().for_each(|it| (api.Py_DecRef)(it));
    }
    Some(())
}

fn is_statement_at(code: &[u8], start: usize) -> bool {
    let around = start.checked_sub(2).and_then(|before| code.get(before..start + 6));
    matches!(around, Some([before, _, LOAD_CONST, _, UNARY_POSITIVE, _, POP_TOP, _]) if !PREFIXES.contains(before))
}
