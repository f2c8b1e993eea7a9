//! A forked worker copies each page of its parent's Python objects as it updates their reference counts.

use super::{Diagnosis, Evidence, Shape};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    (evidence.shape == Shape::Copied).then(|| Diagnosis {
        kept_where_allocated: true,
        ..Diagnosis::new(
            "copy-on-write",
            "Reading a Python object writes its reference count, so each forked worker slowly copies the whole collection.",
            "Hold the records in one numpy array (not of dtype object), one tensor or an Arrow table, in place of many Python objects.",
        )
    })
}
