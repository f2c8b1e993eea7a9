//! The page's fixed tables: where resident memory went, the ranks, and what was run.

use std::collections::BTreeSet;

use memcreep_format::Memory;

use super::markup::{Html, bar, element, leaf, sparkline, text};
use crate::analysis::thresholds::NOTABLE;
use crate::report::answer::{Peak, RankSummary, Report, Share};
use crate::report::{place, wording};
use crate::units::{Bytes, counted, grouped};

pub fn accounting(report: &Report) -> Html {
    let Some((accounting, markers)) = report.accounting.as_ref().zip(report.markers.as_ref()) else {
        return Html::default();
    };
    let rows = wording::accounts(accounting);
    let largest = rows.iter().map(|(_, rate)| rate.unsigned_abs()).max().unwrap_or(0) as f64;
    let part = |(name, rate): &(&str, i64)| {
        let bar = bar(if *rate < 0 { "shrank" } else { "grew" }, rate.unsigned_abs() as f64 / largest);
        element("tr", [leaf("td", name), signed(*rate), element("td class=bars", [bar])])
    };
    let total = element("tr class=total", [leaf("td", "resident memory"), signed(accounting.resident), leaf("td", "")]);
    let head = [leaf("th", "Part"), leaf("th class=number", format!("Per {}", markers.unit)), leaf("th", "")];
    let about =
        "The growth of one rank with its workers, over the second half of the run. The parts add up to the whole.";
    let table = table(head, rows.iter().map(part).chain([total]));
    element("section id=accounting", [leaf("h2", "Where host memory went"), leaf("p class=quiet", about), table])
}

pub fn peaks(report: &Report) -> Html {
    const MOST_LINES: usize = 5;
    const BETWEEN_MARKERS: &str = "A peak is caught whenever it comes, so a line may have more here than in the chart, which has only the markers.";
    let one = |peak: &Peak| {
        let line = |share: &Share| {
            let source = element("td class=source", share.line.code().into_iter().map(|source| leaf("code", source)));
            let bar = element("td class=bars", [bar("size", share.bytes as f64 / peak.bytes as f64)]);
            element(
                "tr",
                [
                    leaf("td class=place", place(&share.line)),
                    source,
                    leaf("td class=number", Bytes::of(share.bytes)),
                    bar,
                ],
            )
        };
        let resident =
            peak.resident.map(|size| format!(" The most that it was seen to have resident was {}.", Bytes::of(size)));
        let (size, resident) = (Bytes::of(peak.bytes), resident.unwrap_or_default());
        let head = [leaf("th", "Line"), leaf("th", "Code"), leaf("th class=number", "Held"), leaf("th", "")];
        let about =
            leaf("p", format!("Process {} had {size} live on {} {}.{resident}", peak.pid, peak.memory, peak.when));
        let listed = &peak.allocated_at[..peak.allocated_at.len().min(MOST_LINES)];
        let rest = listed.iter().fold(peak.bytes, |left, share| left.saturating_sub(share.bytes));
        let sum = |opening, name, bytes| {
            element(opening, [leaf("td colspan=2", name), leaf("td class=number", Bytes::of(bytes)), leaf("td", "")])
        };
        let sums = [sum("tr", "all other lines", rest), sum("tr class=total", "the peak", peak.bytes)];
        let lines = (!listed.is_empty()).then(|| table(head, listed.iter().map(line).chain(sums)));
        Html::from_iter([about].into_iter().chain(lines))
    };
    let peaks = Vec::from_iter(report.peaks.iter().filter(|peak| peak.bytes as f64 >= NOTABLE).map(one));
    if peaks.is_empty() {
        Html::default()
    } else {
        element(
            "section id=peaks",
            [leaf("h2", "Peaks"), leaf("p class=quiet", BETWEEN_MARKERS)].into_iter().chain(peaks),
        )
    }
}

pub fn ranks(report: &Report) -> Html {
    if report.ranks.len() < 2 {
        return Html::default();
    }
    let courses = || report.ranks.iter().flat_map(|rank| &rank.memories);
    // Each rank usually has a device of its own, so devices share a column and a scale.
    let on_device = |memory| matches!(memory, Memory::Cuda(_));
    let columns: BTreeSet<_> = courses().map(|course| on_device(course.memory)).collect();
    let after_warm_up = |bytes: &[u64]| bytes[usize::from(bytes.len() > 2)..].to_vec();
    let range = |sizes: &[u64]| sizes.iter().min().copied().zip(sizes.iter().max().copied()).unwrap_or_default();
    let scale = |device: bool| {
        let alike = courses().filter(|course| on_device(course.memory) == device);
        alike.map(|course| range(&after_warm_up(&course.bytes))).map(|(low, high)| (high - low).max(high / 50)).max()
    };
    let scales = [false, true].map(|device| scale(device).unwrap_or(0).max(1) as f64);
    let cell = |rank: &RankSummary, device: bool| {
        let charts = rank.memories.iter().filter(|course| on_device(course.memory) == device).filter_map(|course| {
            let sizes = after_warm_up(&course.bytes);
            let axis = &course.iterations[course.iterations.len() - sizes.len()..];
            let (low, start, span) = (range(&sizes).0, axis.first()?, (axis.last()? - axis.first()?).max(1e-9));
            let height = |size: &u64| (size - low) as f64 / scales[usize::from(device)];
            let line = sparkline(axis.iter().zip(&sizes).map(|(x, size)| ((x - start) / span, height(size))));
            let label = format!("{} {} → {}", course.memory, Bytes::of(sizes[0]), Bytes::of(*sizes.last()?));
            Some(element("div", [line, text(label)]))
        });
        element("td", charts)
    };
    let row = |rank: &RankSummary| {
        let workers =
            if rank.workers > 0 { format!(", {}", counted(rank.workers.into(), "worker")) } else { String::new() };
        let cells = [
            leaf("td", rank.rank.map_or("none".into(), |rank| rank.to_string())),
            leaf("td", format!("{} on {}{workers}", rank.pid, rank.host)),
            leaf("td class=number", grouped(rank.iterations)),
            match rank.bytes_per_iteration {
                0 => leaf("td class=number", "none"),
                rate => leaf("td class='number leaks'", format!("{:+}", Bytes::of(rate))),
            },
        ];
        element("tr", cells.into_iter().chain(columns.iter().rev().map(|device| cell(rank, *device))))
    };
    let head = [leaf("th", "Rank"), leaf("th", "Process")].into_iter();
    let head = head.chain(["Iterations", "Leak per iteration"].map(|name| leaf("th class=number", name)));
    let head = head.chain(columns.iter().rev().map(|device| leaf("th", if *device { "Device" } else { "Host" })));
    element("section id=ranks", [leaf("h2", "Ranks side by side"), table(head, report.ranks.iter().map(row))])
}

pub fn about(report: &Report) -> Html {
    let versions: Vec<_> =
        wording::versions(report).iter().map(|(name, version)| format!("{name} {version}")).collect();
    let parts = [
        leaf("h2", "This run"),
        element("p", [leaf("code", &report.command)]),
        wording::notes(report).into_iter().map(|remark| leaf("p", remark)).collect(),
        leaf("p class=quiet", versions.join(", ")),
    ];
    element("section id=about", parts)
}

pub fn signed(bytes: i64) -> Html {
    leaf("td class=number", format!("{:+}", Bytes(bytes as f64)))
}

pub fn table(head: impl IntoIterator<Item = Html>, rows: impl IntoIterator<Item = Html>) -> Html {
    element("div class=scrolls", [element("table", [element("thead", [element("tr", head)]), element("tbody", rows)])])
}
