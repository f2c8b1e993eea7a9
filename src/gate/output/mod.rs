//! The gate's outcome for people and for CI systems. Text from the job stays text in each format.

pub mod github;
pub mod junit;
pub mod markdown;
pub mod sarif;

use std::path::Path;

use super::{Outcome, Status};
use crate::report::answer::Finding;
use crate::report::{Page, place};
use crate::symbols::Line;

pub fn title(status: Status) -> &'static str {
    match status {
        Status::Passed => "passed",
        Status::Failed => "failed",
        Status::Inconclusive => "has too little evidence",
    }
}

fn word(status: Status) -> &'static str {
    match status {
        Status::Passed => "ok",
        Status::Failed => "FAIL",
        Status::Inconclusive => "UNSURE",
    }
}

/// The gate's own lines, which follow the report.
pub fn text(outcome: &Outcome) -> String {
    let mut page = Page::default();
    page.line(format!("memcreep: the check {}.", title(outcome.status)));
    outcome.checks.iter().for_each(|check| page.line(format!("  {:<8}{}", word(check.status), check.message)));
    outcome.notes.iter().for_each(|note| page.line(format!("  Note: {note}")));
    page.into_text()
}

/// The line to point at: the one that keeps the memory, or else the one that allocates it.
fn culprit(finding: &Finding) -> Option<&Line> {
    finding.kept_at.iter().chain(&finding.allocated_at).find(|line| line.line.is_some())
}

/// CI systems want paths from the top of the checkout.
fn in_checkout(file: &str) -> &str {
    let here = std::env::current_dir().unwrap_or_default();
    let named = ["GITHUB_WORKSPACE", "CI_PROJECT_DIR"].into_iter().filter_map(std::env::var_os).map(Into::into);
    let top = here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here).to_owned();
    let mut tops = named.chain([top]).filter_map(|top| top.canonicalize().ok());
    tops.find_map(|top| Path::new(file).strip_prefix(top).ok()?.to_str()).unwrap_or(file)
}

/// A finding's facts, each on a line.
fn details(finding: &Finding) -> String {
    let quoted = |line: &Line| format!("{}   {}", place(line), line.code().unwrap_or_default());
    let rows = [
        ("kept at", finding.kept_at.as_ref().map(quoted)),
        ("stored at", finding.stored_inside().map(quoted)),
        ("held by", finding.held_by.clone()),
        ("made at", finding.made_inside().map(quoted)),
        ("allocated at", finding.allocated_at.first().map(quoted)),
        ("cause", Some(finding.explanation.clone())),
        ("fix", finding.fix.clone()),
    ];
    let mut page = Page::default();
    rows.into_iter().filter_map(|(label, text)| Some(format!("{label:<14}{}", text?))).for_each(|row| page.line(row));
    page.into_text()
}
