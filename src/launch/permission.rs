//! The right to attach to a process: why this user lacks it, and how root keeps nothing else.

use std::path::Path;

use anyhow::{Result, ensure};
use memcreep_format::field;

use super::kills::text;

const SYS_PTRACE: u32 = 19;
const FILTERED: &str = "In a container, start it with --cap-add SYS_PTRACE, or attach from the host with sudo.";

/// What stands in the way of attaching to any process that is not our own child, and what to do about it.
pub fn obstacle() -> Option<(String, &'static str)> {
    let scope = field(&text(Path::new("/proc/sys/kernel/yama/ptrace_scope")), "").unwrap_or(0);
    by_yama(scope, has_capability())
}

/// The same, once the kernel has refused.
pub fn refusal() -> (String, &'static str) {
    obstacle().unwrap_or_else(|| match has_capability() {
        true => ("A seccomp filter or a security module forbids ptrace.".into(), FILTERED),
        false => {
            ("This process lacks the capability SYS_PTRACE, which the job or a filter calls for.".into(), FILTERED)
        }
    })
}

fn has_capability() -> bool {
    let status = text(Path::new("/proc/self/status"));
    let effective = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    effective.is_some_and(|effective| effective >> SYS_PTRACE & 1 == 1)
}

/// Has root go on as the job's user, with only the right to attach. Every file is then that user's own, and nothing that
/// the job leaves in its folders is read or written with more rights than it has itself. There is one thread so far.
pub fn become_user((user, group): (u32, u32)) -> Result<()> {
    const CAPABILITIES_3: u32 = 0x2008_0522;
    // SAFETY: plain system calls. The header has a version and a process, and each set of three words has the
    // effective, permitted and inheritable bits.
    unsafe {
        if libc::geteuid() == user {
            return Ok(());
        }
        let kept = u32::from(has_capability()) << SYS_PTRACE;
        let (mut header, sets) = ([CAPABILITIES_3, 0], [kept, kept, 0, 0, 0, 0]);
        let is_done = libc::prctl(libc::PR_SET_KEEPCAPS, 1usize) == 0
            && libc::setgroups(0, std::ptr::null()) == 0
            && libc::setresgid(group, group, group) == 0
            && libc::setresuid(user, user, user) == 0
            && libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) == 0;
        ensure!(is_done, "cannot act as user {user}, whose process it is: {}", std::io::Error::last_os_error());
    }
    Ok(())
}

fn by_yama(scope: u64, has_capability: bool) -> Option<(String, &'static str)> {
    let fix = match scope {
        1 | 2 if !has_capability => {
            "Attach with sudo, or run `sudo sysctl kernel.yama.ptrace_scope=0`. In a container, start it with --cap-add \
             SYS_PTRACE."
        }
        3.. => "That lasts until the machine restarts. Start the job with `memcreep run`.",
        _ => return None,
    };
    Some((format!("Yama's ptrace_scope is {scope}, which forbids attaching."), fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_is_named_with_the_cure_for_its_level() {
        assert_eq!([by_yama(0, false), by_yama(2, true)], [None, None]);
        assert!(
            by_yama(1, false).is_some_and(|(why, fix)| why.contains("ptrace_scope is 1") && fix.contains("SYS_PTRACE"))
        );
        assert!(by_yama(3, true).is_some_and(|(_, fix)| fix.contains("memcreep run")));
    }
}
