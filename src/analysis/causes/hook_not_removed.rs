//! A hook is registered again and again, and never removed.

use memcreep_format::Role;

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.pile.filter(|pile| pile.holder().role == Some(Role::Hooks)).map(|_| {
        Diagnosis::new(
            "hook-not-removed",
            "A new hook is registered each time, and every old one stays, with all that it refers to.",
            "Register the hook once, before the loop, or keep its handle and call handle.remove() when you are done with it.",
        )
    })
}
