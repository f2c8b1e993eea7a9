//! The post-mortem that leads the report when a memory ran out or the job was cut short.

use super::Page;
use super::label;
use crate::report::answer::Report;

pub fn render(page: &mut Page, report: &Report) {
    let Some(oom) = report.post_mortem() else { return };
    page.line(format!("memcreep: {}", oom.headline));
    page.line("");
    page.wrapped(&label("cause"), &oom.explanation);
    oom.evidence.iter().for_each(|(name, text)| page.wrapped(&label(name), text));
    page.wrapped(&label("fix"), &oom.fix);
    report.cure_of_holders().show(page);
    page.line("");
}
