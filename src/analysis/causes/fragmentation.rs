//! Small blocks that stay alive split the heap's large free ones, which malloc then cannot reuse.

use super::{Diagnosis, Evidence, Shape};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    (evidence.shape == Shape::Fragmented).then(|| {
        Diagnosis::new(
            "fragmentation",
            "The kept tensors are tiny, but each sits in space that a large one freed, so malloc cannot reuse that space.",
            "Keep plain numbers (.item() or .tolist()) in place of small tensors, or write them into one tensor made before the loop.",
        )
    })
}
