//! JUnit XML: one test case for each check. Too little evidence is an error, since a skip would look like a pass.

use super::{culprit, details, in_checkout};
use crate::gate::{Check, Outcome, Status};
use crate::report::printable;

pub fn render(outcome: &Outcome) -> String {
    let count = |status| outcome.checks.iter().filter(|check| check.status == status).count();
    let (tests, failures, errors) = (outcome.checks.len(), count(Status::Failed), count(Status::Inconclusive));
    let counts = format!(r#"name="memcreep" tests="{tests}" failures="{failures}" errors="{errors}""#);
    let cases: String = outcome.checks.iter().map(case).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <testsuites {counts}>\n  <testsuite {counts}>\n{cases}  </testsuite>\n</testsuites>\n"
    )
}

fn case(check: &Check) -> String {
    let line = check.finding.as_ref().and_then(culprit);
    let place =
        line.and_then(|line| Some(format!(r#" file="{}" line="{}""#, escape(in_checkout(&line.file)), line.line?)));
    let message = escape(&check.message);
    let facts = check.finding.as_ref().map(details).unwrap_or_default();
    let body = facts.lines().fold(message.clone(), |body, row| body + "\n" + &escape(row));
    let result = match check.status {
        Status::Passed => format!("<system-out>{body}</system-out>"),
        Status::Failed => format!(r#"<failure message="{message}">{body}</failure>"#),
        Status::Inconclusive => format!(r#"<error message="{message}">{body}</error>"#),
    };
    let (name, place) = (escape(&check.name), place.unwrap_or_default());
    format!("    <testcase classname=\"memcreep\" name=\"{name}\"{place}>\n      {result}\n    </testcase>\n")
}

/// XML 1.0 has no way to write control characters or the last two of the basic plane.
fn escape(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
