//! A small view keeps the whole tensor or array that it was cut from.

use memcreep_format::Role;

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    let pile = evidence.pile_with(Role::ViewBase)?;
    let is_torch =
        pile.steps().filter(|step| step.sample.is_some()).any(|step| step.package.as_deref() == Some("torch"));
    let copy = if is_torch { ".clone()" } else { ".copy()" };
    Some(Diagnosis::new(
        "view-pins-base",
        "What is kept is a small view, and it holds the whole of the memory that it was cut from.",
        format!("Keep a copy of the part that you need, with {copy} or .tolist()."),
    ))
}
