//! The post-mortem that leads the report when a device ran out of memory.

use super::Page;
use super::text::label;
use crate::report::answer::Report;
use crate::units::Bytes;

pub fn render(page: &mut Page, report: &Report) {
    let Some(oom) = &report.oom else { return };
    let rank = oom.rank.map(|rank| format!(" on rank {rank}")).unwrap_or_default();
    page.line(format!("memcreep: {} ran out of memory{rank}, asking for {}.", oom.memory, Bytes::of(oom.requested)));
    page.line("");
    page.wrapped(&label("cause"), &oom.explanation);
    oom.evidence.iter().for_each(|(name, text)| page.wrapped(&label(name), text));
    page.wrapped(&label("fix"), &oom.fix);
    page.line("");
}
