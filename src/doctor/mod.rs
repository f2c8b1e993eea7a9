//! Tries memcreep on this machine, with small programs whose right answers are known.

mod checks;
mod probe;

use std::ffi::OsString;

pub use probe::Probe;
use serde::Serialize;

use crate::report::Page;

/// This is `doctor --json`.
#[derive(Serialize)]
pub struct Findings {
    pub format: u32,
    pub version: &'static str,
    /// Whether no check has failed.
    pub ok: bool,
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
    /// What to do about anything but `ok`.
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Ok,
    /// `memcreep run` works, and something else may not.
    Warning,
    /// There is nothing here to check.
    Skipped,
    Failed,
}

pub fn examine(python: Option<OsString>) -> Findings {
    let checks = checks::all(python);
    let ok = checks.iter().all(|check| check.status != Status::Failed);
    Findings { format: 1, version: env!("CARGO_PKG_VERSION"), ok, checks }
}

impl Findings {
    pub fn text(&self) -> String {
        let mut page = Page::default();
        for Check { name, status, detail, fix } in &self.checks {
            let status = match status {
                Status::Ok => "ok",
                Status::Warning => "warning",
                Status::Skipped => "skipped",
                Status::Failed => "FAILED",
            };
            let lead = format!("{status:<9}{name:<11}");
            page.wrapped(&lead, detail);
            fix.iter().for_each(|fix| page.wrapped(&" ".repeat(lead.len()), fix));
        }
        let outcome = if self.ok { "can see this machine" } else { "cannot see all of this machine" };
        page.line(format!("memcreep {} {outcome}.", self.version));
        page.into_text()
    }
}
