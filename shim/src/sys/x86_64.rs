//! What depends on the processor, for x86-64. Each other processor has a file with the same names.

use std::arch::{asm, global_asm, naked_asm};
use std::ffi::c_void;

pub use framehop::x86_64::{CacheX86_64 as UnwindCache, UnwindRegsX86_64 as Registers, UnwinderX86_64 as Unwinder};

#[inline(always)]
pub fn page_size() -> usize {
    4096
}

/// Whether every frame begins with its return address, so that [`return_address`] works for any function.
pub const PUSHES_RETURN_ADDRESS: bool = true;

/// Has the processor see code that was just written, as this one does by itself.
pub fn refresh_code(_: std::ops::Range<usize>) {}

/// The oldest version of glibc's symbols on this processor.
pub const GLIBC_BASE: &std::ffi::CStr = c"GLIBC_2.2.5";

/// A function body that crashes: `ud2`.
pub const TRAP: &[u8] = &[0x0f, 0x0b];
/// A function body that returns zero: `xor eax, eax; ret`.
pub const RETURN_ZERO: &[u8] = &[0x31, 0xc0, 0xc3];

/// System calls without side effects that older versions of glibc use here, and that newer processors lack.
pub const OLD_READING_CALLS: &[libc::c_long] = &[libc::SYS_stat, libc::SYS_lstat];

/// The relocations that store a symbol's address: for a call, and for any other use.
pub const JUMP_SLOT: u32 = 7;
pub const ADDRESS_SLOTS: [u32; 2] = [1, 6];

pub const THREAD_BYTES: usize = 128;

// `thread_local!` in a shared library goes through `__tls_get_addr`, which can call malloc. This is initial-exec.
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

/// This thread's `THREAD_BYTES` of storage, zeroed when the thread starts.
#[inline(always)]
pub fn thread_storage() -> *mut u8 {
    let address;
    // SAFETY: reads the thread pointer and the loader's offset for our variable; neither changes in a thread.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + memcreep_thread@GOTTPOFF]",
            out(reg) address,
            options(nostack, pure, nomem),
        );
    }
    address
}

/// Goes on in a new process that takes over this one's memory and stack, while this one exits. That costs nothing, however
/// large it is, and leaves an orphan. If the kernel refuses, this process goes on itself.
///
/// # Safety
/// There is one thread, and no signal has a handler that could run.
pub unsafe fn continue_as_orphan() {
    // SAFETY: the old process does not touch the stack again, and the new one has its registers.
    unsafe {
        asm!(
            "syscall", "test rax, rax", "jle 2f",
            "xor edi, edi", "mov eax, {exit}", "syscall",
            "2:",
            exit = const libc::SYS_exit,
            inout("rax") libc::SYS_clone => _,
            in("rdi") libc::CLONE_VM as usize,
            in("rsi") 0usize,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
}

/// The registers from which the calling function's stack can be unwound, for as long as that function runs.
#[inline(always)]
pub fn registers() -> (u64, Registers) {
    let (ip, sp, bp): (u64, u64, u64);
    // SAFETY: only reads registers.
    unsafe {
        asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") ip, out("rcx") sp, out("rdx") bp,
             options(nostack, nomem, preserves_flags));
    }
    (ip, Registers::new(ip, sp, bp))
}

/// Where a function returns to, given its caller's stack pointer.
///
/// # Safety
/// That function is running.
#[inline(always)]
pub unsafe fn return_address(caller_sp: u64) -> u64 {
    // SAFETY: the call pushed it there.
    unsafe { (caller_sp as *const u64).sub(1).read_volatile() }
}

/// Calls `work(argument)` on the stack that ends at `top`. While it runs, `*way_back` can be given to [`abandon`].
///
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
        "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15",
        "mov [rcx], rsp",
        "mov rbx, rsp",
        "mov rsp, rdx",
        "call rsi",
        "mov rdi, rbx",
        "jmp {abandon}",
        abandon = sym abandon,
    )
}

/// Returns from [`call_on_stack`] at once, leaving the frames on the other stack behind.
///
/// # Safety
/// This thread is inside the call that wrote `way_back`, and nothing that those frames own is used again.
#[unsafe(naked)]
pub unsafe extern "C" fn abandon(way_back: usize) -> ! {
    naked_asm!("mov rsp, rdi", "pop r15", "pop r14", "pop r13", "pop r12", "pop rbx", "pop rbp", "ret")
}

/// The body of a naked function with two arguments: passes them to `$choose`, then jumps to the function which that
/// returns. The target sees the original caller's return address.
macro_rules! jump_to_choice {
    ($choose:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "sub rsp, 24",
            ".cfi_adjust_cfa_offset 24",
            "mov [rsp], rdi",
            "mov [rsp + 8], rsi",
            "call {choose}",
            "mov rdi, [rsp]",
            "mov rsi, [rsp + 8]",
            "add rsp, 24",
            ".cfi_adjust_cfa_offset -24",
            "jmp rax",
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
            "cmp edi, {first}",
            "je 2f",
            "cmp edi, {second}",
            "je 2f",
            "cmp edi, {third}",
            "je 2f",
            "jmp qword ptr [rip + {other}]",
            "2: jmp {among}",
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

/// The body of a naked function with five integer arguments: jumps to `$target` with the caller's stack pointer, as
/// [`return_address`] takes it, for a sixth.
macro_rules! jump_with_stack_pointer {
    ($target:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "lea r9, [rsp + 8]",
            "jmp {target}",
            ".cfi_endproc",
            target = sym $target,
        )
    };
}
pub(crate) use jump_with_stack_pointer;
