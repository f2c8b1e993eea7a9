//! The sentences that the terminal, the page and the Markdown report share.

use memcreep_format::{Limit, Memory};

use super::place;
use crate::analysis::accounting::Accounting;
use crate::analysis::growth::Pattern;
use crate::analysis::phases::Role;
use crate::analysis::thresholds::{LASTING_SECONDS, NEGLIGIBLE, NOTABLE, SUBSTANTIAL, part};
use crate::report::answer::{Finding, Markers, Peak, Phase, Report, Verdict, limits};
use crate::store::launch::Ending;
use crate::symbols::Line;
use crate::units::{Bytes, counted, duration, grouped, roughly};

/// The answer in one sentence.
pub fn title(report: &Report) -> String {
    match (report.post_mortem(), report.findings.first()) {
        (Some(story), _) => story.headline.clone(),
        (None, Some(finding)) => headline(finding, report.ranks.len()),
        (None, None) if report.verdict == Verdict::Clean => capitalised(no_leak(report)),
        (None, None) => "Inconclusive.".into(),
    }
}

/// Nothing once the memory has run out.
pub fn forecast(report: &Report) -> Option<String> {
    let has_room = report.oom.is_none() && report.ending != Some(Ending::OutOfMemory);
    let (forecast, finding) = report.forecast.filter(|_| has_room).zip(report.findings.first())?;
    let time = duration(forecast.seconds);
    let when = match finding.unit.as_str() {
        "second" => format!("about {time}"),
        unit => format!("{} (about {time})", counted(roughly(forecast.iterations), unit)),
    };
    let limit = match forecast.limited_by {
        Limit::Machine | Limit::Card => String::new(),
        other => format!(" That is at {}, {}.", Bytes::of(forecast.limit), limits::name(other)),
    };
    Some(format!("At this rate it is full in {when}.{limit}"))
}

/// `host 480 MiB live in epoch 6, with 400 MiB from train.py:4`
pub fn peak(peak: &Peak) -> String {
    let largest = peak.largest.as_ref().map(|it| format!("{} from {}", Bytes::of(it.bytes), place(&it.line)));
    let imports =
        (peak.imported > part(SUBSTANTIAL, peak.bytes)).then(|| format!("{} from imports", Bytes::of(peak.imported)));
    let parts =
        largest.into_iter().chain(imports).reduce(|a, b| format!("{a} and {b}")).map(|it| format!(", with {it}"));
    format!("{} {} live {}{}", peak.memory, Bytes::of(peak.bytes), peak.when, parts.unwrap_or_default())
}

/// The peaks that a person would mention. One that is only imports says nothing of the job.
pub fn peaks(report: &Report) -> impl Iterator<Item = &Peak> {
    report
        .peaks
        .iter()
        .filter(|it| it.bytes.saturating_sub(it.imported) >= part(NEGLIGIBLE, it.bytes).max(NOTABLE as u64))
}

/// `8 items when counted, +1 per epoch; float32[64, 512]`
pub fn holder_facts(finding: &Finding) -> Option<String> {
    let items = finding.items.map(|items| match finding.items_per_iteration.filter(|gain| *gain > 0.0) {
        Some(gain @ ..0.1) => {
            format!(
                "{} when counted, +1 in {}",
                counted(items, "item"),
                counted(gain.recip().round() as u64, &finding.unit)
            )
        }
        Some(gain @ ..0.95) => format!("{} when counted, +{gain:.2} per {}", counted(items, "item"), finding.unit),
        Some(gain) => {
            format!("{} when counted, +{} per {}", counted(items, "item"), grouped(gain.round() as u64), finding.unit)
        }
        None => counted(items, "item"),
    });
    let tensor = finding.tensor.as_ref().map(|tensor| {
        let device = if tensor.device.is_empty() { String::new() } else { format!(" on {}", tensor.device) };
        format!("{}{:?}{device}", tensor.dtype, tensor.shape)
    });
    items.into_iter().chain(tensor).reduce(|items, tensor| format!("{items}; {tensor}"))
}

/// What emptying the holder would do, and what it had before memcreep attached, where those are known.
pub fn retention(finding: &Finding) -> impl Iterator<Item = String> {
    let percent = finding.retained_share.map(|share| format!("{:.0}%", share * 100.0));
    let alone = match &finding.also_held_by[..] {
        [] => percent.map(|percent| format!("It alone retains {percent} of this growth.")),
        others => {
            let alone = percent.map(|percent| format!(", so emptying the first alone frees {percent}"));
            Some(format!("Also held by {}{}.", others.join(" and "), alone.unwrap_or_default()))
        }
    };
    let before = finding.bytes_before.map(|before| {
        let [before, seen] = [before, finding.bytes_added].map(Bytes::of);
        format!("By its length it had about {before} before memcreep attached. {seen} more were seen to pile up.")
    });
    alone.into_iter().chain(before)
}

pub fn certainty(line: &Line) -> Option<&'static str> {
    line.observed.map(|observed| if observed { "seen" } else { "inferred" })
}

pub fn markers(markers: &Markers) -> Option<String> {
    let count = counted(markers.counted, &markers.unit);
    // A fast loop's last iterations have no dump, and a job that was cut short has no final count.
    let is_exact = (markers.dumps as u64 == markers.counted || markers.is_final) && !markers.was_found;
    let count = if is_exact { count } else { format!("At least {count}") };
    Some(match (markers.source, &markers.at) {
        ("exit", _) => return None,
        ("loop", Some(line)) if markers.counts_calls => format!("{count}, marked at the function in {}.", place(line)),
        ("loop", Some(line)) => format!("{count}, marked at the loop in {}.", place(line)),
        ("explicit", Some(line)) => format!("{count}, marked by the call in {}.", place(line)),
        ("explicit", None) => format!("{count}, marked by the program."),
        (source, _) => {
            format!("{} by {source} over {}.", counted(markers.dumps as u64, "dump"), duration(markers.seconds))
        }
    })
}

/// The parts of the resident size's growth, with their names.
pub fn accounts(accounting: &Accounting) -> [(&'static str, i64); 9] {
    [
        ("live heap", accounting.heap),
        ("Python objects", accounting.python_objects),
        ("free in the allocator", accounting.allocator_free),
        ("mappings", accounting.mappings),
        ("shared memory", accounting.shared),
        ("copied in workers", accounting.copied),
        ("mapped files", accounting.files),
        ("memcreep", accounting.memcreep),
        ("unexplained", accounting.unexplained),
    ]
}

/// The place, extent and verdict of each phase that a person would count as one. Nothing for a job of one phase.
pub fn phases(report: &Report) -> Vec<[String; 3]> {
    const MOST: usize = 6;
    let total: f64 = report.phases.iter().map(|phase| phase.seconds).sum();
    let matters = |phase: &&Phase| phase.verdict == Verdict::Leak || phase.role == Role::Main;
    // On a busy machine, a job's start and end are long enough to get a few of the timer's markers.
    let is_gap = |it: &Phase| it.at.is_none() && it.verdict != Verdict::Leak && it.seconds < LASTING_SECONDS;
    let is_shown = |it: &&Phase| matters(it) || it.seconds >= total / 100.0 && !is_gap(it);
    let mut shown: Vec<_> = report.phases.iter().filter(is_shown).collect();
    while shown.len() > MOST {
        let least = (0..shown.len()).min_by_key(|at| (matters(&shown[*at]), (shown[*at].seconds * 1e6) as u64));
        shown.remove(least.unwrap_or(0));
    }
    let row = |phase: &&Phase| {
        let outcome = match (phase.verdict, phase.role) {
            (Verdict::Leak, _) => "leaks",
            (Verdict::Inconclusive, _) => "too short to judge",
            (_, Role::SetUp) if phase.growth > Pattern::Level => "set-up",
            _ => "no leak",
        };
        let at = phase.at.as_ref().map_or("outside any loop".into(), place);
        [at, counted(phase.iterations, &phase.unit), outcome.into()]
    };
    shown.iter().filter(|_| shown.len() > 1).map(row).collect()
}

/// What the verdict rests on, how the job ended, and every caveat.
pub fn notes(report: &Report) -> Vec<String> {
    let facts = [report.markers.as_ref().and_then(markers), report.ending.and_then(ending)];
    let skipped = report.problems.iter().map(|problem| format!("Skipped {problem}"));
    let phases = phases(report).into_iter().map(|[at, extent, outcome]| format!("Phase: {at}, {extent}, {outcome}."));
    let kinds = super::kinds::rows(report)
        .into_iter()
        .map(|[name, count, outcome]| format!("Processes: {name}, {count}, {outcome}."));
    let phases = phases.chain(kinds);
    let peaks = peaks(report).map(|one| format!("Peak: {}.", peak(one)));
    facts.into_iter().flatten().chain(phases).chain(peaks).chain(report.notes.iter().cloned()).chain(skipped).collect()
}

/// Of Python, the imported packages and memcreep.
pub fn versions(report: &Report) -> Vec<(&str, &str)> {
    let python = report.python.as_deref().map(|version| ("Python", version));
    let packages = report.packages.iter().filter(|(name, _)| *name != "memcreep");
    let packages = packages.map(|(name, version)| (name.as_str(), version.as_str()));
    python.into_iter().chain(packages).chain([("memcreep", env!("CARGO_PKG_VERSION"))]).collect()
}

pub fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// `cuda:0 leaks 8.0 MiB per epoch.`
pub fn headline(finding: &Finding, ranks: usize) -> String {
    let memory = match finding.memory {
        Memory::Cuda(_) => finding.memory.to_string(),
        other => format!("{other} memory"),
    };
    let workers = match finding.workers {
        0 => String::new(),
        1 => " in 1 worker".into(),
        many => format!(" in {many} workers together"),
    };
    let ranks = match (finding.rank, finding.ranks.len()) {
        (Some(rank), 1) if ranks > 1 => format!(" on rank {rank} alone"),
        (Some(rank), count) if ranks > 1 => format!(" on {count} of {ranks} ranks, fastest on rank {rank}"),
        _ => String::new(),
    };
    format!("{memory} leaks {} per {}{workers}{ranks}.", Bytes::of(finding.bytes_per_iteration), finding.unit)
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

/// `no leak`, and what that covers if it is not everything.
pub fn no_leak(report: &Report) -> &'static str {
    let sees_a_card = report.memories.iter().any(|course| course.memory.is_device());
    match (report.unseen_devices.is_empty(), sees_a_card) {
        (true, _) => "no leak.",
        (false, false) => "no leak on the host, which is all that was seen.",
        (false, true) => "no leak on the host or in CUDA, which is all that was seen.",
    }
}
