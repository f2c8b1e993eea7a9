//! The report in Prometheus's text format.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use memcreep_format::{Limit, Memory};
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};

use crate::analysis::process::Course;
use crate::report::answer::{RankSummary, Report};
use crate::store::launch::now;

/// The ranks that leak come first. This bounds the number of series.
pub const MOST_RANKS: usize = 64;

const GAUGES: [(&str, &str); 7] = [
    ("live_bytes", "Bytes in live blocks, at the last marker."),
    ("resident_bytes", "The resident size of the rank's main process, at the last marker."),
    ("limit_bytes", "The limit that this memory will meet first."),
    ("leak_bytes", "Leaked bytes for each iteration, workers included. Zero without a leak."),
    ("leak_bytes_per_second", "The same for each second."),
    ("until_full_seconds", "Time until the limit is met at that rate. Absent without a leak."),
    ("updated_timestamp_seconds", "When these figures were worked out."),
];

/// The run's folder is a label, which tells the jobs of one machine apart.
pub fn render(report: &Report, folder: &Path) -> Result<String> {
    let folder = std::path::absolute(folder)?;
    let run: &str = &folder.to_string_lossy();
    let registry = Registry::new_custom(Some("memcreep".into()), None)?;
    let gauges = GAUGES.map(|(name, help)| GaugeVec::new(Opts::new(name, help), &["run", "rank", "memory"]));
    let gauges = gauges.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut ranks = Vec::from_iter(&report.ranks);
    ranks.sort_by_key(|rank| std::cmp::Reverse(rank.bytes_per_iteration));
    // Processes without a rank share one label, and the one that leaks most has it.
    let mut shown = BTreeMap::new();
    for rank in ranks.into_iter().take(MOST_RANKS) {
        shown.entry(rank.rank.unwrap_or(0)).or_insert(rank);
    }
    for (number, rank) in shown {
        for course in &rank.memories {
            let labels = [run, &number.to_string(), &course.memory.to_string()];
            let known =
                gauges.iter().zip(values(report, rank, course)).filter_map(|(gauge, value)| Some((gauge, value?)));
            known.for_each(|(gauge, value)| gauge.with_label_values(&labels).set(value.round()));
        }
    }
    gauges.into_iter().try_for_each(|gauge| registry.register(Box::new(gauge)))?;
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}

fn values(report: &Report, rank: &RankSummary, course: &Course) -> [Option<f64>; GAUGES.len()] {
    let own = || rank.leaks.iter().filter(|(memory, ..)| *memory == course.memory);
    let per_second = own().fold(0.0, |sum, (.., rate)| sum + rate);
    // Every rank on a machine fills its memory.
    let is_common = matches!(course.limited_by, Some(Limit::Machine | Limit::Cgroup | Limit::CgroupHigh));
    let on_host = |rank: &RankSummary| {
        rank.filling.max(rank.leaks.iter().filter(|(memory, ..)| !memory.is_device()).map(|(.., rate)| rate).sum())
    };
    let local = report.ranks.iter().filter(|other| other.host == rank.host);
    let filling = if is_common { local.map(on_host).sum() } else { per_second };
    [
        Some(course.live as f64),
        course.bytes.last().filter(|_| course.memory == Memory::Host).map(|size| *size as f64),
        course.limit.map(|limit| limit as f64),
        Some(own().fold(0.0, |sum, (_, rate, _)| sum + rate)),
        Some(per_second),
        course.room.filter(|_| per_second > 0.0).map(|room| room as f64 / filling),
        Some(now()),
    ]
}
