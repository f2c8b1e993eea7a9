//! The preload library. It lives in someone else's process, so its first duty is to do no harm.
//!
//! Imports run one way: `hooks -> agent -> recorder -> schedule, search, writer -> ledger -> stack -> sys`.
//! See `docs/architecture.md`.

// Unit tests leave the hooks out, or the test program would interpose on itself.
#![cfg_attr(test, allow(dead_code, unused_imports, unused_macros))]

#[cfg(not(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("memcreep needs Linux with glibc, on x86-64 or aarch64");

mod agent;
#[cfg(not(test))]
mod hooks;
mod ledger;
mod recorder;
mod schedule;
mod search;
mod settings;
mod stack;
mod sys;
mod writer;
