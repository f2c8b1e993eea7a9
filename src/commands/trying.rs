//! `memcreep fix --try`: records a command on patched copies of its sources, and compares that with the first run.
//!
//! The copies are in a private temporary folder, where the agent's `patched.py` finds them and marks those that it loads.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memcreep_format::secrets::shell_word;
use memcreep_format::{When, variables};
use serde::Serialize;

use super::waiting::{analyse, settle_searches};
use crate::analysis::growth::Rule;
use crate::launch::{self, Plan};
use crate::report::answer::Report;
use crate::report::comparison::{Comparison, Fate, wording};
use crate::report::patch::Cure;
use crate::report::{Page, short_path};
use crate::store::{Run, attempts};

#[derive(Serialize)]
pub struct Trial {
    pub works: bool,
    /// Why not.
    reason: Option<String>,
    #[serde(flatten)]
    comparison: Comparison,
}

/// `run` and `before` are the first run and its report. With `keeps_stdout` the command prints to standard error.
pub fn run(
    command: Vec<OsString>,
    run: &Run,
    before: &Report,
    cure: &Cure,
    rule: Rule,
    keeps_stdout: bool,
) -> Result<Trial> {
    let private = std::fs::Permissions::from_mode(0o700);
    let work = tempfile::Builder::new().prefix("memcreep-try-").permissions(private).tempdir();
    let work = work.context("cannot make a temporary folder")?;
    let mut patched = BTreeMap::new();
    for file in &cure.files {
        let original = std::fs::metadata(&file.path).with_context(|| format!("cannot read {}", file.path))?;
        let copy = work.path().join(format!("{}-{}", original.dev(), original.ino()));
        std::fs::write(&copy, &file.after).with_context(|| format!("cannot write {}", copy.display()))?;
        patched.insert(file.path.clone(), copy);
    }
    let settings = [
        (variables::PATCHED, Some(work.path().display().to_string())),
        (variables::LOOP, run.launches.iter().find_map(|launch| moved(launch.requested_loop.as_deref()?, cure))),
        (variables::HOLDERS, before.moments.iter().any(|moment| moment.when == When::Peak).then(|| "1".into())),
    ];
    let variables = settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    let out = Some(work.path().join("run"));
    let plan = Plan { command, out, job: None, variables, patched: patched.clone(), keeps_stdout };
    let folder = launch::run(plan, |_| {}, super::complain)?.0.context("the command could not be recorded")?;
    let after = settle_searches(&folder, None, rule).map_or_else(|| analyse(&folder, rule), Ok)?;
    let comparison = Comparison::of(before, &after);
    let reason = objection(&patched, before, &after, &comparison);
    Ok(Trial { works: reason.is_none(), reason, comparison })
}

/// Where the loop at `FILE:LINE` is after the edits.
fn moved(place: &str, cure: &Cure) -> Option<String> {
    let (file, line) = place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse::<u32>().ok()?)))?;
    let above = cure.edits.iter().filter(|it| Path::new(&it.file).ends_with(file) && (it.line, it.column) <= (line, 1));
    Some(format!("{file}:{}", line as usize + above.map(|it| it.replacement.matches('\n').count()).sum::<usize>()))
}

/// What keeps the trial from showing that the patch works.
fn objection(
    patched: &BTreeMap<String, PathBuf>,
    before: &Report,
    after: &Report,
    both: &Comparison,
) -> Option<String> {
    let unused = patched.iter().find(|(_, copy)| !copy.with_extension("used").exists());
    // A server that is stopped by a signal ends as it did before.
    let failed = after.ending.filter(|it| after.oom.is_some() || before.oom.is_some() || Some(*it) != before.ending);
    let worst = both.leaks.iter().filter(|it| it.was_patched || it.change == Fate::New).map(|leak| leak.change).min();
    match (unused, failed.and_then(crate::report::wording::ending), worst) {
        (Some((file, _)), ..) => Some(format!(
            "the patch was not tried: the command did not load {} as a script or by a plain import.",
            short_path(file)
        )),
        (_, Some(ending), _) => Some(format!("with the patch the command did not end well. {ending}")),
        (.., None | Some(Fate::Gone)) => None,
        (.., Some(Fate::Unknown)) => {
            Some("this run could not have shown the leak. Give the command that was recorded.".into())
        }
        (.., Some(Fate::Smaller)) => Some("the patch makes the leak smaller, and does not end it.".into()),
        (.., Some(Fate::New)) => Some("with the patch there is a leak that the first run did not have.".into()),
        (.., Some(_)) => Some("the patch does not end the leak.".into()),
    }
}

pub fn fix_command(run: &Path) -> String {
    format!("memcreep fix {}", shell_word(&attempts::spelling(run).to_string_lossy()))
}

impl Trial {
    pub fn text(&self, cure: &Cure, run: &Path) -> String {
        let success = match self.comparison.leaks.is_empty() {
            true => "with the patch the command ends well.".into(),
            false => format!("with the patch {}", wording::title(&self.comparison)),
        };
        let mut page = Page::default();
        cure.show(&mut page);
        if self.works {
            page.line(format!("  No file was changed. Apply it: {} | patch -p1", fix_command(run)));
        }
        wording::text_under(self.reason.as_ref().unwrap_or(&success), &self.comparison) + &page.into_text()
    }
}
