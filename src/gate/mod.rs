//! The CI gate: holds a judged run to a project's budgets. `docs/ci.md` states the rules in words.

pub mod accept;
pub mod baseline;
pub mod budget;
pub mod evidence;
pub mod output;
pub mod peak;

use accept::Accept;
use baseline::Baseline;
use budget::{Budgets, Scope};
use memcreep_format::Memory;
use peak::Peaks;
use serde::Serialize;

use crate::analysis::growth::Rule;
use crate::report::answer::{Finding, Report};
use crate::report::wording;
use crate::units::{Bytes, MIB};

/// Under a budget, steady growth counts from this size. Less is lost among caches and sampling.
const FINEST_GROWTH: Bytes = Bytes(MIB);
/// Two runs of one program differ by this much in resident memory, however small it is.
const PEAK_SLACK: f64 = 8.0 * MIB;
const NO_LOOP: &str = "No loop was found, so a budget per iteration cannot apply.";

#[derive(Default)]
pub struct Policy {
    pub max_growth: Budgets,
    pub max_peak: Budgets,
    pub accept: Vec<Accept>,
    pub baseline: Option<Baseline>,
    /// The share by which a run may exceed the baseline.
    pub tolerance: f64,
}

/// The worst sorts last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Inconclusive,
    Failed,
}

/// One thing that was checked: a test case, to a CI system.
#[derive(Debug, Serialize)]
pub struct Check {
    /// The same from run to run.
    pub name: String,
    pub status: Status,
    pub message: String,
    pub finding: Option<Finding>,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub format: u32,
    pub status: Status,
    pub checks: Vec<Check>,
    pub notes: Vec<String>,
    pub report: Report,
}

impl Status {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Inconclusive => 3,
        }
    }

    fn of(passes: bool) -> Self {
        if passes { Self::Passed } else { Self::Failed }
    }
}

impl Policy {
    /// The rule that finds growth down to the budgets, if the usual one would miss it.
    pub fn finer_rule(&self, usual: Rule) -> Option<Rule> {
        let least = |a: Bytes, b: Bytes| Bytes(a.0.min(b.0));
        let min_rate = least(usual.min_rate, self.max_growth.smallest()?);
        let chosen = usual.min_growth != Rule::default().min_growth;
        Some(Rule { min_growth: if chosen { usual.min_growth } else { FINEST_GROWTH }, min_rate, ..usual })
    }

    /// Adds the smaller growth in memories that have a budget.
    pub fn add_finer(&self, report: &mut Report, finer: Report) {
        let counts = |finding: &&Finding| finding.unit != "second" && self.max_growth.of(finding.memory).is_some();
        let found: Vec<_> = finer.findings.iter().filter(counts).cloned().collect();
        if report.findings.is_empty() && !found.is_empty() {
            *report = Report { findings: found, ..finer };
        } else {
            // The finer rule may divide one finding, so its version is the one to keep.
            report.findings.retain(|known| !found.iter().any(|finding| finding.identity.is_same(&known.identity)));
            report.findings.extend(found);
            report.findings.sort_by_key(|finding| std::cmp::Reverse(finding.bytes_per_iteration));
        }
    }

    /// Why the run cannot be held to the growth budget.
    pub fn doubt(&self, report: &Report) -> Option<String> {
        let is_timed = report.markers.as_ref().is_some_and(|markers| markers.unit == "second");
        (is_timed && self.max_growth.smallest().is_some() && report.reason.is_none())
            .then(|| format!("{NO_LOOP} Name the loop with --loop FILE:LINE, or mark it in the code."))
    }

    pub fn needs_peaks(&self) -> bool {
        self.max_peak.smallest().is_some() || self.baseline.is_some()
    }

    pub fn judge(&self, report: Report, doubts: Vec<String>, peaks: &Peaks) -> Outcome {
        let check = |name: &str, status, message| Check { name: name.into(), status, message, finding: None };
        let mut checks = self.growth(&report);
        if checks.is_empty() && doubts.is_empty() {
            checks.push(check("growth", Status::Passed, wording::capitalised(wording::no_leak(&report))));
        }
        checks.extend(peaks.highest().into_iter().flat_map(|(memory, most)| self.peak(memory, Bytes::of(most), peaks)));
        checks.push(match doubts.is_empty() {
            true => check("evidence", Status::Passed, "The job ended well and gave enough markers.".into()),
            false => check("evidence", Status::Inconclusive, doubts.join(" ")),
        });
        checks.sort_by_key(|check| std::cmp::Reverse(check.status));
        Outcome { format: 1, status: checks[0].status, checks, notes: self.notes(&report), report }
    }

    fn growth(&self, report: &Report) -> Vec<Check> {
        // Each leak of the baseline excuses one finding.
        let mut known: Vec<_> = self.baseline.iter().flat_map(|baseline| &baseline.leaks).collect();
        let mut excuse = |finding: &Finding| {
            let stored = known.iter().position(|leak| leak.is(finding)).map(|index| known.remove(index));
            self.accepted(finding).or_else(|| Some(self.against_baseline(finding, stored?.rate_for(finding))))
        };
        let excused: Vec<_> = report.findings.iter().map(|finding| (finding, excuse(finding))).collect();
        let charged: Vec<_> =
            excused.iter().filter(|(_, excuse)| excuse.is_none()).map(|(finding, _)| *finding).collect();
        let check = |(finding, excuse): (&Finding, Option<(bool, String)>)| {
            let (passes, why) = excuse.unwrap_or_else(|| self.against_budget(finding, &charged));
            let place = finding.allocated_at.first().map(|line| crate::symbols::file_name(&line.file));
            Check {
                name: format!(
                    "{} growth: {}",
                    finding.memory,
                    finding.held_by.as_deref().or(place).unwrap_or("unknown")
                ),
                status: Status::of(passes),
                message: format!("{} {why}", wording::headline(finding, report.ranks.len())).trim_end().to_owned(),
                finding: Some(finding.clone()),
            }
        };
        excused.into_iter().map(check).collect()
    }

    fn accepted(&self, finding: &Finding) -> Option<(bool, String)> {
        let fits = |rule: &&Accept| rule.max_growth.is_none_or(|most| Bytes::of(finding.bytes_per_iteration) <= most);
        let rule = self.accept.iter().filter(|rule| rule.matches(finding)).max_by_key(fits)?;
        Some(match rule.max_growth.filter(|_| !fits(&rule)) {
            Some(most) => (false, format!("It is accepted only up to {most} ({}).", rule.text)),
            None => (true, format!("Accepted ({}).", rule.reason.as_ref().unwrap_or(&rule.text))),
        })
    }

    fn against_baseline(&self, finding: &Finding, stored: u64) -> (bool, String) {
        let passes = finding.bytes_per_iteration as f64 <= stored as f64 * (1.0 + self.tolerance);
        (passes, format!("{} the baseline's {}.", self.comparison(passes), Bytes::of(stored)))
    }

    fn comparison(&self, passes: bool) -> String {
        let percent = (self.tolerance * 1e4).round() / 100.0;
        if passes { "That is within the tolerance of".into() } else { format!("That is more than {percent}% above") }
    }

    /// The leaks that share a budget, a rank and a phase are added up.
    fn against_budget(&self, finding: &Finding, charged: &[&Finding]) -> (bool, String) {
        let Some((scope, most)) = self.max_growth.of(finding.memory) else {
            return (false, if self.baseline.is_some() { "It is not in the baseline." } else { "" }.into());
        };
        if finding.unit == "second" {
            return (false, NO_LOOP.into());
        }
        let shares = |other: &&&Finding| {
            let same_budget = self.max_growth.of(other.memory).is_some_and(|(theirs, _)| theirs == scope);
            let same_rank = other.rank == finding.rank || finding.rank.is_some_and(|rank| other.ranks.contains(&rank));
            // Another phase counts other iterations.
            let same_phase = other.phase_at == finding.phase_at;
            same_budget && same_rank && same_phase && (scope == Scope::All || other.memory == finding.memory)
        };
        let total: u64 = charged.iter().filter(shares).map(|other| other.bytes_per_iteration).sum();
        let passes = Bytes::of(total) <= most;
        let subject = match total == finding.bytes_per_iteration {
            true => "That is".to_owned(),
            false => format!("With the other leaks that makes {},", Bytes::of(total)),
        };
        (passes, format!("{subject} {} the budget of {most}.", if passes { "within" } else { "over" }))
    }

    fn peak(&self, memory: Memory, highest: Bytes, peaks: &Peaks) -> Option<Check> {
        let budget = self.max_peak.of(memory).map(|(_, most)| {
            let passes = highest <= most;
            (passes, highest, format!("That is {} the budget of {most}.", if passes { "within" } else { "over" }))
        });
        let stored = self.baseline.iter().flat_map(|baseline| peaks.beside(&baseline.peaks, memory));
        let baseline = stored.map(|(peak, stored)| (Bytes::of(peak), Bytes::of(stored))).map(|(peak, stored)| {
            let passes = peak.0 <= stored.0 + PEAK_SLACK.max(stored.0 * self.tolerance);
            (passes, peak, format!("{} the baseline's {stored}.", self.comparison(passes)))
        });
        let (passes, peak, why) = budget.into_iter().chain(baseline).min_by_key(|(passes, ..)| *passes)?;
        let message = format!("{memory} peaks at {peak}. {why}");
        Some(Check { name: format!("{memory} peak"), status: Status::of(passes), message, finding: None })
    }

    /// Settings that did nothing.
    fn notes(&self, report: &Report) -> Vec<String> {
        let unused = self.accept.iter().filter(|rule| !report.findings.iter().any(|finding| rule.matches(finding)));
        let mut notes: Vec<_> = unused.map(|rule| format!("No leak matches the accepted {}.", rule.text)).collect();
        let at_markers = || report.ranks.iter().flat_map(|rank| &rank.memories).map(|course| course.memory);
        let used = || at_markers().chain(report.peaks.iter().map(|peak| peak.memory));
        let idle = self.max_growth.scopes().chain(self.max_peak.scopes());
        let idle = idle.filter(|scope| !report.ranks.is_empty() && !used().any(|memory| scope.covers(memory)));
        notes.extend(idle.map(|scope| format!("{scope} has a budget, but the job used no such memory.")));
        notes.dedup();
        if let Some((budget, markers)) = self.max_growth.smallest().zip(report.markers.as_ref()) {
            let visible = Bytes(FINEST_GROWTH.0 / markers.iterations.saturating_sub(2).max(1) as f64);
            if budget < visible && report.findings.is_empty() && report.reason.is_none() && markers.unit != "second" {
                notes.push(format!("A run this short may not show growth below {visible} per {}.", markers.unit));
            }
        }
        notes
    }
}
