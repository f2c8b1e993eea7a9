//! A function's cache keeps gaining entries.

use memcreep_format::Role;

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.pile.filter(|pile| pile.holder().role == Some(Role::Cache) && !pile.stored_at().is_empty()).map(|_| {
        Diagnosis::new(
            "unbounded-cache",
            "The cache keeps meeting new arguments, and keeps each with its result. Tensors and most objects are equal only to themselves.",
            "Remove the cache, give it a small maxsize, or key it on plain values that repeat.",
        )
    })
}
