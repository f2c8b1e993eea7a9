//! The live view for a pipe or a log: plain lines, and only what is new.

use std::collections::HashMap;

use super::{Id, Snapshot, Watched};
use crate::report::Page;

const MOST_LINES: usize = 5;

#[derive(Default)]
pub struct Log {
    positions: HashMap<Id, String>,
    /// What the last verdict said, without its numbers.
    gist: Option<String>,
}

impl Log {
    /// A line for each chosen process that has moved on, then the verdict if it has changed or is the last.
    pub fn news(&mut self, snapshot: &Snapshot, chosen: impl Fn(&Watched) -> bool) -> String {
        let mut page = Page::default();
        for process in snapshot.processes.iter().filter(|process| chosen(process)) {
            let position = process.position();
            if self.positions.insert(process.id.clone(), position.clone()).as_ref() != Some(&position) {
                let gauges: Vec<_> =
                    process.gauges.iter().map(|gauge| format!("{} {}", gauge.memory, gauge.reading())).collect();
                page.line(format!("{}, {position}: {}", process.label, gauges.join("; ")));
            }
        }
        let report = &snapshot.report;
        let holders: Vec<_> = report.findings.iter().map(|finding| (finding.memory, &finding.held_by)).collect();
        let gist = Some(format!("{:?} {holders:?} {}", report.verdict, report.oom.is_some()));
        if gist != self.gist || snapshot.has_ended {
            self.gist = gist;
            page.line(format!("memcreep: {}", snapshot.verdict()));
            let lead = snapshot.processes.get(snapshot.lead).into_iter();
            if let Some(process) = lead.chain(&snapshot.processes).find(|process| chosen(process)) {
                for line in process.growing.iter().take(MOST_LINES) {
                    page.line(line.describe(&process.unit));
                    line.holder.iter().for_each(|holder| page.line(format!("    {holder}")));
                }
            }
            snapshot.history().iter().for_each(|line| page.line(line));
        }
        snapshot.ending().iter().for_each(|ending| page.line(ending));
        page.into_text()
    }
}
