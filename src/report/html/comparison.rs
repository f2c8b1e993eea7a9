//! The page for `memcreep diff`.

use std::collections::HashMap;
use std::path::Path;

use memcreep_format::{Memory, SizeClass};

use super::markup::{Html, element, leaf};
use super::{data, tables};
use crate::analysis::diff::{Contents, Difference};
use crate::report::comparison::{Comparison, Fate, wording};
use crate::report::wording::capitalised;
use crate::report::{dump, place};
use crate::symbols::Line;
use crate::units::Bytes;

const GOOD: &str = "section id=answer class=good";
const BAD: &str = "section id=answer class=bad";
const UNSURE: &str = "section id=answer class=unsure";

/// What the page tells of one of the two things compared.
pub struct Side {
    name: String,
    command: String,
    pub(super) sizes: Vec<SizeClass>,
}

impl Side {
    pub fn of(path: &Path, contents: &Contents) -> Self {
        Self {
            name: format!("{}, at {}", path.display(), dump::moment(&contents.marker)),
            command: contents.process.command.to_string(),
            sizes: contents.sizes.clone(),
        }
    }
}

pub fn diff(runs: Option<&Comparison>, difference: &Difference, sides: &[Side; 2]) -> serde_json::Result<String> {
    let largest = difference.net_changes().max_by_key(|(_, change)| change.unsigned_abs());
    let (memory, change) = largest.unwrap_or((Memory::Host, 0));
    let size = Bytes::of(change.unsigned_abs());
    let (opening, title) = match (runs, change) {
        (Some(runs), _) => (tone(runs), capitalised(&wording::title(runs))),
        (_, 0) => (UNSURE, "No change beyond the noise.".to_owned()),
        (_, 1..) => (BAD, format!("{memory} holds {size} more.")),
        _ => (GOOD, format!("{memory} holds {size} less.")),
    };
    let side = |(name, side): (&str, &Side)| {
        element("tr", [leaf("td", name), leaf("td", &side.name), element("td", [leaf("code", &side.command)])])
    };
    let head = ["", "Dump", "Command"].map(|name| leaf("th", name));
    let totals =
        Vec::from_iter(difference.net_changes().map(|(memory, change)| format!("{memory} {}", dump::net(change))));
    let scope = if runs.is_some() { " of the main process" } else { "" };
    let answer = [
        leaf("h1", &title),
        runs.map(fates).unwrap_or_default(),
        largest_line(difference, memory, change.signum()).unwrap_or_default(),
        leaf("p class=quiet", format!("Live bytes{scope}: {}", totals.join(", "))),
        tables::table(head, ["Before", "After"].into_iter().zip(sides).map(side)),
    ];
    super::page(&title, element(opening, answer), packages(difference), &data::of_difference(difference, sides, memory))
}

fn tone(runs: &Comparison) -> &'static str {
    let worst = runs.leaks.first().map(|leak| leak.change);
    match worst.or(runs.peaks.iter().map(|peak| peak.change).find(|fate| *fate == Fate::Larger)) {
        Some(Fate::New | Fate::Larger | Fate::Same) => BAD,
        Some(Fate::Unknown | Fate::Smaller) => UNSURE,
        None if !runs.notes.is_empty() => UNSURE,
        Some(Fate::Gone) | None => GOOD,
    }
}

fn fates(runs: &Comparison) -> Html {
    let row = |row: wording::Row| {
        let opening = match row.fate {
            Fate::New | Fate::Larger => "td class='fate worse'",
            Fate::Gone | Fate::Smaller => "td class='fate better'",
            Fate::Same | Fate::Unknown => "td class=fate",
        };
        let sizes = [row.before, row.after].map(|size| leaf("td class=number", size));
        let cells = [leaf(opening, wording::word(row.fate)), leaf("td", row.what)].into_iter().chain(sizes);
        element("tr", cells.chain([element("td class=source", [leaf("code", row.place)])]))
    };
    let head = [
        ("th", "Change"),
        ("th", "What"),
        ("th class=number", "Before"),
        ("th class=number", "After"),
        ("th", "Where"),
    ];
    let table =
        tables::table(head.map(|(opening, name)| leaf(opening, name)), wording::rows(runs).into_iter().map(row));
    element("div id=fates", [table].into_iter().chain(runs.notes.iter().map(|note| leaf("p", note))))
}

/// The line that moved most in the direction of the total.
fn largest_line(difference: &Difference, memory: Memory, direction: i64) -> Option<Html> {
    let mut lines: HashMap<String, (&Line, i64)> = HashMap::new();
    for change in difference.changes().filter(|change| change.memory == memory) {
        if let Some(at) = &change.at {
            lines.entry(place(at)).or_insert((at, 0)).1 += change.bytes_delta;
        }
    }
    let moved = lines.into_iter().filter(|(_, (_, bytes))| bytes * direction > 0);
    let (place, (line, bytes)) = moved.max_by_key(|(place, (_, bytes))| (bytes.abs(), place.clone()))?;
    let sentence = leaf("span", format!("The line that changed most is {:+} at {place} ", Bytes(bytes as f64)));
    Some(element(
        "p class=summary",
        [sentence].into_iter().chain(line.code().into_iter().map(|text| leaf("code", text))),
    ))
}

fn packages(difference: &Difference) -> Html {
    if difference.packages.is_empty() {
        return Html::default();
    }
    let row = |(package, versions): (&String, &[Option<String>; 2])| {
        let versions = versions.iter().map(|version| leaf("td", version.as_deref().unwrap_or("not imported")));
        element("tr", [leaf("td", package)].into_iter().chain(versions))
    };
    let head = ["Package", "Before", "After"].map(|name| leaf("th", name));
    element("section", [leaf("h2", "Versions that differ"), tables::table(head, difference.packages.iter().map(row))])
}
