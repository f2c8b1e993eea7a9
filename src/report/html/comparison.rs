//! The page for `memcreep diff`.

use std::collections::HashMap;
use std::path::Path;

use memcreep_format::{Memory, SizeClass};

use super::markup::{Html, element, leaf};
use super::{data, tables};
use crate::analysis::diff::{Contents, Difference};
use crate::analysis::leak::Line;
use crate::report::{dump, place, secrets};
use crate::units::Bytes;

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
            command: secrets::command_line(&contents.process.command),
            sizes: contents.sizes.clone(),
        }
    }
}

pub fn diff(difference: &Difference, sides: &[Side; 2]) -> serde_json::Result<String> {
    let largest = difference.totals.iter().max_by_key(|(_, change)| change.unsigned_abs());
    let (memory, change) = largest.map_or((Memory::Host, 0), |(memory, change)| (*memory, *change));
    let size = Bytes::of(change.unsigned_abs());
    let (opening, title) = match change {
        0 => ("section id=answer class=unsure", "The totals did not change.".to_owned()),
        1.. => ("section id=answer class=bad", format!("{memory} holds {size} more.")),
        _ => ("section id=answer class=good", format!("{memory} holds {size} less.")),
    };
    let side = |(name, side): (&str, &Side)| {
        element("tr", [leaf("td", name), leaf("td", &side.name), element("td", [leaf("code", &side.command)])])
    };
    let head = ["", "Dump", "Command"].map(|name| leaf("th", name));
    let totals: Vec<_> =
        difference.totals.iter().map(|(memory, change)| format!("{memory} {:+}", Bytes(*change as f64))).collect();
    let answer = [
        leaf("h1", &title),
        largest_line(difference, memory, change.signum()).unwrap_or_default(),
        leaf("p class=quiet", format!("Live bytes: {}", totals.join(", "))),
        tables::table(head, ["Before", "After"].into_iter().zip(sides).map(side)),
    ];
    super::page(&title, element(opening, answer), packages(difference), &data::of_difference(difference, sides, memory))
}

/// The line that moved most in the direction of the total, if that is beyond the sampling error.
fn largest_line(difference: &Difference, memory: Memory, direction: i64) -> Option<Html> {
    let mut lines: HashMap<String, (&Line, i64, f64)> = HashMap::new();
    for change in difference.sites.iter().filter(|change| change.memory == memory) {
        if let Some(at) = &change.at {
            let sum = lines.entry(place(at)).or_insert((at, 0, 0.0));
            (sum.1, sum.2) = (sum.1 + change.bytes_delta, sum.2.hypot(change.error as f64));
        }
    }
    let moved = lines.into_iter().filter(|(_, (_, bytes, error))| (bytes * direction) as f64 > 2.0 * error);
    let (place, (line, bytes, _)) = moved.max_by_key(|(place, (_, bytes, _))| (bytes.abs(), place.clone()))?;
    let sentence = leaf("span", format!("The largest part is {:+} at {place} ", Bytes(bytes as f64)));
    Some(element("p class=summary", [sentence].into_iter().chain(line.source.iter().map(|text| leaf("code", text)))))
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
