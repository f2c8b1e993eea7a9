//! The report for a bug tracker. Text from the job is in code spans or escaped, so it is never markup or a mention.

use crate::analysis::diff::Difference;
use crate::report::answer::{Finding, Report, Verdict};
use crate::report::comparison::{self, Comparison};
use crate::report::quoting::split_evidence;
use crate::report::tracks::{StackGrowth, frame_place};
use crate::report::{Page, dump, place, printable, text, wording};
use crate::symbols::Line;
use crate::units::Bytes;

pub fn render(report: &Report) -> String {
    let mut page = Page::default();
    page.line(format!("## memcreep: {}", prose(&wording::title(report))));
    if let Some(oom) = report.post_mortem() {
        page.line("");
        page.line(format!("- **Cause:** {}", sentence(&oom.explanation)));
        for (name, evidence) in &oom.evidence {
            let (words, source) = split_evidence(evidence);
            let lead =
                if name.is_empty() { "  -".into() } else { format!("- **{}:**", prose(&wording::capitalised(name))) };
            page.line(format!("{lead} {} {}", prose(words), source.map(code).unwrap_or_default()));
        }
        page.line(format!("- **Fix:** {}", sentence(&oom.fix)));
    }
    let reason =
        report.reason.clone().filter(|_| report.verdict == Verdict::Inconclusive && report.post_mortem().is_none());
    for remark in wording::forecast(report).into_iter().chain(reason) {
        page.line("");
        page.line(prose(&remark));
    }
    for (index, one) in report.findings.iter().enumerate() {
        if index > 0 || report.post_mortem().is_some() {
            heading(&mut page, &prose(&wording::headline(one, report.ranks.len())));
        } else {
            page.line("");
        }
        finding(&mut page, one);
    }
    memories(&mut page, report);
    environment(&mut page, report);
    page.into_text()
}

/// For a library's maintainers: the same, with the native frames of the stacks that grew the most.
pub fn bug_report(report: &Report, stacks: &[StackGrowth]) -> String {
    const MOST_STACKS: usize = 3;
    const MOST_FRAMES: usize = 60;
    let mut page = Page::default();
    for stack in stacks.iter().filter(|stack| stack.growth > 0).take(MOST_STACKS) {
        heading(&mut page, &format!("{} added to {} by this stack", Bytes(stack.growth as f64), stack.memory));
        // An indented block has no fence for a frame's name to close.
        for frame in stack.frames.iter().take(MOST_FRAMES) {
            page.line(format!("    {}", printable(&format!("{} ({})", frame.function, frame_place(frame)))));
        }
    }
    render(report) + &page.into_text()
}

/// What became of each leak and peak. Of two single dumps, only their totals.
pub fn diff(runs: Option<&Comparison>, difference: &Difference) -> String {
    let mut page = Page::default();
    page.line(format!("## memcreep: {}", prose(&runs.map_or("two dumps".into(), comparison::wording::title))));
    page.line("");
    if let Some(runs) = runs {
        page.line("| Change | What | Before | After | Where |");
        page.line("|---|---|--:|--:|---|");
        for row in comparison::wording::rows(runs) {
            let cells = [comparison::wording::word(row.fate), &row.what, &row.before, &row.after, &row.place];
            page.line(format!("| {} |", cells.map(prose).join(" | ")));
        }
        page.line("");
        runs.notes.iter().for_each(|note| page.line(format!("- {}", prose(note))));
    }
    let [before, after] = [&difference.before, &difference.after].map(|marker| prose(&dump::moment(marker)));
    for (memory, change) in difference.net_changes() {
        page.line(format!("- {memory}, from {before} to {after}: {}", dump::net(change)));
    }
    for (package, versions) in &difference.packages {
        let [before, after] = versions.each_ref().map(|version| prose(version.as_deref().unwrap_or("not imported")));
        page.line(format!("- {}: {before} to {after}", prose(package)));
    }
    page.into_text()
}

fn finding(page: &mut Page, finding: &Finding) {
    for (name, line) in [("Kept at", finding.kept_at.as_ref()), ("Stored at", finding.stored_inside())] {
        let Some(line) = line else { continue };
        let certainty = wording::certainty(line).map(|word| format!(" ({word})"));
        page.line(format!("- **{name}:** {}{}", quoted(line), certainty.unwrap_or_default()));
    }
    if let Some(holder) = &finding.held_by {
        let facts = wording::holder_facts(finding).map(|facts| format!(" ({})", prose(&facts)));
        page.line(format!("- **Held by:** {}{}", code(holder), facts.unwrap_or_default()));
        wording::retention(finding).for_each(|sentence| page.line(format!("  {}", prose(&sentence))));
    }
    finding.made_inside().inspect(|line| page.line(format!("- **Made at:** {}", quoted(line))));
    for line in &finding.allocated_at {
        let rate = line.bytes_per_iteration.map(|rate| format!(" ({} per {})", Bytes::of(rate), prose(&finding.unit)));
        page.line(format!("- **Allocated at:** {}{}", quoted(line), rate.unwrap_or_default()));
    }
    page.line(format!("- **Cause:** {}", sentence(&finding.explanation)));
    finding.fix.iter().for_each(|fix| page.line(format!("- **Fix:** {}", sentence(fix))));
}

fn memories(page: &mut Page, report: &Report) {
    if report.memories.iter().any(|course| course.bytes.len() > 1) {
        heading(page, "Memory");
        page.line("```text");
        report.memories.iter().for_each(|course| page.line(text::chart(course)));
        page.line("```");
    }
    if let Some((accounting, markers)) = report.accounting.as_ref().zip(report.markers.as_ref()) {
        page.line("");
        page.line(format!("| Resident memory | Per {} |", prose(&markers.unit)));
        page.line("|---|--:|");
        let rows = wording::accounts(accounting).into_iter().filter(|(_, rate)| *rate != 0);
        for (name, rate) in rows.chain([("**all**", accounting.resident)]) {
            page.line(format!("| {name} | {:+} |", Bytes(rate as f64)));
        }
    }
}

fn environment(page: &mut Page, report: &Report) {
    heading(page, "Environment");
    page.line(format!("- Command: {}", code(&report.command.to_string())));
    wording::notes(report).iter().for_each(|remark| page.line(format!("- {}", prose(remark))));
    page.line("");
    page.line("| Package | Version |");
    page.line("|---|---|");
    for (package, version) in wording::versions(report) {
        page.line(format!("| {} | {} |", prose(package), prose(version)));
    }
}

fn heading(page: &mut Page, title: &str) {
    page.line("");
    page.line(format!("### {title}"));
    page.line("");
}

fn quoted(line: &Line) -> String {
    [place(line).as_str()].into_iter().chain(line.code()).map(code).collect::<Vec<_>>().join(" ")
}

/// A code span, fenced by more backticks than the text has in a row.
fn code(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let padding = if text.contains('`') || text.is_empty() { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// A sentence, in which `backticks` mark code.
fn sentence(text: &str) -> String {
    if text.matches('`').count() % 2 == 1 || text.contains("``") {
        return prose(text);
    }
    let part = |(index, part): (usize, &str)| if index % 2 == 1 { code(part) } else { prose(part) };
    let parts: Vec<_> = text.split('`').enumerate().map(part).collect();
    // Two spans that touch would be read as one longer fence.
    let touch = parts.windows(2).any(|pair| pair[0].ends_with('`') && pair[1].starts_with('`'));
    parts.join(if touch { " " } else { "" })
}

/// Trackers find mentions, references and addresses even in escaped text, so those words become code.
fn prose(text: &str) -> String {
    let word = |word: &str| {
        if word.contains(['@', '#']) || word.contains("://") || word.contains("www.") {
            return code(word).replace('|', "\\|");
        }
        word.chars().flat_map(|c| "\\`*_[]<>|~&$".contains(c).then_some('\\').into_iter().chain([c])).collect()
    };
    printable(text).split(' ').map(word).collect::<Vec<_>>().join(" ")
}
