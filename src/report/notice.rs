//! The one early warning that `memcreep run` gives while the job is still running.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Page, text};
use crate::analysis::{self, trend::Rule};
use crate::store::Run;
use crate::symbols::Names;

const FIRST_LOOK: Duration = Duration::from_secs(30);

pub struct Notice {
    rule: Rule,
    /// Nothing once the warning has been given.
    next_look: Option<Instant>,
}

impl Notice {
    pub fn new(rule: Rule) -> Self {
        Self { rule, next_look: Some(Instant::now() + FIRST_LOOK) }
    }

    /// Called often. Judging the run takes at most a five-hundredth of the time.
    pub fn look(&mut self, folder: &Path) {
        let began = Instant::now();
        if self.next_look.is_none_or(|next| began < next) {
            return;
        }
        let report = Run::open(folder).map(|run| analysis::analyse(&run, self.rule, &Names::of_run(folder), || {}));
        self.next_look = Some(Instant::now() + FIRST_LOOK.max(began.elapsed() * 500));
        if let Some((finding, report)) = report.iter().find_map(|report| Some((report.findings.first()?, report))) {
            let mut page = Page::default();
            page.line(format!("memcreep: {}", text::headline(finding, report.ranks.len())));
            _ = std::io::stderr().write_all(page.into_text().as_bytes());
            self.next_look = None;
        }
    }
}
