//! GitHub Actions' workflow commands, which put a message on a line of a pull request.

use super::{culprit, details, in_checkout};
use crate::gate::{Check, Outcome, Status};
use crate::report::printable;

pub fn render(outcome: &Outcome) -> String {
    outcome.checks.iter().filter(|check| check.status != Status::Passed).map(annotation).collect()
}

fn annotation(check: &Check) -> String {
    let line = check.finding.as_ref().and_then(culprit);
    let place = line.and_then(|line| Some(format!("file={},line={},", property(in_checkout(&line.file)), line.line?)));
    let body = format!("{}\n{}", printable(&check.message), check.finding.as_ref().map(details).unwrap_or_default());
    let title = property(&format!("memcreep: {}", check.name));
    format!("::error {}title={title}::{}\n", place.unwrap_or_default(), data(body.trim_end()))
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&printable(text)).replace(':', "%3A").replace(',', "%2C")
}
