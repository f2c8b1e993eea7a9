//! What attaching needs of the processor: a stopped thread's registers, and the code that the thread is lent to.
//!
//! That code saves and restores everything itself, from a frame on the thread's own stack. So changing the registers is
//! the one step that counts, and the job does not need us after it.

use std::io::{Error, Result};

use super::calls::Call;
use super::rest::Rest;
pub use framehop::x86_64::{CacheX86_64 as UnwindCache, UnwindRegsX86_64, UnwinderX86_64 as Unwinder};

/// A function may keep data this far below its stack pointer.
const RED_ZONE: u64 = 128;
/// For the floating-point and vector registers, up to AVX-512's.
const VECTOR_BYTES: usize = 4096;
const SYSCALL_BYTES: u64 = 2;

/// The kernel's codes for a call that it will make again. With `RESTART_REST`, it waits only for the time that is left.
const RESTART: [i64; 3] = [RESTART_IF_ASKED, RESTART_ALWAYS, RESTART_UNLESS_HANDLED];
const RESTART_IF_ASKED: i64 = -512;
const RESTART_ALWAYS: i64 = -513;
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_REST: i64 = -516;

// rbx points at `__errno_location`, `dlopen`, `dlsym` and `dlerror`, and then at four strings: the library, its entry, the
// request, and the file for a complaint. Then come the thread's signal mask, the flags with which a handler lets its
// interrupted call go on, and five words of room. r12 points at room for the vector registers, and r13 at the thread's own.
//
// Signals wait until the end. If one of them has a handler, the call fails with EINTR, as it would have without us.
//
// `memcreep_rest` makes the rest of a call that stopping the thread has cut short, and adds that to the saved result.
std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl memcreep_injected_call, memcreep_rest, memcreep_injected_call_end",
    "memcreep_injected_call:",
    "cld",
    "mov eax, 0xe7", "xor edx, edx", "xsave64 [r12]",
    "call [rbx]", "mov r14, rax", "mov r15d, [rax]",
    "mov rdi, [rbx + 32]", "mov esi, {now}", "call [rbx + 8]", "test rax, rax", "jz 2f",
    "mov rdi, rax", "mov rsi, [rbx + 40]", "call [rbx + 16]", "test rax, rax", "jz 2f",
    "mov rdi, [rbx + 48]", "call rax", "jmp 5f",
    "2:", "call [rbx + 24]", "test rax, rax", "jz 5f", "mov rbp, rax",
    "mov rdi, [rbx + 56]", "mov esi, {create}", "mov edx, {private}", "mov eax, {open}", "syscall",
    "mov edi, eax", "mov rsi, rbp", "xor edx, edx",
    "3:", "cmp byte ptr [rsi + rdx], 0", "je 4f", "inc edx", "jmp 3b",
    "4:", "mov eax, {write}", "syscall", "mov eax, {close}", "syscall",
    "5:", "mov [r14], r15d",
    "lea rdi, [rbx + 80]", "mov esi, 8", "mov eax, {pending}", "syscall",
    "mov rbp, [rbx + 64]", "not rbp", "and rbp, [rbx + 80]", "mov r10d, 8",
    "6:", "bsf rdi, rbp", "jz 7f", "btr rbp, rdi", "inc edi",
    "xor esi, esi", "lea rdx, [rbx + 88]", "mov eax, {action}", "syscall",
    "cmp qword ptr [rbx + 88], 1", "jbe 6b",
    "mov rax, [rbx + 96]", "bts rax, 63", "test rax, [rbx + 72]", "jnz 6b",
    "mov qword ptr [r13], {interrupted}", "add qword ptr [r13 + 128], {syscall_bytes}",
    "7:", "mov edi, {set}", "lea rsi, [rbx + 64]", "xor edx, edx", "mov eax, {mask}", "syscall",
    "mov eax, 0xe7", "xor edx, edx", "xrstor64 [r12]", "jmp 8f",
    "memcreep_rest:", "syscall", "test rax, rax", "js 8f", "add [r13], rax",
    "8:", "mov rsp, r13",
    "pop rax", "pop rbx", "pop rcx", "pop rdx", "pop rsi", "pop rdi", "pop rbp", "pop r8",
    "pop r9", "pop r10", "pop r11", "pop r12", "pop r13", "pop r14", "pop r15", "popfq",
    "ret {red_zone}",
    "memcreep_injected_call_end:",
    ".popsection",
    now = const libc::RTLD_NOW,
    create = const libc::O_WRONLY | libc::O_CREAT | libc::O_CLOEXEC,
    private = const 0o600,
    open = const libc::SYS_open,
    write = const libc::SYS_write,
    close = const libc::SYS_close,
    pending = const libc::SYS_rt_sigpending,
    action = const libc::SYS_rt_sigaction,
    mask = const libc::SYS_rt_sigprocmask,
    set = const libc::SIG_SETMASK,
    interrupted = const -libc::EINTR,
    syscall_bytes = const SYSCALL_BYTES,
    red_zone = const RED_ZONE,
);

unsafe extern "C" {
    static memcreep_injected_call: u8;
    static memcreep_rest: u8;
    static memcreep_injected_call_end: u8;
}

/// It runs at any address.
pub fn injected_call_code() -> &'static [u8] {
    let (start, end) = (&raw const memcreep_injected_call, &raw const memcreep_injected_call_end);
    // SAFETY: the two labels enclose those bytes.
    unsafe { std::slice::from_raw_parts(start, end as usize - start as usize) }
}

/// Where a thread stands while it makes the rest of a call, if the injected call is at `code`.
fn after_rest(code: u64) -> u64 {
    code + (&raw const memcreep_rest as u64 - &raw const memcreep_injected_call as u64) + SYSCALL_BYTES
}

#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    /// Of a thread that the calling one has stopped.
    pub fn of(thread: i32) -> Result<Self> {
        // SAFETY: the structure is plain numbers, which the call fills in.
        unsafe {
            let mut registers: libc::user_regs_struct = std::mem::zeroed();
            let status = libc::ptrace(libc::PTRACE_GETREGS, thread, 0usize, &raw mut registers);
            if status == 0 { Ok(Self(registers)) } else { Err(Error::last_os_error()) }
        }
    }

    pub fn give_to(&self, thread: i32) -> Result<()> {
        // SAFETY: the call only reads the structure.
        let status = unsafe { libc::ptrace(libc::PTRACE_SETREGS, thread, 0usize, &raw const self.0) };
        if status == 0 { Ok(()) } else { Err(Error::last_os_error()) }
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    pub fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    pub fn for_unwinding(&self) -> (u64, UnwindRegsX86_64) {
        (self.0.rip, UnwindRegsX86_64::new(self.0.rip, self.0.rsp, self.0.rbp))
    }

    /// The system call that it is on its way out of, and that call's result.
    fn call(&self) -> Option<(i64, i64)> {
        (self.0.orig_rax as i64 >= 0).then_some((self.0.orig_rax as i64, self.0.rax as i64))
    }

    /// The same with its arguments, if it has done some work and returns the count of that.
    pub fn counted_call(&self) -> Option<(Call, u64)> {
        // A call that the kernel has wound back to make again has its number in place of a result. `rcx` is its end.
        let (number, count) = self.call().filter(|(_, result)| *result > 0 && self.0.rip == self.0.rcx)?;
        let own = self.0;
        Some((Call { number, arguments: [own.rdi, own.rsi, own.rdx, own.r10, own.r8, own.r9] }, count as u64))
    }

    /// Some calls, such as `epoll_wait`, fail when their thread is merely stopped. This has them made again. Only `close`
    /// has done its work when it fails like that.
    pub fn without_interruption(mut self) -> Option<Self> {
        self.call().filter(|(call, result)| *result == -i64::from(libc::EINTR) && *call != libc::SYS_close)?;
        self.0.rax = RESTART_UNLESS_HANDLED as u64;
        Some(self)
    }

    /// Whether it is running our own `code`, which has no tables to unwind by.
    pub fn is_in_injected_call(&self, code: u64) -> bool {
        (code..code + injected_call_code().len() as u64).contains(&self.0.rip)
    }

    /// The registers of a thread that is about to make `rest` and then go on from here, and the bytes that must be at its
    /// stack pointer.
    ///
    /// They look as if `rest` had been interrupted before it did anything, so the kernel or the injected call will make it.
    pub fn for_rest(&self, code: u64, rest: &Rest) -> (Self, Vec<u8>) {
        let (saved_at, saved) = self.saved(self.0.rax, self.0.rip);
        let bottom = (saved_at - rest.table_bytes() as u64) & !15;
        let (Call { number, arguments: [rdi, rsi, rdx, r10, r8, r9] }, mut frame) = rest.with_tables_at(bottom);
        frame.resize((saved_at - bottom) as usize, 0);
        let (rax, orig_rax, rip) = (RESTART_UNLESS_HANDLED as u64, number as u64, after_rest(code));
        let (rsp, r13) = (bottom, saved_at);
        (
            Self(libc::user_regs_struct { rax, orig_rax, rip, rsp, r13, rdi, rsi, rdx, r10, r8, r9, ..self.0 }),
            [frame, saved].concat(),
        )
    }

    /// What the code pops at its end, and where on the stack that goes.
    fn saved(&self, rax: u64, rip: u64) -> (u64, Vec<u8>) {
        let own = self.0;
        let saved = [
            rax, own.rbx, own.rcx, own.rdx, own.rsi, own.rdi, own.rbp, own.r8, own.r9, own.r10, own.r11, own.r12,
            own.r13, own.r14, own.r15, own.eflags, rip,
        ];
        (own.rsp - RED_ZONE - size_of_val(&saved) as u64, saved.into_iter().flat_map(u64::to_ne_bytes).collect())
    }

    /// Whether it was woken from a call that waits for something other than a plain lock. glibc makes none of those
    /// while it holds a lock of malloc's. It does call `clone` then, which is always made again.
    pub fn is_sleeping(&self) -> bool {
        let waits_for_lock = |call| call == libc::SYS_futex && self.0.rsi as i32 & 0x7f != libc::FUTEX_WAIT_BITSET;
        self.call().is_some_and(|(call, result)| {
            [RESTART_IF_ASKED, RESTART_UNLESS_HANDLED, RESTART_REST].contains(&result) && !waits_for_lock(call)
        })
    }

    /// The registers with which to run the injected call at `code`, and the bytes that must then be at its stack pointer.
    pub fn for_injected_call(&self, code: u64, functions: [u64; 4], strings: [&[u8]; 4], mask: u64) -> (Self, Vec<u8>) {
        const ANY_HANDLER: u64 = 1 << 63;
        let own = self.0;
        // The kernel would make an interrupted call again on the way back, and we are taking its place.
        let (rax, rip) = match self.call() {
            Some((call, result)) if RESTART.contains(&result) => (call as u64, own.rip - SYSCALL_BYTES),
            Some((_, RESTART_REST)) => (libc::SYS_restart_syscall as u64, own.rip - SYSCALL_BYTES),
            _ => (own.rax, own.rip),
        };
        let goes_on_with = match self.call() {
            Some((_, RESTART_IF_ASKED)) => libc::SA_RESTART as u64,
            Some((_, RESTART_UNLESS_HANDLED | RESTART_REST)) => 0,
            _ => ANY_HANDLER,
        };
        let for_signals = [mask, goes_on_with, 0, 0, 0, 0, 0];
        let (saved_at, saved) = self.saved(rax, rip);
        let texts = Vec::from_iter(strings.iter().flat_map(|text| text.iter().copied().chain([0])));
        let table_bytes = (functions.len() + strings.len() + for_signals.len()) * 8;
        let bottom = (saved_at - (VECTOR_BYTES + table_bytes + texts.len()) as u64) & !63;
        let table_at = bottom + VECTOR_BYTES as u64;
        let starts = strings.iter().scan(table_at + table_bytes as u64, |next, text| {
            Some(std::mem::replace(next, *next + text.len() as u64 + 1))
        });
        let mut frame = vec![0; VECTOR_BYTES];
        frame.extend(functions.into_iter().chain(starts).chain(for_signals).flat_map(u64::to_ne_bytes).chain(texts));
        frame.resize((saved_at - bottom) as usize, 0);
        frame.extend(saved);
        (
            Self(libc::user_regs_struct {
                rip: code,
                rsp: bottom,
                rbx: table_at,
                r12: bottom,
                r13: saved_at,
                rax: 0,
                orig_rax: u64::MAX,
                ..own
            }),
            frame,
        )
    }
}
