//! `memcreep fix`

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};

use super::judging::{Judging, WhichRun};
use super::waiting::analyse;
use super::{complain, print, print_json, trying};
use crate::report::Page;
use crate::report::answer::Report;
use crate::report::patch::Cure;
use crate::store::Run;

const NO_PATCH: u8 = 3;

/// Print a patch that ends a run's leaks, or try it without changing a file
#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 there is a patch, or with --try it works; 1 it does not; 2 bad input; 3 there is none.\n\n\
    Examples:\n  memcreep fix --try -- python train.py\n  memcreep fix | patch -p1"
)]
pub struct Arguments {
    #[command(flatten)]
    run: WhichRun,
    /// Run the command on the patched sources, and say whether the leak is gone
    #[arg(long = "try", requires = "command")]
    tries: bool,
    /// With --try, print JSON. The command's own output then goes to standard error
    #[arg(long, requires = "tries")]
    json: bool,
    #[command(flatten)]
    judging: Judging,
    /// The command that was recorded, and its arguments
    #[arg(last = true, requires = "tries")]
    command: Vec<OsString>,
}

pub fn execute(Arguments { run, tries, json, judging, command }: Arguments) -> Result<ExitCode> {
    let folder = run.folder()?;
    let (report, run) = (analyse(&folder, judging.rule())?, Run::open(&folder)?);
    let cure = report.cure();
    cure.refusal.clone().map_or(Ok(()), Err)?;
    if cure.files.is_empty() {
        complain(&anyhow!("there is no patch: {}", why_none(&report)));
        return Ok(NO_PATCH.into());
    }
    if tries {
        let trial = trying::run(command, &run, &report, &cure, judging.rule(), json)?;
        if json { print_json(&trial) } else { print(&trial.text(&cure, &folder)) }?;
        return Ok(u8::from(!trial.works).into());
    }
    let uncured = report.findings.iter().filter(|finding| !report.has_cure_for(finding));
    uncured.for_each(|it| {
        complain(&anyhow!("the patch leaves a leak that has no safe edit. {}", it.fix.as_deref().unwrap_or_default()))
    });
    if !std::io::stdout().is_terminal() {
        return print(&patch(&cure, &run)?);
    }
    // A patch has the source with its secrets and its control characters, which are not for a screen.
    let mut page = Page::default();
    cure.show(&mut page);
    page.line(format!("  Apply it: {} | patch -p1", trying::fix_command(&folder)));
    print(&page.into_text())
}

fn why_none(report: &Report) -> String {
    match report.findings.iter().find_map(|finding| finding.fix.as_ref()) {
        Some(advice) => format!("no edit is sure to be safe. {advice}"),
        None => "the run shows no leak, and no variable to delete.".into(),
    }
}

/// Paths are from the job's folder, or from the nearest one above it that has every file.
fn patch(cure: &Cure, run: &Run) -> Result<Vec<u8>> {
    let real = |path: &Path| path.canonicalize().with_context(|| format!("cannot find {}", path.display()));
    let own = run.launches.iter().find_map(|launch| launch.folder.as_deref().filter(|folder| folder.is_dir()));
    let own = real(own.unwrap_or(Path::new(".")))?;
    // `patch` refuses to follow a link.
    let paths = cure.files.iter().map(|file| real(Path::new(&file.path))).collect::<Result<Vec<PathBuf>>>()?;
    let top = own.ancestors().find(|folder| paths.iter().all(|path| path.starts_with(folder))).unwrap_or(&own);
    if top != real(Path::new("."))? {
        complain(&anyhow!("apply the patch in {}", top.display()));
    }
    Ok(cure
        .files
        .iter()
        .zip(&paths)
        .flat_map(|(file, path)| file.patch(path.strip_prefix(top).unwrap_or(path)))
        .collect())
}
