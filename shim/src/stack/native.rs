//! Native stacks, unwound with framehop: it takes no lock, and reads only the memory that we allow.

use framehop::{FrameAddress, Unwinder as _};

use super::frames::{self, Frame};
use super::modules::{Loaded, Modules};
use super::tree::{Call, Stack, Tree};
use crate::sys::arch::{self, Registers, page_size};
use crate::sys::memo::Key;
use crate::sys::{Map, pages, symbols, thread};

const MOST_FRAMES: usize = 256;
/// One of framehop's caches has 509 rules, and training passes through thousands of functions.
const CACHES: usize = 16;
/// A short command unwinds a few stacks in its life. Until this many frames, one cache serves and no frame's size is kept,
/// which saves touching some sixty pages.
const FEW_STEPS: u32 = 256;
const MOST_STACK_BYTES: usize = 16 << 20;
const MOST_REMEMBERED: usize = 8192;

/// A point on the current thread's stack.
#[derive(Clone, Copy)]
pub struct Cursor {
    address: FrameAddress,
    registers: Registers,
}

impl Cursor {
    /// The calling function. Valid until that function returns.
    #[inline(always)]
    pub fn here() -> Self {
        let (address, registers) = arch::registers();
        Self { address: FrameAddress::InstructionPointer(address), registers }
    }

    /// Stands for the whole stack from here, if all its frames have been unwound before. Takes no lock.
    #[inline]
    pub fn digest(&self) -> Option<Key> {
        frames::digest(self.address.address(), self.registers.sp())
    }
}

/// The address in the function that called the hook, and the stack's depth there. Together they nearly always identify
/// the whole stack, and finding them needs no unwinder.
pub type Fingerprint = (u64, u64);

/// # Safety
/// `caller_sp` is the stack pointer with which the running hook was called.
#[inline(always)]
pub unsafe fn fingerprint_at(caller_sp: u64) -> Fingerprint {
    // SAFETY: the caller's promise.
    (unsafe { arch::return_address(caller_sp) }, depth(caller_sp))
}

/// A thread's storage lies at the top of its stack, so threads that do the same work get the same depth.
#[inline(always)]
fn depth(sp: u64) -> u64 {
    sp.wrapping_sub(thread::current().id() as u64)
}

pub struct NativeStacks {
    pub modules: Modules,
    /// How many threads are unloading a library. Unwind tables may vanish meanwhile.
    unloading: u32,
    caches: Vec<arch::UnwindCache>,
    steps: u32,
    addresses: Vec<u64>,
    /// Spares a stack that was seen before the walk through the tree.
    remembered: Map<Box<[u64]>, Option<Stack>>,
}

impl NativeStacks {
    pub fn new() -> Self {
        let (modules, remembered) = Default::default();
        Self { modules, unloading: 0, caches: Vec::new(), steps: 0, addresses: Vec::new(), remembered }
    }

    pub fn begin_unloading(&mut self) {
        self.unloading += 1;
    }

    pub fn end_unloading(&mut self) {
        self.unloading = self.unloading.saturating_sub(1);
        self.modules.invalidate();
        self.remembered.clear();
        frames::forget_all();
    }

    /// The threads that were unloading do not exist in a forked child.
    pub fn after_fork(&mut self) {
        if self.unloading > 0 {
            self.unloading = 0;
            self.end_unloading();
        }
    }

    /// Steps out of the shim's own frames, to the function that called the hook.
    pub fn caller(&mut self, mut cursor: Cursor) -> Option<Cursor> {
        while is_ours(cursor.address.address()) {
            self.modules.find(cursor.address.address())?;
            self.step(&mut cursor)?;
        }
        Some(cursor)
    }

    #[inline]
    pub fn fingerprint(&mut self, from: Cursor) -> Option<Fingerprint> {
        let (mut address, mut bottom) = (from.address.address(), from.registers.sp());
        while is_ours(address) {
            // None of the shim's own functions has a frame that varies.
            if let Some(size @ 1..) = frames::size(address) {
                bottom += size;
                // SAFETY: a frame of ours on this thread's stack, which ends with its return address.
                address = unsafe { arch::return_address(bottom) };
            } else {
                let caller = self.caller(from)?;
                (address, bottom) = (caller.address.address(), caller.registers.sp());
            }
        }
        Some((address, depth(bottom)))
    }

    pub fn module(&mut self, cursor: &Cursor) -> Option<Loaded> {
        self.locate(cursor.address.address_for_lookup())
    }

    /// At most `most` frames from `cursor` outwards.
    pub fn capture(&mut self, mut cursor: Cursor, most: usize, tree: &mut Tree) -> Option<Stack> {
        let mut addresses = std::mem::take(&mut self.addresses);
        addresses.clear();
        while self.module(&cursor).is_some() {
            addresses.push(cursor.address.address());
            if addresses.len() >= most.min(MOST_FRAMES) || self.step(&mut cursor).is_none() {
                break;
            }
        }
        let stack = self.intern(&addresses, tree);
        self.addresses = addresses;
        stack
    }

    /// The stack of some return addresses, given innermost first.
    pub fn intern(&mut self, addresses: &[u64], tree: &mut Tree) -> Option<Stack> {
        if let Some(known) = self.remembered.get(addresses) {
            return *known;
        }
        let kept = if tree.is_crowded() { addresses.len().min(2) } else { addresses.len() };
        let mut stack = None;
        for &address in addresses[..kept].iter().rev() {
            if let Some(module) = self.locate(address.wrapping_sub(1)).filter(|_| !is_ours(address)) {
                stack = tree.push(stack, Call::Native { module: module.index, offset: address - module.bias });
            }
        }
        if self.remembered.len() < MOST_REMEMBERED && addresses.len() <= 64 {
            self.remembered.insert(addresses.into(), stack);
        }
        stack
    }

    fn locate(&mut self, address: u64) -> Option<Loaded> {
        if self.unloading > 0 { None } else { self.modules.find(address) }
    }

    fn step(&mut self, cursor: &mut Cursor) -> Option<()> {
        self.steps = self.steps.saturating_add(1);
        let is_busy = self.steps > FEW_STEPS;
        self.caches.resize_with(if is_busy { CACHES } else { 1 }, Default::default);
        let cache = &mut self.caches[if is_busy { (cursor.address.address() >> 3) as usize % CACHES } else { 0 }];
        let bottom = cursor.registers.sp() as usize;
        let mut read = |address| read_stack(bottom, address as usize).ok_or(());
        let next = self.modules.unwinder.unwind_frame(cursor.address, &mut cursor.registers, cache, &mut read);
        let top = cursor.registers.sp();
        let frame = match next {
            Ok(None) => Frame::Outermost,
            Ok(Some(next)) if read(top.wrapping_sub(8)) == Ok(next) => Frame::Plain(top - bottom as u64),
            _ => Frame::Other,
        };
        if is_busy {
            frames::learn(cursor.address.address(), frame);
        }
        cursor.address = FrameAddress::from_return_address(next.ok()??)?;
        Some(())
    }
}

fn is_ours(address: u64) -> bool {
    symbols::Address::new(address as usize).is_some_and(symbols::is_ours)
}

/// Reads a word above `bottom`, if every page up to it is readable. Code without unwind tables leads anywhere.
#[inline]
fn read_stack(bottom: usize, address: usize) -> Option<u64> {
    let known = &thread::current().stack;
    let (mut low, mut high) = known.get();
    if address < bottom || address - bottom > MOST_STACK_BYTES || !address.is_multiple_of(8) {
        return None;
    }
    if bottom < low || address >= high {
        if !(low..=high).contains(&bottom) {
            low = bottom & !(page_size() - 1);
            high = low;
        }
        while high <= address {
            pages::is_readable(high).then_some(())?;
            high += page_size();
        }
        known.set((low, high));
    }
    // SAFETY: aligned, and in a page found readable that continues the stack we are running on.
    Some(unsafe { (address as *const u64).read_volatile() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[inline(never)]
    fn both_unwinders(depth: u32) -> (Vec<u64>, Vec<u64>) {
        if depth > 0 {
            return std::hint::black_box(both_unwinders(depth - 1));
        }
        let mut reference = Vec::new();
        backtrace::trace(|frame| {
            reference.push(frame.ip() as u64);
            true
        });
        reference.retain(|address| *address != 0);
        let mut stacks = NativeStacks::new();
        stacks.capture(Cursor::here(), usize::MAX, &mut Tree::default());
        (stacks.addresses, reference)
    }

    #[test]
    fn agrees_with_the_backtrace_crate() {
        let (ours, reference) = both_unwinders(30);
        assert!(ours.len() > 30);
        assert!(reference.ends_with(&ours[1..]), "{ours:x?}\n{reference:x?}");
    }

    #[test]
    fn refuses_reads_past_the_stack() {
        let area = pages::map_stack(page_size()).unwrap() - page_size();
        assert_eq!(read_stack(area, area + 8), Some(0));
        assert_eq!(read_stack(area - page_size(), area), None, "the guard page lies between");
        assert_eq!(read_stack(area, area - 8), None);
    }
}
