//! Where a CPython version keeps the fields that we read, and how to read them.
//!
//! Nothing here needs the GIL: a thread's frames change only when that thread runs, and code objects are immutable.

use super::members::{OBJECT_SIZE, field};
use crate::sys::memo::Key;
use crate::sys::pages;

/// Offsets in bytes.
pub struct Layout {
    pub minor: u32,
    /// Only in a free-threaded build.
    pub copies: Option<Copies>,
    pub thread_frame: usize,
    /// On 3.11 and 3.12 the thread points at a `_PyCFrame`, which points at the frame.
    pub cframe_frame: Option<usize>,
    /// The thread's trace function, until 3.12 has a better way to hear of a loop.
    pub thread_trace: Option<usize>,
    pub frame_back: usize,
    pub frame_code: usize,
    pub frame_instruction: usize,
    pub frames: Frames,
    pub code_file: usize,
    pub code_name: usize,
    pub text_state: usize,
    /// The bit there at which the width of its characters begins. Two flags follow that.
    pub text_shift: u32,
    pub ascii_data: usize,
    pub wide_data: usize,
    /// The interpreter's frame evaluation function, before 3.9 gave it a setter.
    pub eval_frame: Option<usize>,
}

/// Each thread runs its own copy of a function's bytecode.
#[derive(Clone, Copy)]
pub struct Copies {
    pub frame_index: usize,
    pub code_table: usize,
    pub table_entries: usize,
}

pub enum Frames {
    /// Up to 3.10: each frame is an object with an instruction index, and has a native frame of its own.
    Objects { instruction_bytes: i32 },
    /// From 3.11: frames hold an instruction pointer, and calls between Python functions stay in one native frame.
    Inline { owner: usize, bytecode: usize, first_traceable: usize, is_entry: Option<usize> },
}

const OWNED_BY_GENERATOR: u8 = 1;
/// From this value up, the frame is a placeholder that native code pushed.
const OWNED_BY_NATIVE_CODE: u8 = 3;
/// Covers the fields that we read, in every version.
const FRAME_BYTES: usize = 112;
const MOST_CHARACTERS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawFrame {
    pub code: usize,
    /// The current instruction, in bytes from the first.
    pub offset: i32,
    pub entry: bool,
    /// A generator's frame is complete even before its first traceable instruction.
    pub generator: bool,
}

impl RawFrame {
    /// All of it, to be hashed.
    #[inline]
    pub fn words(&self) -> (u64, u64) {
        (self.code as u64, u64::from(self.offset as u32) << 2 | u64::from(self.entry) << 1 | u64::from(self.generator))
    }
}

/// Takes the frames of a walk, innermost first.
pub trait Sink {
    fn push(&mut self, frame: RawFrame);
    /// The last frame was called by native code.
    fn mark_entry(&mut self);
}

impl Sink for Vec<RawFrame> {
    fn push(&mut self, frame: RawFrame) {
        Vec::push(self, frame);
    }

    fn mark_entry(&mut self) {
        self.last_mut().into_iter().for_each(|callee| callee.entry = true);
    }
}

impl Sink for Option<RawFrame> {
    #[inline(always)]
    fn push(&mut self, frame: RawFrame) {
        *self = Some(frame);
    }

    #[inline(always)]
    fn mark_entry(&mut self) {}
}

impl Sink for Key {
    #[inline(always)]
    fn push(&mut self, frame: RawFrame) {
        *self = self.and(frame.words());
    }

    #[inline(always)]
    fn mark_entry(&mut self) {
        *self = self.and((0, 0));
    }
}

/// A way to read the interpreter's memory.
pub trait Reader {
    /// Bytes that start at `address`, of which only the first `length` may be used.
    fn view(&mut self, address: usize, length: usize) -> Option<*const u8>;
}

/// Reads the calling thread's own frames, in place.
pub struct Direct;

impl Reader for Direct {
    #[inline(always)]
    fn view(&mut self, address: usize, _: usize) -> Option<*const u8> {
        (address != 0).then_some(address as *const u8)
    }
}

/// Reads in place, after asking the kernel whether that is possible.
pub struct Probing;

impl Reader for Probing {
    fn view(&mut self, address: usize, length: usize) -> Option<*const u8> {
        let readable = pages::is_readable(address) && pages::is_readable(address.checked_add(length - 8)?);
        readable.then_some(address as *const u8)
    }
}

/// Copies another thread's frames through the kernel. What it reads may be torn, but it cannot fault.
pub struct Copying([u8; FRAME_BYTES]);

impl Copying {
    pub fn new() -> Self {
        Self([0; FRAME_BYTES])
    }
}

impl Reader for Copying {
    fn view(&mut self, address: usize, length: usize) -> Option<*const u8> {
        pages::peek(address, self.0.get_mut(..length)?).map(|()| self.0.as_ptr())
    }
}

impl Layout {
    /// Gives up to `most` of a thread's frames to `into`.
    ///
    /// # Safety
    /// With [`Direct`], `thread` is the calling thread's state, in an interpreter with this layout.
    #[inline(always)]
    pub unsafe fn walk<R: Reader>(&self, reader: &mut R, thread: usize, most: usize, into: &mut impl Sink) {
        // SAFETY: each offset lies in the structure that it is applied to, which the reader has vouched for.
        unsafe {
            let pointer = |reader: &mut R, at| reader.view(at, 8).map_or(0, |view| field::<usize>(view as usize, 0));
            let mut frame = pointer(reader, thread + self.thread_frame);
            if let Some(offset) = self.cframe_frame.filter(|_| frame != 0) {
                frame = pointer(reader, frame.wrapping_add(offset));
            }
            for _ in 0..most {
                let Some(view) = reader.view(frame, FRAME_BYTES).map(|view| view as usize) else { return };
                frame = field(view, self.frame_back);
                // 3.14 tags references in the lowest bit.
                let code = field::<usize>(view, self.frame_code) & !1;
                match self.frames {
                    Frames::Objects { instruction_bytes } => {
                        let offset = field::<i32>(view, self.frame_instruction).saturating_mul(instruction_bytes);
                        into.push(RawFrame { code, offset, entry: true, generator: false });
                    }
                    Frames::Inline { owner, .. } if field::<u8>(view, owner) >= OWNED_BY_NATIVE_CODE => {
                        into.mark_entry()
                    }
                    Frames::Inline { owner, bytecode, is_entry, .. } => {
                        let instruction = field::<usize>(view, self.frame_instruction);
                        let entry = is_entry.is_some_and(|offset| field::<u8>(view, offset) != 0);
                        let generator = field::<u8>(view, owner) == OWNED_BY_GENERATOR;
                        let first = match self.copies.map(|it| (it, field::<u32>(view, it.frame_index) as usize)) {
                            Some((copies, index @ 1..)) => {
                                let table = pointer(reader, code.wrapping_add(copies.code_table));
                                pointer(reader, table.wrapping_add(copies.table_entries + 8 * index))
                            }
                            _ => code.wrapping_add(bytecode),
                        };
                        into.push(RawFrame { code, offset: instruction.wrapping_sub(first) as i32, entry, generator })
                    }
                }
            }
        }
    }

    /// Whether the frame has begun to run, and stands inside its code.
    ///
    /// # Safety
    /// `frame.code` is a live code object.
    pub unsafe fn is_running(&self, frame: &RawFrame) -> bool {
        let Frames::Inline { first_traceable, .. } = self.frames else { return true };
        // SAFETY: the caller's promise.
        let (first, length) =
            unsafe { (field::<i32>(frame.code, first_traceable), field::<isize>(frame.code, OBJECT_SIZE.offset())) };
        (if frame.generator { 0 } else { first }..length as i32).contains(&(frame.offset >> 1))
    }

    /// The text of a `str`, cut to a sane length.
    ///
    /// # Safety
    /// `object` is a live `str`.
    pub unsafe fn text(&self, object: usize) -> String {
        // SAFETY: a compact string has `length` characters of `width` bytes after its header.
        unsafe {
            let state = field::<u32>(object, self.text_state) >> self.text_shift;
            let (width, compact, ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
            let length = if compact { field::<usize>(object, OBJECT_SIZE.offset()).min(MOST_CHARACTERS) } else { 0 };
            let data = object + if ascii { self.ascii_data } else { self.wide_data };
            let character = |index| match width {
                1 => field::<u8>(data, index).into(),
                2 => field::<u16>(data, index * 2).into(),
                _ => field::<u32>(data, index * 4),
            };
            (0..length).map(|index| char::from_u32(character(index)).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        }
    }
}
