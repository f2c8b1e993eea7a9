//! SARIF 2.1.0, for code scanning: one result for each check that did not pass, with a finding's edits as its fix.

use serde_json::{Value, json};

use super::{culprit, details, in_checkout};
use crate::edits::Edit;
use crate::gate::{Check, Outcome, Status};
use crate::report::printable;

pub fn render(outcome: &Outcome) -> String {
    let results = Vec::from_iter(outcome.checks.iter().filter(|check| check.status != Status::Passed).map(result));
    let tool = json!({"driver": {"name": "memcreep", "version": env!("CARGO_PKG_VERSION")}});
    let run = json!({"tool": tool, "columnKind": "unicodeCodePoints", "results": results});
    format!("{:#}\n", json!({"version": "2.1.0", "runs": [run]}))
}

fn result(check: &Check) -> Value {
    let finding = check.finding.as_ref();
    let text = format!("{}\n{}", printable(&check.message), finding.map(details).unwrap_or_default());
    let location = finding.and_then(culprit).map(|line| {
        json!({"physicalLocation": {"artifactLocation": artifact(&line.file), "region": {"startLine": line.line}}})
    });
    let fix = finding.filter(|finding| !finding.cure.files.is_empty()).map(|finding| {
        let changes = finding.cure.files.iter().map(|file| {
            let edits = finding.cure.edits.iter().filter(|edit| edit.file == file.path);
            json!({"artifactLocation": artifact(&file.path), "replacements": Vec::from_iter(edits.map(replacement))})
        });
        json!({"description": message(finding.fix.as_deref().unwrap_or_default()), "artifactChanges": Vec::from_iter(changes)})
    });
    json!({
        "ruleId": finding.map_or(check.name.as_str(), |finding| finding.cause.unwrap_or("leak")),
        "level": "error",
        "message": message(text.trim_end()),
        "locations": Vec::from_iter(location),
        "fixes": Vec::from_iter(fix),
    })
}

/// In SARIF's text, `[words](target)` is a link. The job's own text must not become one.
fn message(text: &str) -> Value {
    json!({"text": text.replace("](", "\\](")})
}

fn artifact(file: &str) -> Value {
    const IN_PATHS: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-');
    let path = in_checkout(file);
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    json!({"uri": format!("{scheme}{}", percent_encoding::utf8_percent_encode(path, IN_PATHS))})
}

fn replacement(edit: &Edit) -> Value {
    let region = json!({"startLine": edit.line, "startColumn": edit.column, "endLine": edit.end_line, "endColumn": edit.end_column});
    json!({"deletedRegion": region, "insertedContent": {"text": edit.replacement}})
}
