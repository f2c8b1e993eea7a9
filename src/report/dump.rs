//! One dump, and the difference of two, for a terminal. Sites are summed by the user's line.

use std::collections::HashMap;

use memcreep_format::{Marker, Memory, Source};

use super::{Page, place, short_path};
use crate::analysis::diff::{Contents, Difference};
use crate::analysis::phases::Unit;
use crate::report::answer;
use crate::symbols::Line;
use crate::symbols::frames::Frame;
use crate::units::{Bytes, counted, grouped};

const BAR_WIDTH: u64 = 30;
const LONGEST_FUNCTION: usize = 70;

struct Row<'a> {
    memory: Memory,
    bytes: i64,
    blocks: i64,
    error: f64,
    at: Option<&'a Line>,
    stack: &'a [Frame],
}

pub fn show(contents: &Contents, top: usize, stacks: bool) -> String {
    let mut page = Page::default();
    let process = &contents.process;
    page.line(format!(
        "{} (process {} on {}), {}",
        process.command,
        process.pid,
        process.host,
        moment(&contents.marker)
    ));
    page.line("");
    for (memory, totals) in &contents.totals {
        let more = match (totals.reserved, totals.direct) {
            (Some(reserved), Some(direct)) => {
                format!(" in tensors, {} reserved, {} direct", Bytes::of(reserved), Bytes::of(direct))
            }
            _ if *memory == Memory::Host => format!(" live, {} resident", Bytes::of(contents.usage.resident)),
            _ => " live".into(),
        };
        page.line(format!("  {memory:<8}{}{more}", Bytes::of(totals.allocated)));
    }
    let rows = contents.sites.iter().map(|site| Row {
        memory: site.memory,
        bytes: site.bytes as i64,
        blocks: site.blocks as i64,
        error: site.error as f64,
        at: site.at.as_ref(),
        stack: &site.stack,
    });
    table(&mut page, "Live bytes by line", by_line(rows), top, stacks, false);
    page.line("");
    page.line("Block sizes");
    let largest = contents.sizes.iter().map(|class| class.bytes).max().unwrap_or(0).max(1);
    for class in &contents.sizes {
        let bar = "█".repeat((class.bytes as f64 / largest as f64 * BAR_WIDTH as f64).ceil() as usize);
        let (up_to, bytes) = (Bytes::of(class.up_to), Bytes::of(class.bytes));
        page.line(format!(
            "  {:<8}up to {up_to:>8} {:>18} {bytes:>9}  {bar}",
            class.memory,
            counted(class.blocks, "block")
        ));
    }
    contents.notes.iter().for_each(|note| page.line(format!("Note: {note}")));
    page.into_text()
}

pub fn diff(difference: &Difference, of_runs: bool, top: usize, stacks: bool) -> String {
    let mut page = Page::default();
    let scope = if of_runs { ", in the main process" } else { "" };
    page.line(format!("From {} to {}{scope}", moment(&difference.before), moment(&difference.after)));
    page.line("");
    for (memory, change) in difference.net_changes() {
        page.line(format!("  {memory:<8}{}", net(change)));
    }
    for (package, versions) in &difference.packages {
        let [before, after] = versions.each_ref().map(|version| version.as_deref().unwrap_or("not imported"));
        page.line(format!("  {package}: {before} -> {after}"));
    }
    let rows = difference.changes().map(|change| Row {
        memory: change.memory,
        bytes: change.bytes_delta,
        blocks: change.blocks_delta,
        error: change.error as f64,
        at: change.at.as_ref(),
        stack: &change.stack,
    });
    let (grew, shrank): (Vec<_>, Vec<_>) = by_line(rows).into_iter().partition(|row| row.bytes > 0);
    table(&mut page, "Grew", grew, top, stacks, true);
    table(&mut page, "Shrank", shrank, top, stacks, true);
    page.into_text()
}

pub fn net(change: i64) -> String {
    if change == 0 { "no change beyond the noise".into() } else { format!("{:+}", Bytes(change as f64)) }
}

pub fn moment(marker: &Marker) -> String {
    let when = match &marker.source {
        Source::Timer | Source::Signal => format!("{:.1} s", marker.seconds),
        Source::Exit => "the exit".into(),
        Source::Peak => "the peak".into(),
        Source::Failure => "a failed allocation".into(),
        source => format!("{} {}", answer::unit(&Unit::of(source, None)), marker.iteration),
    };
    marker.label.as_ref().map_or(when.clone(), |label| format!("{when} \"{label}\""))
}

/// Largest first. Each row keeps the stack of its largest site.
fn by_line<'a>(rows: impl Iterator<Item = Row<'a>>) -> Vec<Row<'a>> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.bytes.abs()));
    let mut lines: Vec<Row> = Vec::new();
    let mut index = HashMap::new();
    for row in rows {
        match index.get(&(row.memory, describe(&row))).map(|position: &usize| &mut lines[*position]) {
            Some(line) => {
                (line.bytes, line.blocks, line.error) =
                    (line.bytes + row.bytes, line.blocks + row.blocks, line.error.hypot(row.error))
            }
            None => {
                index.insert((row.memory, describe(&row)), lines.len());
                lines.push(row);
            }
        }
    }
    lines.sort_by_key(|row| std::cmp::Reverse(row.bytes.abs()));
    lines
}

fn table(page: &mut Page, title: &str, rows: Vec<Row>, top: usize, stacks: bool, signed: bool) {
    if !rows.is_empty() {
        page.line("");
        page.line(title);
    }
    for row in rows.iter().take(top) {
        let bytes = Bytes(row.bytes as f64);
        let estimate = if row.error > row.bytes.abs() as f64 / 50.0 { "~" } else { "" };
        let bytes = if signed { format!("{estimate}{bytes:+}") } else { format!("{estimate}{bytes}") };
        let blocks = format!("{}{}", if row.blocks < 0 { "-" } else { "" }, grouped(row.blocks.unsigned_abs()));
        let noun = if row.blocks.abs() == 1 { "block " } else { "blocks" };
        page.line(format!("  {:<8}{bytes:>10} {blocks:>10} {noun}   {}", row.memory, describe(row)));
        for frame in row.stack.iter().filter(|_| stacks) {
            let file = frame.file.as_ref().or(frame.module.as_ref()).map_or("", |file| short_path(file));
            page.line(format!(
                "      {}   {file}{}",
                shortened(&frame.function),
                frame.line.map(|line| format!(":{line}")).unwrap_or_default()
            ));
        }
    }
    if rows.len() > top {
        page.line(format!("  and {}", counted((rows.len() - top) as u64, "more line")));
    }
}

fn describe(row: &Row) -> String {
    let Some(at) = row.at else {
        return row.stack.first().map_or("(no stack)".into(), |frame| shortened(&frame.function));
    };
    let function = at.function.as_deref().filter(|function| at.line.is_some() && *function != "<module>");
    let function = function.map(|function| format!(" in {}", shortened(function))).unwrap_or_default();
    format!("{}{}{function}   {}", if at.driven { "while " } else { "" }, place(at), at.code().unwrap_or_default())
}

fn shortened(function: &str) -> String {
    let mut short: String = function.chars().take(LONGEST_FUNCTION).collect();
    short.extend((short.len() < function.len()).then_some('…'));
    short
}
