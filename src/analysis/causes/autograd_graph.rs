//! A kept tensor holds the graph that produced it.

use memcreep_format::Role;

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    let pile = evidence.pile_with(Role::Graph)?;
    let is_chain = pile.holder().role == Some(Role::Graph);
    let tensor = pile.steps().take_while(|step| step.role != Some(Role::Graph)).last()?;
    let is_scalar = tensor.sample.as_ref().is_some_and(|sample| sample.shape.iter().all(|length| *length == 1));
    let explanation = if is_chain {
        "Each new value is computed from the last with autograd on, so it holds the graph of every step so far."
    } else {
        "Each kept tensor still has its grad_fn, and with it the graph of its step."
    };
    let fix = match (is_scalar, is_chain) {
        (true, _) => {
            "Use the number, with .item(), in place of the tensor. For a value that must stay a tensor, .detach() it."
        }
        (false, true) => "Call .detach() on the value before you carry it over, or update it under torch.no_grad().",
        (false, false) => "Keep .detach() of the tensor, and drop the ones that you no longer need.",
    };
    Some(Diagnosis::new("autograd-graph", explanation, fix))
}
