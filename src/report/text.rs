//! The report for a terminal: the answer first, on one screen.

use std::path::Path;

use memcreep_format::Memory;
use memcreep_format::secrets::shell_word;

use super::wording::{ending, headline};
use super::{Page, kinds, label, oom, place, wording};
use crate::analysis::accounting::Accounting;
use crate::analysis::process::Course;
use crate::analysis::thresholds::{MIN_GROWTH, SUBSTANTIAL};
use crate::report::answer::{Finding, Peak, Report, Verdict};
use crate::store::attempts;
use crate::symbols::Line;
use crate::units::{Bytes, counted};

const MOST_FINDINGS: usize = 3;
const MOST_CHARTS: usize = 4;
const MOST_PROBLEMS: usize = 5;
const SPARKLINE_WIDTH: usize = 16;

pub fn render(report: &Report, run: &Path) -> String {
    let (mut page, run) = (Page::default(), attempts::spelling(run));
    oom::render(&mut page, report);
    match report.verdict {
        Verdict::Leak => leaks(&mut page, report),
        Verdict::Clean if report.post_mortem().is_some() => {
            page.line(format!("  {}  {}", wording::capitalised(wording::no_leak(report)), charts(report)))
        }
        Verdict::Clean => page.line(format!("memcreep: {}  {}", wording::no_leak(report), charts(report))),
        Verdict::Inconclusive if report.post_mortem().is_some() => {}
        Verdict::Inconclusive => {
            page.wrapped("memcreep: ", &format!("inconclusive. {}", report.reason.as_deref().unwrap_or_default()))
        }
    }
    table(&mut page, "phases", &wording::phases(report));
    table(&mut page, "processes", &kinds::rows(report));
    peaks(&mut page, report);
    let facts = [report.markers.as_ref().and_then(wording::markers), report.ending.and_then(ending)];
    let facts: String = facts.into_iter().flatten().map(|sentence| sentence + " ").collect();
    if report.verdict == Verdict::Leak || report.post_mortem().is_some() {
        let folder = shell_word(&run.to_string_lossy());
        if !facts.is_empty() {
            page.wrapped("  ", &facts);
        }
        if !report.cure().edits.is_empty() {
            page.line(format!("  Try the edit: memcreep fix {folder} --try -- {}", report.command));
        }
        page.line(format!("  More: memcreep report {folder} --html report.html"));
    } else {
        page.line(format!("  {facts}Saved in {}", run.display()));
    }
    if !report.moments.is_empty() {
        page.line(format!("  All holders: memcreep holders {}", shell_word(&run.to_string_lossy())));
    }
    caveats(&mut page, report);
    page.into_text()
}

fn table(page: &mut Page, name: &str, rows: &[[String; 3]]) {
    let [at_width, extent_width] = [0, 1].map(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    for (index, [at, extent, outcome]) in rows.iter().enumerate() {
        page.line(format!(
            "{}{at:at_width$}   {extent:extent_width$}   {outcome}",
            label(if index == 0 { name } else { "" })
        ));
    }
}

/// On one line, as a clean job's report is short. A post-mortem has told its own memory's, and the chart of
/// a clean job those that it stays near.
fn peaks(page: &mut Page, report: &Report) {
    let told = report.oom.as_ref().map(|oom| oom.memory).or(report.cut_short.as_ref().map(|_| Memory::Host));
    let is_untold = |peak: &&Peak| told != Some(peak.memory);
    let is_level = |peak: &&Peak| {
        let is_near = |live: f64| peak.bytes as f64 <= (live * (1.0 + SUBSTANTIAL)).max(live + MIN_GROWTH);
        let course = report.memories.iter().find(|course| course.memory == peak.memory);
        report.verdict == Verdict::Clean && course.is_some_and(|course| is_near(course.live as f64))
    };
    let peaks = wording::peaks(report).filter(|peak| is_untold(peak) && !is_level(peak));
    let peaks = Vec::from_iter(peaks.take(MOST_CHARTS).map(wording::peak));
    if !peaks.is_empty() {
        let is_alone = report.ranks.len() < 2 && report.ranks.iter().all(|rank| rank.workers == 0);
        page.wrapped("  ", &format!("Peak{}: {}.", if is_alone { "" } else { " of one process" }, peaks.join("; ")));
    }
}

/// A clean job's report has one line left for them.
fn caveats(page: &mut Page, report: &Report) {
    let skipped = report.problems.iter().map(|problem| format!("Skipped {problem}"));
    let all: Vec<_> = skipped.chain(report.notes.iter().map(|note| format!("Note: {note}"))).collect();
    if report.verdict == Verdict::Clean && report.post_mortem().is_none() {
        let more = if all.len() > 1 { format!(" ({} more in --json)", all.len() - 1) } else { String::new() };
        all.iter().take(1).for_each(|first| page.line(format!("  {first}{more}")));
        return;
    }
    report.notes.iter().for_each(|note| page.wrapped("  Note: ", note));
    all.iter().take(report.problems.len().min(MOST_PROBLEMS)).for_each(|problem| page.line(format!("  {problem}")));
    if report.problems.len() > MOST_PROBLEMS {
        page.line(format!("  Skipped {}.", counted((report.problems.len() - MOST_PROBLEMS) as u64, "more file")));
    }
}

fn leaks(page: &mut Page, report: &Report) {
    for (index, finding) in report.findings.iter().take(MOST_FINDINGS).enumerate() {
        let headline = headline(finding, report.ranks.len());
        // One holder often leaks in two memories, and one change ends both.
        let same_holder = |earlier: &Finding| earlier.held_by.is_some() && earlier.held_by == finding.held_by;
        if report.findings[..index].iter().any(same_holder) {
            page.wrapped("Also, ", &format!("{} through the same holder.", headline.trim_end_matches('.')));
        } else {
            let forecast = wording::forecast(report).filter(|_| index == 0).unwrap_or_default();
            page.beside(&format!("{} {headline}", if index == 0 { "memcreep:" } else { "Also," }), " ", &forecast, 10);
            page.line("");
            details(page, finding);
        }
        page.line("");
    }
    if report.findings.len() > MOST_FINDINGS {
        page.line(format!("  {} in --json.", counted((report.findings.len() - MOST_FINDINGS) as u64, "smaller leak")));
    }
    shown_charts(report).iter().for_each(|chart| page.line(format!("  {chart}")));
    let on_host = report.findings.first().filter(|finding| !matches!(finding.memory, Memory::Cuda(_)));
    if let Some((accounting, finding)) = report.accounting.as_ref().zip(on_host) {
        let total = Bytes(accounting.resident as f64);
        let scope = if report.ranks.iter().any(|rank| rank.workers > 0) { " with the workers" } else { "" };
        page.wrapped("  ", &format!("Resident memory{scope}, {total:+} per {}: {}.", finding.unit, parts(accounting)));
    }
}

fn details(page: &mut Page, finding: &Finding) {
    let first = finding.allocated_at.first();
    let (stored, made) = (finding.stored_inside(), finding.made_inside());
    let width = finding
        .kept_at
        .iter()
        .chain(first)
        .chain(stored)
        .chain(made)
        .chain(&finding.called_at)
        .map(|line| place(line).chars().count())
        .max()
        .unwrap_or(0);
    let quote = |page: &mut Page, name: &str, line: &Line, aside: Option<String>| {
        let function = line.function.as_ref().filter(|_| line.line.is_some()).map(|function| format!("in {function}"));
        let code = line.code().map(str::to_owned).or(function).unwrap_or_default();
        let start = format!("{}{:width$}   ", label(name), place(line));
        if start.chars().count() + code.chars().count() <= super::width() {
            return with_aside(page, (start + &code).trim_end(), aside);
        }
        page.line(start);
        with_aside(page, &(label("") + &code), aside);
    };
    // One call of the user's often sets off both the library's lines.
    let is_one_call = |line: &&Line| stored.and(made).and(first).is_some_and(|first| first.is_at(line));
    let kept = finding.kept_at.as_ref().filter(|line| !is_one_call(line));
    for (name, line) in [("kept at", kept), ("stored at", stored)] {
        line.inspect(|line| quote(page, name, line, wording::certainty(line).map(Into::into)));
    }
    if let Some(holder) = &finding.held_by {
        with_aside(page, &(label("held by") + holder), wording::holder_facts(finding));
        wording::retention(finding).for_each(|sentence| page.wrapped(&label(""), &sentence));
    }
    made.inspect(|line| quote(page, "made at", line, None));
    if let Some(line) = first {
        let others = finding.allocated_at.len() as u64 - 1;
        let share = line
            .bytes_per_iteration
            .filter(|_| others > 0)
            .map(|rate| format!("{} per {}, and {}", Bytes::of(rate), finding.unit, counted(others, "more line")));
        let facts = share.into_iter().chain(line.driven.then(|| "by other threads, while this line ran".to_owned()));
        quote(
            page,
            if made.is_some() { "your call" } else { "allocated at" },
            line,
            facts.reduce(|a, b| format!("{a}; {b}")),
        );
    }
    finding.called_at.iter().for_each(|line| quote(page, "called at", line, None));
    page.wrapped(&label("cause"), &finding.explanation);
    finding.fix.iter().for_each(|fix| page.wrapped(&label("fix"), fix));
    finding.cure.show(page);
}

fn with_aside(page: &mut Page, line: &str, aside: Option<String>) {
    page.beside(line, "   ", &aside.map(|aside| format!("({aside})")).unwrap_or_default(), label("").len());
}

fn parts(accounting: &Accounting) -> String {
    let rows = wording::accounts(accounting);
    let largest = rows.iter().map(|(_, rate)| rate.unsigned_abs()).max().unwrap_or(0);
    let shown = rows.iter().filter(|(name, rate)| rate.unsigned_abs() > largest / 50 || *name == "unexplained");
    shown.map(|(name, rate)| format!("{name} {:+}", Bytes(*rate as f64))).collect::<Vec<_>>().join(", ")
}

fn charts(report: &Report) -> String {
    shown_charts(report).join("     ")
}

/// The charts are of the main process, where a worker's leak does not show.
fn shown_charts(report: &Report) -> Vec<String> {
    let findings = |memory| report.findings.iter().filter(move |finding| finding.memory == memory);
    let matters =
        |course: &&Course| findings(course.memory).next().is_some() || course.bytes.iter().any(|size| *size >= 1 << 20);
    let with_scope = |course: &Course| {
        let scope = match (report.ranks.len(), report.ranks.iter().any(|rank| rank.workers > 0)) {
            (..=1, false) => String::new(),
            (..=1, true) => ", not counting the workers".into(),
            (ranks, _) => format!(", in one process of {ranks}"),
        };
        chart(course) + &scope
    };
    report.memories.iter().filter(matters).take(MOST_CHARTS).map(with_scope).collect()
}

/// The warm-up is left out.
pub fn chart(course: &Course) -> String {
    let skipped = usize::from(course.bytes.len() > 2);
    let (axis, sizes) = (&course.iterations[skipped..], &course.bytes[skipped..]);
    let (Some(&first), Some(&last)) = (sizes.first(), sizes.last()) else { return String::new() };
    let (low, high) = range(sizes);
    let (from, to) = (Bytes::of(first), Bytes::of(last));
    let change = if high - low <= high / 200 { format!("steady at {to}") } else { format!("{from} -> {to}") };
    let measure = if course.memory == Memory::Host { "resident" } else { "live" };
    format!("{}  {}  {change} {measure}", course.memory, sparkline(axis, sizes))
}

/// Changes under a fiftieth of the size look flat.
pub(super) fn sparkline(axis: &[f64], sizes: &[u64]) -> String {
    let (low, high) = range(sizes);
    let columns = sizes.len().min(SPARKLINE_WIDTH);
    let bar = |column: usize| {
        let position = axis[0] + (axis[axis.len() - 1] - axis[0]) * column as f64 / (columns - 1).max(1) as f64;
        let size = sizes[axis.partition_point(|x| *x < position - 1e-9).min(sizes.len() - 1)];
        ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█']
            [((size - low) as f64 / (high - low).max(high / 50).max(1) as f64 * 7.0).round() as usize]
    };
    (0..columns).map(bar).collect()
}

fn range(sizes: &[u64]) -> (u64, u64) {
    sizes.iter().fold((u64::MAX, 0), |(low, high), size| (low.min(*size), high.max(*size)))
}
