//! Something is added to in every iteration, and never emptied.

use memcreep_format::{Memory, Role, Root};

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    let pile = evidence.pile.filter(|pile| pile.root != Root::Native)?;
    let (name, unit) = (pile.name(), evidence.unit);
    let mut explanation = format!("`{name}` grows in every {unit} and is never emptied.");
    let fix = if pile.path.iter().any(|step| step.role == Some(Role::Metric)) {
        explanation = "The metric keeps the inputs of every update until it is reset.".into();
        "Call the metric's reset() after compute().".into()
    } else if pile.path.iter().any(|step| step.role == Some(Role::Queue)) {
        explanation = "The queue is filled faster than it is emptied.".into();
        "Bound the queue with maxsize, so that the producer waits, or drop what nobody reads.".into()
    } else if evidence.memory == Memory::Shared {
        explanation += " Batches from DataLoader workers live in shared memory, and each holds a file descriptor.";
        format!("Keep only the numbers that you need from each batch, or clear `{name}` once you have used it.")
    } else if pile.items.is_none() {
        explanation = format!("`{name}` is replaced by a larger one in every {unit}.");
        format!("Reset `{name}` once you have used it, limit it to its latest part, or write it to disk.")
    } else {
        format!("Clear `{name}` once you have used it, bound its length, or keep only a summary of each item.")
    };
    Some(Diagnosis::new("growing-container", explanation, fix))
}
