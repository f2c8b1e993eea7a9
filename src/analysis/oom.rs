//! Explains a device allocation that failed for good.

use memcreep_format::{Device, Dump, Memory};
use serde::Serialize;

use super::finding::Finding;
use super::process::Study;
use crate::store::launch::Ending;
use crate::symbols::Names;
use crate::units::Bytes;

#[derive(Clone, Debug, Serialize)]
pub struct Oom {
    /// `leak`, `peak`, `fragmentation` or `other-process`.
    pub cause: &'static str,
    pub memory: Memory,
    pub requested: u64,
    pub explanation: String,
    /// Labelled lines that back the explanation.
    pub evidence: Vec<(String, String)>,
    pub fix: String,
}

/// The failures after which their process reached no further marker.
pub fn take_failures(studies: &mut [Study]) -> Vec<Dump> {
    studies
        .iter_mut()
        .filter_map(|study| study.failure.take().filter(|dump| dump.marker.seconds >= study.last_marker))
        .collect()
}

/// Nothing for a job that succeeded: it caught the error and went on.
pub fn explain(failures: Vec<Dump>, findings: &[Finding], ending: Option<Ending>, _: &Names) -> Option<Oom> {
    let dump = failures.into_iter().next().filter(|_| !ending.is_some_and(Ending::is_success))?;
    let failure = dump.failure.as_ref()?;
    let (memory, requested) = (failure.memory, failure.requested);
    let Device { allocated, reserved, direct, capacity, free, .. } =
        *dump.devices.iter().find(|device| device.memory == memory)?;
    let unused = reserved.saturating_sub(allocated);
    let others = capacity
        .zip(free)
        .map_or(0, |(capacity, free)| capacity.saturating_sub(free).saturating_sub(reserved + direct));
    let (cause, explanation, fix) = if findings.iter().any(|finding| finding.memory == memory) {
        ("leak", "A leak filled the device.".into(), "Fix the leak below.")
    } else if others >= capacity.unwrap_or(u64::MAX) / 4 {
        (
            "other-process",
            format!("{} of the card is used outside this job's allocations.", Bytes::of(others)),
            "Stop the other process, or use another card.",
        )
    } else if unused.saturating_add(free.unwrap_or(0)) >= requested {
        let explanation = format!("{} is reserved but unused, in pieces that are too small.", Bytes::of(unused));
        ("fragmentation", explanation, "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.")
    } else {
        (
            "peak",
            format!("One step needs more than the card has: {} was live.", Bytes::of(allocated + direct)),
            "Use a smaller batch.",
        )
    };
    Some(Oom { cause, memory, requested, explanation, evidence: Vec::new(), fix: fix.into() })
}
