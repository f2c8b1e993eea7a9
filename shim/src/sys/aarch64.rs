//! What depends on the processor, for aarch64. `x86_64.rs` says what each name is for.

use std::arch::{asm, global_asm, naked_asm};
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use framehop::aarch64::PtrAuthMask;
pub use framehop::aarch64::{CacheAarch64 as UnwindCache, UnwindRegsAarch64 as Registers, UnwinderAarch64 as Unwinder};

/// Kernels are built for 4, 16 or 64 KiB.
#[inline]
pub fn page_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    if SIZE.load(Relaxed) == 0 {
        // SAFETY: reads what the kernel gave the loader, without a lock.
        SIZE.store(unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize, Relaxed);
    }
    SIZE.load(Relaxed)
}

/// A function saves its link register wherever it likes.
pub const PUSHES_RETURN_ADDRESS: bool = false;

pub fn refresh_code(code: Range<usize>) {
    for address in (code.start & !3..code.end).step_by(4) {
        // SAFETY: cleans and invalidates the cache lines of mapped memory, which changes no value.
        unsafe { asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", "dsb ish", "isb", in(reg) address, options(nostack)) };
    }
}

pub const GLIBC_BASE: &std::ffi::CStr = c"GLIBC_2.17";

/// `udf #0`
pub const TRAP: &[u8] = &[0; 4];
/// `bti c; mov x0, #0; ret`
pub const RETURN_ZERO: &[u8] = &[0x5f, 0x24, 0x03, 0xd5, 0x00, 0x00, 0x80, 0xd2, 0xc0, 0x03, 0x5f, 0xd6];

pub const OLD_READING_CALLS: &[libc::c_long] = &[];

pub const JUMP_SLOT: u32 = 1026;
pub const ADDRESS_SLOTS: [u32; 2] = [257, 1025];

pub const THREAD_BYTES: usize = 128;

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".p2align 4",
    ".globl memcreep_thread",
    ".hidden memcreep_thread",
    "memcreep_thread:",
    ".zero {bytes}",
    ".popsection",
    bytes = const THREAD_BYTES,
);

#[inline(always)]
pub fn thread_storage() -> *mut u8 {
    let address;
    // SAFETY: reads the thread pointer and the loader's offset for our variable; neither changes in a thread.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:memcreep_thread",
            "ldr {0}, [{0}, :gottprel_lo12:memcreep_thread]",
            "mrs {1}, tpidr_el0",
            "add {0}, {0}, {1}",
            out(reg) address,
            out(reg) _,
            options(nostack, pure, nomem, preserves_flags),
        );
    }
    address
}

/// # Safety
/// There is one thread, and no signal has a handler that could run.
pub unsafe fn continue_as_orphan() {
    // SAFETY: the old process does not touch the stack again, and the new one has its registers.
    unsafe {
        asm!(
            "svc 0", "cmp x0, 0", "b.le 2f",
            "mov x0, 0", "mov x8, {exit}", "svc 0",
            "2:",
            exit = const libc::SYS_exit,
            inout("x0") libc::CLONE_VM as usize => _,
            in("x1") 0usize,
            in("x8") libc::SYS_clone,
            options(nostack),
        );
    }
}

/// Naming the link register as changed makes the calling function save it first, where the unwinder will find it.
#[inline(always)]
pub fn registers() -> (u64, Registers) {
    /// A signed return address has its signature above these bits.
    const ADDRESSES: u64 = (1 << 48) - 1;
    let (ip, sp, fp): (u64, u64, u64);
    // SAFETY: only reads registers.
    unsafe {
        asm!("adr {}, .", "mov {}, sp", "mov {}, x29", out(reg) ip, out(reg) sp, out(reg) fp, out("x30") _,
             options(nostack, nomem, preserves_flags));
    }
    (ip, Registers::new_with_ptr_auth_mask(PtrAuthMask(ADDRESSES), 0, sp, fp))
}

/// # Safety
/// The function is running, and was entered by [`jump_with_stack_pointer`].
#[inline(always)]
pub unsafe fn return_address(caller_sp: u64) -> u64 {
    // SAFETY: that macro stored it there.
    unsafe { (caller_sp as *const u64).sub(1).read_volatile() }
}

/// # Safety
/// `top` is the aligned end of a stack that nothing else uses, and `work` does not unwind.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(
    argument: *mut c_void,
    work: unsafe extern "C" fn(*mut c_void),
    top: usize,
    way_back: *mut usize,
) {
    naked_asm!(
        "stp x29, x30, [sp, #-160]!",
        "stp x19, x20, [sp, #16]", "stp x21, x22, [sp, #32]", "stp x23, x24, [sp, #48]",
        "stp x25, x26, [sp, #64]", "stp x27, x28, [sp, #80]",
        "stp d8, d9, [sp, #96]", "stp d10, d11, [sp, #112]", "stp d12, d13, [sp, #128]", "stp d14, d15, [sp, #144]",
        "mov x19, sp",
        "str x19, [x3]",
        "mov sp, x2",
        "blr x1",
        "mov x0, x19",
        "b {abandon}",
        abandon = sym abandon,
    )
}

/// # Safety
/// This thread is inside the call that wrote `way_back`, and nothing that those frames own is used again.
#[unsafe(naked)]
pub unsafe extern "C" fn abandon(way_back: usize) -> ! {
    naked_asm!(
        "mov sp, x0",
        "ldp x19, x20, [sp, #16]",
        "ldp x21, x22, [sp, #32]",
        "ldp x23, x24, [sp, #48]",
        "ldp x25, x26, [sp, #64]",
        "ldp x27, x28, [sp, #80]",
        "ldp d8, d9, [sp, #96]",
        "ldp d10, d11, [sp, #112]",
        "ldp d12, d13, [sp, #128]",
        "ldp d14, d15, [sp, #144]",
        "ldp x29, x30, [sp], #160",
        "ret",
    )
}

/// A jump through x16 may land on a function's `bti c`.
macro_rules! jump_to_choice {
    ($choose:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, #-32]!",
            ".cfi_def_cfa_offset 32",
            ".cfi_offset x29, -32",
            ".cfi_offset x30, -24",
            "stp x0, x1, [sp, #16]",
            "bl {choose}",
            "mov x16, x0",
            "ldp x0, x1, [sp, #16]",
            "ldp x29, x30, [sp], #32",
            ".cfi_def_cfa_offset 0",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "br x16",
            ".cfi_endproc",
            choose = sym $choose,
        )
    };
}
pub(crate) use jump_to_choice;

/// The body of a naked function: jumps to `$among` if its first argument is one of three numbers, and else to the
/// address in the static `$other`.
macro_rules! jump_if_among {
    ([$first:expr, $second:expr, $third:expr], $among:path, $other:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "cmp w0, #{first}",
            "b.eq 2f",
            "cmp w0, #{second}",
            "b.eq 2f",
            "cmp w0, #{third}",
            "b.eq 2f",
            "adrp x16, {other}",
            "ldr x16, [x16, :lo12:{other}]",
            "br x16",
            "2: b {among}",
            ".cfi_endproc",
            first = const $first,
            second = const $second,
            third = const $third,
            among = sym $among,
            other = sym $other,
        )
    };
}
pub(crate) use jump_if_among;

/// This calls `$target`, from a frame that ends with the return address.
macro_rules! jump_with_stack_pointer {
    ($target:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "mov x5, sp",
            "stp x29, x30, [sp, #-16]!",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset x29, -16",
            ".cfi_offset x30, -8",
            "bl {target}",
            "ldp x29, x30, [sp], #16",
            ".cfi_def_cfa_offset 0",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "ret",
            ".cfi_endproc",
            target = sym $target,
        )
    };
}
pub(crate) use jump_with_stack_pointer;
