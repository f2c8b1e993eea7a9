//! Each iteration adds operations to a TensorFlow graph.

use memcreep_format::Role;

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.pile.filter(|pile| pile.holder().role == Some(Role::Operations)).map(|_| {
        Diagnosis::new(
            "graph-growth",
            "The loop adds operations to the TensorFlow graph, which never drops any.",
            "Build each operation once, before the loop, and only run it inside. After graph.finalize(), any later addition raises an error.",
        )
    })
}
