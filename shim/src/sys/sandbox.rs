//! Takes away a process's means of changing anything outside itself.
//!
//! It guards against accidents: the search may run a library's code, which believes that it is in the job.

use std::collections::BTreeMap;
use std::ffi::CStr;

use seccompiler::SeccompCmpOp::{Eq, MaskedEq};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::arch;

/// These pass with any arguments. `write` reaches only the descriptors that are already open.
const ALLOWED: &[libc::c_long] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_close,
    libc::SYS_exit_group,
    libc::SYS_fstat,
    libc::SYS_futex,
    libc::SYS_getcwd,
    libc::SYS_getdents64,
    libc::SYS_getpid,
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
    libc::SYS_process_vm_readv,
    libc::SYS_read,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_statx,
    libc::SYS_write,
];
/// The other commands of `fcntl` can lock a file against the job, or have signals sent.
const HARMLESS_CONTROLS: [i32; 4] = [libc::F_GETFD, libc::F_SETFD, libc::F_GETFL, libc::F_DUPFD_CLOEXEC];
const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
const FUTEX_OPERATION_BITS: u64 = 0x7f;

/// The argument with this index, compared with this value.
type Condition = (u8, SeccompCmpArgLen, SeccompCmpOp, u64);

fn number(index: u8, comparison: SeccompCmpOp, value: i32) -> Condition {
    (index, SeccompCmpArgLen::Dword, comparison, value as u64)
}

fn pointer(index: u8, address: *const libc::c_char) -> Condition {
    (index, SeccompCmpArgLen::Qword, Eq, address as u64)
}

/// From now on, files open for reading only, and every call that is not listed fails with EPERM. The one rename that is
/// left takes these very strings, and publishes the result. Gives nothing if the kernel refuses.
pub fn forbid_side_effects([from, to]: [&CStr; 2]) -> Option<()> {
    let null = std::ptr::null();
    // The process has one thread, so a wait on a futex without a timeout would never end. It counts as a crash.
    let endless = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET]
        .map(|wait| (libc::SYS_futex, vec![number(1, MaskedEq(FUTEX_OPERATION_BITS), wait), pointer(3, null)]));
    apply(endless, SeccompAction::Trap, SeccompAction::Allow)?;
    let with_conditions = [
        (libc::SYS_openat, vec![number(2, MaskedEq(WRITING as u64), 0)]),
        (libc::SYS_prlimit64, vec![pointer(2, null)]),
        (libc::SYS_renameat2, vec![pointer(1, from.as_ptr()), pointer(3, to.as_ptr())]),
    ];
    let controls = HARMLESS_CONTROLS.map(|command| (libc::SYS_fcntl, vec![number(1, Eq, command)]));
    let plain = ALLOWED.iter().chain(arch::OLD_READING_CALLS).map(|call| (*call, Vec::new()));
    apply(plain.chain(with_conditions).chain(controls), SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32))
}

/// A call is `matched` if it meets all the conditions of any one of its entries.
fn apply(
    calls: impl IntoIterator<Item = (libc::c_long, Vec<Condition>)>,
    matched: SeccompAction,
    otherwise: SeccompAction,
) -> Option<()> {
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for (call, conditions) in calls {
        let of_call = rules.entry(call).or_default();
        if !conditions.is_empty() {
            let make = |(index, width, comparison, value)| SeccompCondition::new(index, width, comparison, value).ok();
            of_call.push(SeccompRule::new(conditions.into_iter().map(make).collect::<Option<_>>()?).ok()?);
        }
    }
    let filter = SeccompFilter::new(rules, otherwise, matched, std::env::consts::ARCH.try_into().ok()?).ok()?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    /// A filter applies to the thread that sets it, and a forked child has only that one.
    #[test]
    fn only_the_result_can_be_renamed_and_no_limit_or_lock_set() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| CString::new(folder.path().join(name).into_os_string().into_vec()).unwrap();
        let [result, published, other] = ["result", "published", "other"].map(path);
        let [file, _] = ["result", "other"].map(|name| std::fs::File::create(folder.path().join(name)).unwrap());
        // SAFETY: every pointer is to a local, and the child never returns.
        let status = unsafe {
            let rename = |from: &CStr| {
                libc::syscall(libc::SYS_renameat2, libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, published.as_ptr(), 0)
            };
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                let (mut limit, lock) = (std::mem::zeroed(), libc::flock { l_type: 1, ..std::mem::zeroed() });
                let succeeded = [
                    forbid_side_effects([&result, &published]).is_some(),
                    libc::getrlimit(libc::RLIMIT_CORE, &mut limit) == 0,
                    libc::setrlimit(libc::RLIMIT_CORE, &limit) == 0,
                    libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &lock) == 0,
                    libc::open(other.as_ptr(), libc::O_WRONLY) >= 0,
                    rename(&other) == 0,
                    rename(&result) == 0,
                ];
                libc::syscall(libc::SYS_exit_group, succeeded.iter().fold(0, |bits, it| bits << 1 | i32::from(*it)));
            }
            libc::waitpid(child, &mut status, 0);
            status
        };
        assert_eq!(libc::WEXITSTATUS(status), 0b110_0001);
    }
}
