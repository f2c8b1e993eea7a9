//! The top of the page: the verdict, and each finding with its lines and its fix.

use memcreep_format::{Failure, Segment};

use super::markup::{Html, bar, element, fixed, leaf, prose, text};
use crate::report::answer::{Finding, Report, Verdict};
use crate::report::patch::{Cure, Row};
use crate::report::quoting::{Quoting, split_evidence};
use crate::report::tracks::Track;
use crate::report::{place, short_path, wording, wording::headline};
use crate::symbols::Line;
use crate::units::Bytes;

const MOST_SEGMENTS: usize = 6;

pub fn render(report: &Report, tracks: &[Track], quoting: Quoting) -> Html {
    let (opening, summary) = match report.verdict {
        _ if report.post_mortem().is_some() => ("section id=answer class=bad", None),
        Verdict::Leak => ("section id=answer class=bad", wording::forecast(report)),
        Verdict::Clean => ("section id=answer class=good", report.markers.as_ref().and_then(wording::markers)),
        Verdict::Inconclusive => ("section id=answer class=unsure", report.reason.clone()),
    };
    let mut parts = vec![leaf("h1", wording::title(report))];
    parts.extend(summary.map(|summary| leaf("p class=summary", summary)));
    parts.extend(post_mortem(report, tracks));
    for (index, one) in report.findings.iter().enumerate() {
        let (title, card) = (headline(one, report.ranks.len()), finding(one, quoting));
        let same_holder = |earlier: &Finding| earlier.held_by.is_some() && earlier.held_by == one.held_by;
        if report.findings[..index].iter().any(same_holder) {
            let summary = leaf("summary", format!("Also, {} through the same holder.", title.trim_end_matches('.')));
            parts.push(element("details class=also", [summary, card]));
        } else if index > 0 {
            parts.extend([leaf("h2", format!("Also, {title}")), card]);
        } else {
            parts.extend(report.post_mortem().map(|_| leaf("h2", title)).into_iter().chain([card]));
        }
    }
    element(opening, parts)
}

fn finding(finding: &Finding, quoting: Quoting) -> Html {
    let mut words = vec![fact("What is wrong", prose(&finding.explanation))];
    words.extend(finding.fix.as_deref().map(|sentence| fix(sentence, &finding.cure)));
    words.extend(finding.held_by.as_ref().map(|holder| {
        let facts = wording::holder_facts(finding).into_iter().chain(wording::retention(finding));
        let facts = facts.map(|facts| leaf("div class=quiet", facts));
        fact("Held by", [leaf("code class=holder", holder), path(finding)].into_iter().chain(facts).collect())
    }));
    let rate = |line: &Line| {
        let rate = line.bytes_per_iteration.map(|rate| format!("{} per {}", Bytes::of(rate), finding.unit));
        rate.unwrap_or_default() + if line.driven { ", by other threads while this line ran" } else { "" }
    };
    let first = finding.allocated_at.first();
    let is_both = finding.kept_at.as_ref().zip(first).is_some_and(|(kept, first)| place(kept) == place(first));
    let kept = finding
        .kept_at
        .iter()
        .filter(|_| !is_both)
        .map(|line| source("Kept at", line, wording::certainty(line).unwrap_or_default(), quoting));
    let title = if is_both { "Allocated and kept at" } else { "Allocated at" };
    let allocated = first.map(|line| source(title, line, &rate(line), quoting));
    let others = finding.allocated_at.iter().skip(1).map(|line| {
        let code = line.code().into_iter().map(|source| leaf("code", source));
        element("div class=other", [text(format!("and {}, {} ", place(line), rate(line)))].into_iter().chain(code))
    });
    let stored =
        finding.stored_inside().map(|it| source("Stored at", it, wording::certainty(it).unwrap_or_default(), quoting));
    let made = finding.made_inside().map(|line| source("Made at", line, &rate(line), quoting));
    let called = finding.called_at.iter().map(|line| source("Called at", line, "", quoting));
    card(words, stored.into_iter().chain(made).chain(kept).chain(allocated).chain(others).chain(called).collect())
}

/// The way from the root to the memory, with the holder marked by the share that it retains.
fn path(finding: &Finding) -> Html {
    let (steps, to_holder) = &finding.holder_steps;
    let step = |(index, step): (usize, &String)| match finding.retained_share.filter(|_| index + 1 == *to_holder) {
        Some(share) => element(
            "li class=holds",
            [leaf("code", step), bar("grew", share), leaf("small", format!("retains {:.0}%", share * 100.0))],
        ),
        None if index + 1 == *to_holder => element("li class=holds", [leaf("code", step)]),
        None => element("li", [leaf("code", step)]),
    };
    let memory = leaf("li class=memory", format!("{} so far", Bytes::of(finding.bytes_added)));
    element("ol class=path aria-label='The path from its root'", steps.iter().enumerate().map(step).chain([memory]))
}

fn source(title: &str, line: &Line, aside: &str, quoting: Quoting) -> Html {
    let caption = [leaf("b", title), leaf("code", place(line)), leaf("span class=quiet", aside)];
    let row = |(number, code): (u32, String)| {
        let opening = if Some(number) == line.line { "mark" } else { "span" };
        element(opening, [leaf("i", number), text(code)])
    };
    let rows: Vec<_> = quoting.excerpt(line).into_iter().map(row).collect();
    let listing = (!rows.is_empty()).then(|| element("pre", rows));
    element("figure", [element("figcaption", caption)].into_iter().chain(listing))
}

fn post_mortem(report: &Report, tracks: &[Track]) -> Option<Html> {
    let story = report.post_mortem()?;
    let words = vec![fact("What is wrong", prose(&story.explanation)), fix(&story.fix, &report.cure_of_holders())];
    let evidence = story.evidence.iter().map(|(name, evidence)| {
        let (words, source) = split_evidence(evidence);
        let source = source.map(|source| element("div", [leaf("code", source)]));
        fact(&wording::capitalised(name), [prose(words)].into_iter().chain(source).collect())
    });
    let mut failures = tracks.iter().filter_map(|track| track.failure.as_ref()?.failure.as_ref());
    let oom = report.oom.as_ref().filter(|oom| oom.cause == "fragmentation");
    let failure = oom.and_then(|oom| failures.find(|it| (it.memory, it.requested) == (oom.memory, oom.requested)));
    let picture = failure.and_then(segments);
    Some(card(words, picture.into_iter().chain([element("dl class=evidence", evidence)]).collect()))
}

/// The request beside the segments that could not take it, to one scale. The dump has sizes, not positions.
fn segments(failure: &Failure) -> Option<Html> {
    let shown = &failure.segments[..failure.segments.len().min(MOST_SEGMENTS)];
    let scale = shown.iter().map(|segment| segment.bytes).max()?.max(failure.requested) as f64;
    let row = |label: String, bars: Vec<Html>| element("div class=segment", [leaf("div", label), element("div", bars)]);
    let segment = |segment: &Segment| {
        let live = segment.blocks.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
        let rest = segment.bytes.saturating_sub(live).saturating_sub(segment.largest_gap);
        let [size, used, gap] = [segment.bytes, live, segment.largest_gap].map(Bytes::of);
        let parts = [("gap", segment.largest_gap), ("live", live), ("free", rest)];
        let bars =
            parts.into_iter().filter(|(_, bytes)| *bytes > 0).map(|(class, bytes)| bar(class, bytes as f64 / scale));
        row(format!("A segment of {size}: {used} in use, largest gap {gap}"), bars.collect())
    };
    let request = bar("request", failure.requested as f64 / scale);
    let request = row(format!("The request: {} in one piece", Bytes::of(failure.requested)), vec![request]);
    let key = fixed(
        "<div class=key><span class='bar gap'></span>largest gap <span class='bar live'></span>in use \
         <span class='bar free'></span>smaller gaps</div>",
    );
    Some(element("figure", [request].into_iter().chain(shown.iter().map(segment)).chain([key])))
}

fn card(words: Vec<Html>, evidence: Vec<Html>) -> Html {
    element("article", [element("dl", words), element("div", evidence)])
}

fn fact(name: &str, content: Html) -> Html {
    element("div", [leaf("dt", name), element("dd", [content])])
}

fn fix(sentence: &str, cure: &Cure) -> Html {
    let row = |Row { number, is_new, text: code }| {
        let (opening, sign) = if is_new { ("ins", '+') } else { ("del", '-') };
        element(opening, [leaf("i", number), text(format!("{sign} {code}"))])
    };
    let edits = cure.files.iter().map(|file| {
        let caption = element("figcaption", [leaf("b", "Edit"), leaf("code", short_path(&file.path))]);
        element("figure class=edit", [caption, element("pre", file.rows().into_iter().map(row))])
    });
    element("div class=fix", [leaf("dt", "What to change"), element("dd", [prose(sentence)].into_iter().chain(edits))])
}
