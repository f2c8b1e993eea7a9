//! The gate's flags, for `check` and for `run --check`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::builder::BoolishValueParser;

use super::judging::Judging;
use super::output::{ensure_apart, is_stdout, write_quietly};
use super::waiting::analyse;
use crate::gate::accept::Accept;
use crate::gate::baseline::Baseline;
use crate::gate::budget::Budgets;
use crate::gate::output::{self, github, junit, markdown, sarif};
use crate::gate::peak::Peaks;
use crate::gate::{Outcome, Policy, evidence};
use crate::report::text;
use crate::store::Run;

pub const HEADING: &str = "Gate";

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct Gating {
    /// Allow this much growth per iteration: in all (1MiB), or by memory (host=1MiB,cuda=0)
    #[arg(long, value_name = "[MEMORY=]SIZE", env = "MEMCREEP_MAX_GROWTH")]
    max_growth: Vec<Budgets>,
    /// Fail if one process ever uses more than this: of any memory (8GiB), or by memory (cuda=20GiB)
    #[arg(long, value_name = "[MEMORY=]SIZE", env = "MEMCREEP_MAX_PEAK")]
    max_peak: Vec<Budgets>,
    /// Allow a known leak: a package's name, or file=, function=, source=, held-by= or cause=
    #[arg(long, value_name = "RULE", env = "MEMCREEP_ACCEPT")]
    accept: Vec<Accept>,
    /// Allow the leaks and peaks in this baseline, and nothing worse
    #[arg(long, value_name = "FILE", env = "MEMCREEP_BASELINE")]
    baseline: Option<PathBuf>,
    /// Store this run as the baseline
    #[arg(long, value_name = "FILE")]
    save_baseline: Option<PathBuf>,
    /// How far above the baseline a run may be
    #[arg(long, value_name = "PERCENT", env = "MEMCREEP_TOLERANCE", default_value = "10%", value_parser = share)]
    tolerance: f64,
    /// Write JUnit XML to this file. Here and in the other outputs, - is standard output
    #[arg(long, value_name = "FILE", env = "MEMCREEP_JUNIT")]
    junit: Option<PathBuf>,
    /// Write SARIF for code scanning to this file, with the edits that `memcreep fix` has
    #[arg(long, value_name = "FILE", env = "MEMCREEP_SARIF")]
    sarif: Option<PathBuf>,
    /// Write a Markdown summary to this file. One that GITHUB_STEP_SUMMARY names is added to
    #[arg(long, value_name = "FILE", env = "MEMCREEP_MARKDOWN")]
    markdown: Option<PathBuf>,
    /// Print GitHub annotations [default: under GitHub Actions]
    #[arg(long, value_name = "BOOL", env = "MEMCREEP_ANNOTATIONS", value_parser = BoolishValueParser::new(),
        num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    annotations: Option<bool>,
}

impl Gating {
    pub fn for_step(self) -> Self {
        Self {
            max_peak: Vec::new(),
            baseline: None,
            junit: None,
            sarif: None,
            markdown: None,
            annotations: Some(false),
            ..self
        }
    }

    fn outputs(&self) -> Vec<&PathBuf> {
        [&self.junit, &self.sarif, &self.markdown, &self.save_baseline].into_iter().flatten().collect()
    }

    /// Whether one of its files is standard output.
    pub fn takes_stdout(&self) -> bool {
        self.outputs().into_iter().any(|path| is_stdout(path))
    }

    /// `json` says that `--json` is on standard output.
    pub fn policy(&self, json: bool) -> Result<Policy> {
        ensure_apart(&self.outputs(), json)?;
        let stored = self.baseline.as_deref().filter(|_| self.save_baseline.is_none());
        Ok(Policy {
            max_growth: Budgets::join(&self.max_growth).map_err(|why| anyhow!("max-growth: {why}"))?,
            max_peak: Budgets::join(&self.max_peak).map_err(|why| anyhow!("max-peak: {why}"))?,
            accept: self.accept.clone(),
            baseline: stored.map(Baseline::read).transpose()?,
            tolerance: self.tolerance,
        })
    }

    pub fn judge(&self, mut policy: Policy, folder: &Path, judging: &Judging) -> Result<Outcome> {
        let mut report = analyse(folder, judging.rule())?;
        let run = Run::open(folder)?;
        let mut doubts = evidence::doubts(&run, &report);
        doubts.extend(policy.doubt(&report));
        if let Some(rule) = policy.finer_rule(judging.rule()) {
            policy.add_finer(&mut report, analyse(folder, rule)?);
        }
        let wants_peaks = policy.needs_peaks() || self.save_baseline.is_some();
        let peaks = if wants_peaks { Peaks::of(&run, &report) } else { Default::default() };
        let mut note = None;
        if let Some(path) = &self.save_baseline {
            note = Some(if doubts.is_empty() {
                let baseline = policy.baseline.insert(Baseline::new(report.findings.iter(), peaks.clone()));
                write(path, &baseline.to_text()?, false)?;
                format!("Saved this run as the baseline {}.", path.display())
            } else {
                format!("{} was not written: a baseline needs a whole run.", path.display())
            });
        }
        let mut outcome = policy.judge(report, doubts, &peaks);
        outcome.notes.extend(note);
        Ok(outcome)
    }

    /// The report, the gate's lines and any annotations.
    pub fn text(&self, outcome: &Outcome, folder: &Path) -> String {
        let text = text::render(&outcome.report, folder) + &output::text(outcome);
        let on_github = std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true");
        if !self.annotations.unwrap_or(on_github) {
            return text;
        }
        // The runner obeys its older form of command anywhere in a line, a quoted line of source included.
        (text + &github::render(outcome)).replace("##[", "## [")
    }

    pub fn write_files(&self, outcome: &Outcome) -> Result<()> {
        let xml = self.junit.iter().try_for_each(|path| write(path, &junit::render(outcome), false));
        let scan = self.sarif.iter().try_for_each(|path| write(path, &sarif::render(outcome), false));
        let shared = std::env::var_os("GITHUB_STEP_SUMMARY").map(PathBuf::from);
        let summary = |path: &PathBuf| write(path, &markdown::render(outcome), shared.as_ref() == Some(path));
        xml.and(scan).and(self.markdown.iter().try_for_each(summary))
    }
}

fn write(path: &Path, text: &str, append: bool) -> Result<()> {
    let cannot = || format!("cannot write {}", path.display());
    path.parent().map_or(Ok(()), std::fs::create_dir_all).with_context(cannot)?;
    let add = || std::fs::File::options().create(true).append(true).open(path)?.write_all(text.as_bytes());
    if append { add().with_context(cannot) } else { write_quietly(path, text.as_bytes()) }
}

/// A bare number could be a share or a percentage.
fn share(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').or(Some(text).filter(|text| text.trim() == "0"));
    let percent = number.and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or("expected a percentage with its sign, such as 10%".into())
}
