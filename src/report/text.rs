//! The report for a terminal: the answer first, on one screen.

use std::path::Path;

use memcreep_format::Memory;

use super::{Page, oom, place};
use crate::analysis::accounting::Accounting;
use crate::analysis::finding::{Finding, Line};
use crate::analysis::process::{Course, Markers};
use crate::analysis::{Report, Verdict};
use crate::store::launch::Ending;
use crate::units::{Bytes, counted, duration, grouped, roughly};

const MOST_FINDINGS: usize = 3;
const MOST_PROBLEMS: usize = 5;
const SPARKLINE_WIDTH: usize = 16;

pub fn render(report: &Report, run: &Path) -> String {
    let mut page = Page::default();
    oom::render(&mut page, report);
    match report.verdict {
        Verdict::Leak => leaks(&mut page, report),
        Verdict::Clean => page.line(format!("memcreep: no leak.  {}", charts(report))),
        Verdict::Inconclusive if report.oom.is_some() => {}
        Verdict::Inconclusive => {
            page.wrapped("memcreep: ", &format!("inconclusive. {}", report.reason.as_deref().unwrap_or_default()))
        }
    }
    let sentences = [
        report.markers.as_ref().and_then(markers),
        report.ending.and_then(ending),
        Some(format!("Saved in {}", run.display())),
    ];
    page.line(format!("  {}", sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")));
    report.notes.iter().for_each(|note| page.line(format!("  Note: {note}")));
    report.problems.iter().take(MOST_PROBLEMS).for_each(|problem| page.line(format!("  Skipped {problem}")));
    if report.problems.len() > MOST_PROBLEMS {
        page.line(format!("  Skipped {} more.", counted((report.problems.len() - MOST_PROBLEMS) as u64, "file")));
    }
    page.into_text()
}

fn leaks(page: &mut Page, report: &Report) {
    for (index, finding) in report.findings.iter().take(MOST_FINDINGS).enumerate() {
        let headline = headline(finding, report.ranks.len());
        match report.forecast.filter(|_| report.oom.is_none()) {
            _ if index > 0 => page.line(format!("Also, {headline}")),
            Some(forecast) if finding.unit == "second" => {
                page.line(format!(
                    "memcreep: {headline} At this rate it is full in about {}.",
                    duration(forecast.seconds)
                ));
            }
            Some(forecast) => {
                let (iterations, time) =
                    (counted(roughly(forecast.iterations), &finding.unit), duration(forecast.seconds));
                page.line(format!("memcreep: {headline} At this rate it is full in {iterations} (about {time})."));
            }
            None => page.line(format!("memcreep: {headline}")),
        }
        page.line("");
        details(page, finding);
        page.line("");
    }
    if report.findings.len() > MOST_FINDINGS {
        page.line(format!("  {} in --json.", counted((report.findings.len() - MOST_FINDINGS) as u64, "smaller leak")));
    }
    page.line(format!("  {}", charts(report)));
    let on_host = report.findings.iter().find(|finding| !matches!(finding.memory, Memory::Cuda(_)));
    if let Some((accounting, finding)) = report.accounting.as_ref().zip(on_host) {
        page.wrapped(
            &format!("  resident memory, {:+} per {}: ", Bytes(accounting.resident as f64), finding.unit),
            &parts(accounting),
        );
    }
}

/// `cuda:0 leaks 8.0 MiB per epoch.`
pub fn headline(finding: &Finding, ranks: usize) -> String {
    let memory = match finding.memory {
        Memory::Cuda(_) => finding.memory.to_string(),
        other => format!("{other} memory"),
    };
    let workers =
        if finding.workers > 0 { format!(" in {}", counted(finding.workers.into(), "worker")) } else { String::new() };
    let ranks = match (finding.rank, finding.ranks.len()) {
        (Some(rank), 1) if ranks > 1 => format!(" on rank {rank} alone"),
        (Some(rank), count) if ranks > 1 => format!(" on {count} of {ranks} ranks, fastest on rank {rank}"),
        _ => String::new(),
    };
    format!("{memory} leaks {} per {}{workers}{ranks}.", Bytes::of(finding.bytes_per_iteration), finding.unit)
}

fn details(page: &mut Page, finding: &Finding) {
    let first = finding.allocated_at.first();
    let width = finding.kept_at.iter().chain(first).map(|line| place(line).chars().count()).max().unwrap_or(0);
    let quoted = |line: &Line| {
        let function = line.function.as_ref().filter(|_| line.line.is_some()).map(|function| format!("in {function}"));
        format!("{:width$}   {}", place(line), line.source.clone().or(function).unwrap_or_default())
    };
    if let Some(line) = &finding.kept_at {
        page.line(label("kept at") + &quoted(line));
    }
    if let Some(holder) = &finding.held_by {
        page.line(format!("{}{holder}{}", label("held by"), aside(holder_facts(finding))));
    }
    if let Some(line) = first {
        let others = finding.allocated_at.len() as u64 - 1;
        let share = line
            .bytes_per_iteration
            .filter(|_| others > 0)
            .map(|rate| format!("{} per {}, and {}", Bytes::of(rate), finding.unit, counted(others, "more line")));
        let facts = share.into_iter().chain(line.driven.then(|| "by other threads, while this line ran".to_owned()));
        page.line(format!("{}{}{}", label("allocated at"), quoted(line).trim_end(), aside(facts.collect())));
    }
    page.wrapped(&label("cause"), &finding.explanation);
    finding.fix.iter().for_each(|fix| page.wrapped(&label("fix"), fix));
}

fn holder_facts(finding: &Finding) -> Vec<String> {
    let items = finding.items.map(|items| match finding.items_per_iteration.filter(|gain| *gain > 0.0) {
        Some(gain @ ..0.95) => format!("{}, +{gain:.2} per {}", counted(items, "item"), finding.unit),
        Some(gain) => format!("{}, +{} per {}", counted(items, "item"), grouped(gain.round() as u64), finding.unit),
        None => counted(items, "item"),
    });
    let tensor = finding.tensor.as_ref().map(|tensor| {
        let device = if tensor.device.is_empty() { String::new() } else { format!(" on {}", tensor.device) };
        format!("{}{:?}{device}", tensor.dtype, tensor.shape)
    });
    items.into_iter().chain(tensor).collect()
}

pub fn label(name: &str) -> String {
    format!("  {name:<14}")
}

fn aside(facts: Vec<String>) -> String {
    if facts.is_empty() { String::new() } else { format!("   ({})", facts.join("; ")) }
}

fn parts(accounting: &Accounting) -> String {
    let rows = accounting.rows();
    let largest = rows.iter().map(|(_, rate)| rate.unsigned_abs()).max().unwrap_or(0);
    let shown = rows.iter().filter(|(name, rate)| rate.unsigned_abs() > largest / 50 || *name == "unexplained");
    shown.map(|(name, rate)| format!("{name} {:+}", Bytes(*rate as f64))).collect::<Vec<_>>().join(", ")
}

fn charts(report: &Report) -> String {
    let leaks = |course: &&Course| report.findings.iter().any(|finding| finding.memory == course.memory);
    let shown =
        report.memories.iter().filter(|course| leaks(course) || course.bytes.iter().any(|size| *size >= 1 << 20));
    shown.take(4).map(chart).collect::<Vec<_>>().join("     ")
}

/// The warm-up is left out, and changes under a fiftieth of the size look flat.
pub fn chart(course: &Course) -> String {
    let skipped = usize::from(course.bytes.len() > 2);
    let (axis, sizes) = (&course.iterations[skipped..], &course.bytes[skipped..]);
    let (Some(&first), Some(&last)) = (sizes.first(), sizes.last()) else { return String::new() };
    let (low, high) = sizes.iter().fold((u64::MAX, 0), |(low, high), size| (low.min(*size), high.max(*size)));
    let columns = sizes.len().min(SPARKLINE_WIDTH);
    let bar = |column: usize| {
        let position = axis[0] + (axis[axis.len() - 1] - axis[0]) * column as f64 / (columns - 1).max(1) as f64;
        let size = sizes[axis.partition_point(|x| *x < position - 1e-9).min(sizes.len() - 1)];
        ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█']
            [((size - low) as f64 / (high - low).max(high / 50).max(1) as f64 * 7.0).round() as usize]
    };
    let bars: String = (0..columns).map(bar).collect();
    let (from, to) = (Bytes::of(first), Bytes::of(last));
    let change = if high - low <= high / 200 { format!("steady at {to}") } else { format!("{from} -> {to}") };
    format!("{}  {bars}  {change}", course.memory)
}

fn markers(markers: &Markers) -> Option<String> {
    let count = counted(markers.iterations, &markers.unit);
    // A fast loop's last iterations have no dump.
    let count = if markers.dumps as u64 == markers.iterations { count } else { format!("At least {count}") };
    Some(match (markers.source, &markers.at) {
        ("exit", _) => return None,
        ("loop", Some(line)) => format!("{count}, marked at the loop in {}.", place(line)),
        ("explicit", Some(line)) => format!("{count}, marked by the call in {}.", place(line)),
        ("explicit", None) => format!("{count}, marked by the program."),
        (source, _) => {
            format!("{} by {source} over {}.", counted(markers.dumps as u64, "dump"), duration(markers.seconds))
        }
    })
}

pub fn ending(ending: Ending) -> Option<String> {
    Some(match ending {
        Ending::Exit(0) => return None,
        Ending::Exit(code) => format!("The job exited with status {code}."),
        Ending::OutOfMemory => "The job was killed, probably by the kernel for lack of memory.".into(),
        Ending::Signal(signal) => {
            let names = [
                (libc::SIGKILL, "KILL"),
                (libc::SIGTERM, "TERM"),
                (libc::SIGINT, "INT"),
                (libc::SIGSEGV, "SEGV"),
                (libc::SIGABRT, "ABRT"),
            ];
            let name = names.iter().find(|(known, _)| *known == signal).map(|(_, name)| format!(" (SIG{name})"));
            format!("The job was killed by signal {signal}{}.", name.unwrap_or_default())
        }
    })
}
