//! Kept results hold graphs that no backward pass has used.

use memcreep_format::Role;

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    let pile = evidence.pile_with(Role::Saved)?;
    // A chain of states is one graph that grows. Here each result has a graph of its own, or is summed into a scalar.
    let is_scalar = pile.sample().is_some_and(|sample| sample.shape.is_empty());
    (pile.holder().role != Some(Role::Graph) || is_scalar).then(|| {
        Diagnosis::new(
            "missing-no-grad",
            "These results were computed with autograd on and never went through backward, so each holds every activation of its pass.",
            "Compute them under torch.no_grad(), as validation should be. If they need gradients first, keep .item() or .detach() of them.",
        )
    })
}
