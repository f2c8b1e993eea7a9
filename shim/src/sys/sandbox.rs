//! Takes away a process's means of changing anything outside itself.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

use super::arch;

/// `write` reaches only the descriptors that are already open. glibc's `rename` does not use `renameat2`, so that one
/// is left for publishing a result.
const ALLOWED: &[libc::c_long] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_close,
    libc::SYS_exit_group,
    libc::SYS_fcntl,
    libc::SYS_fstat,
    libc::SYS_getcwd,
    libc::SYS_getdents64,
    libc::SYS_getpid,
    libc::SYS_getppid,
    libc::SYS_getrandom,
    libc::SYS_getrusage,
    libc::SYS_gettid,
    libc::SYS_lseek,
    libc::SYS_mincore,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_newfstatat,
    libc::SYS_pread64,
    libc::SYS_prlimit64,
    libc::SYS_process_vm_readv,
    libc::SYS_read,
    libc::SYS_renameat2,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_statx,
    libc::SYS_write,
];

/// From now on, files open for reading only, and every call that is not listed fails with EPERM. The process has one
/// thread, so waiting on a futex without a timeout, which would never end, ends the process. Does nothing on a kernel without seccomp.
pub fn forbid_side_effects() {
    const NUMBER: u32 = 0;
    const SECOND_ARGUMENT: u32 = 24;
    const THIRD_ARGUMENT: u32 = 32;
    const FOURTH_ARGUMENT: u32 = 40;
    const OPERATION_BITS: u32 = 0x7f;
    const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
    let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let allow = step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0);
    let mut filter = vec![load(NUMBER)];
    for call in ALLOWED.iter().chain(arch::OLD_READING_CALLS) {
        filter.extend([step(BPF_JMP | BPF_JEQ | BPF_K, *call as u32, 0, 1), allow]);
    }
    filter.extend([
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_futex as u32, 0, 8),
        load(SECOND_ARGUMENT),
        step(BPF_ALU | BPF_AND | BPF_K, OPERATION_BITS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::FUTEX_WAIT as u32, 1, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::FUTEX_WAIT_BITSET as u32, 0, 3),
        load(FOURTH_ARGUMENT),
        step(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS, 0, 0),
        allow,
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_openat as u32, 0, 3),
        load(THIRD_ARGUMENT),
        step(BPF_JMP | BPF_JSET | BPF_K, WRITING as u32, 1, 0),
        allow,
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0, 0),
    ]);
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies and checks the program.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &raw const program);
    }
}
