//! A summary in Markdown, for a job's page or a pull request.

use super::{details, title, word};
use crate::gate::Outcome;
use crate::report::printable;

pub fn render(outcome: &Outcome) -> String {
    let mut text =
        format!("## memcreep: the check {}\n\n| Result | Check | Measured |\n|---|---|---|\n", title(outcome.status));
    for check in &outcome.checks {
        text += &format!("| {} | {} | {} |\n", word(check.status), escape(&check.name), escape(&check.message));
    }
    for (check, finding) in outcome.checks.iter().filter_map(|check| Some((check, check.finding.as_ref()?))) {
        text += &format!("\n### {}\n\n{}", escape(&check.name), fenced(&details(finding)));
    }
    for note in outcome.notes.iter().chain(&outcome.report.notes) {
        text += &format!("\nNote: {}\n", escape(note));
    }
    text
}

fn escape(text: &str) -> String {
    let escaped = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        _ if "\\`*_[]|~#!@$".contains(c) => format!("\\{c}"),
        _ => c.to_string(),
    };
    printable(text).chars().map(escaped).collect()
}

/// The fence is longer than any run of backticks inside it.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{text}{fence}\n")
}
