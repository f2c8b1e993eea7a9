//! Objects that nothing reaches keep each other alive.

use memcreep_format::{Role, Root};

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    let pile = evidence.pile.filter(|pile| matches!(pile.root, Root::Garbage | Root::Native))?;
    let (explanation, fix) = if pile.passes(Role::Context) {
        (
            "A custom autograd Function keeps its outputs on ctx, and they refer back to it. The garbage collector cannot see that cycle.",
            "Pass the tensors to ctx.save_for_backward() and read ctx.saved_tensors, in place of an attribute of ctx.",
        )
    } else if pile.root == Root::Native {
        return None;
    } else if evidence.search?.collector_enabled {
        (
            "These objects refer to each other, and the garbage collector runs too seldom: it counts objects, not bytes.",
            "Break the cycle, with a weakref for the reference back, or call gc.collect() every so often.",
        )
    } else {
        (
            "These objects refer to each other, and the garbage collector is switched off.",
            "Call gc.collect() every so often, or break the cycle with a weakref for the reference back.",
        )
    };
    Some(Diagnosis::new("reference-cycle", explanation, fix))
}
