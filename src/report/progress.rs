//! How far `memcreep attach` has come, and whether it has seen enough.

use std::time::Duration;

use super::answer::{Report, Verdict};
use super::wording;
use crate::units::{counted, duration};

/// Shorter growth may be one phase of a step, such as a validation pass.
const LEAST_FOR_LEAK: Duration = Duration::from_secs(10);
/// It takes this long to believe that nothing grows, and to give up on a holder.
const LEAST_FOR_NOTHING: Duration = Duration::from_secs(60);

pub fn line(report: Option<&Report>, elapsed: Duration) -> String {
    let counted =
        report.and_then(|report| report.markers.as_ref()).map(|it| format!(", {}", counted(it.counted, &it.unit)));
    let state = match report {
        Some(report) if report.findings.first().is_some_and(|it| it.held_by.is_none()) => {
            format!("{} Looking for the holder.", wording::title(report))
        }
        Some(report) if report.verdict == Verdict::Leak => wording::title(report),
        Some(report) if report.verdict == Verdict::Clean => "No leak so far.".into(),
        _ => "Too early to tell.".into(),
    };
    format!("{}{}: {state}", duration(elapsed.as_secs_f64()), counted.unwrap_or_default())
}

pub fn is_answer(report: &Report, elapsed: Duration) -> bool {
    let has_waited = elapsed >= LEAST_FOR_NOTHING;
    match report.findings.first() {
        // How much the holder had before takes a second search.
        Some(finding) => {
            has_waited
                || elapsed >= LEAST_FOR_LEAK
                    && finding.held_by.is_some()
                    && (finding.items.is_none() || finding.bytes_before.is_some())
        }
        None => has_waited && report.verdict == Verdict::Clean && report.small_growth.is_empty(),
    }
}
