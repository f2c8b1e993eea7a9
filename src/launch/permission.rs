//! Tells why this user may not attach to a process.

use std::path::Path;

use memcreep_format::field;

use super::kills::text;

pub const SYS_PTRACE: u32 = 19;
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

pub fn has_capability() -> bool {
    let status = text(Path::new("/proc/self/status"));
    let effective = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    effective.is_some_and(|effective| effective >> SYS_PTRACE & 1 == 1)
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
