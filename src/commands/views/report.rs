//! `memcreep report`

use std::cell::LazyCell;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::commands::judging::{Judging, Mine, WhichRun};
use crate::commands::waiting::analyse_as;
use crate::commands::{output, print, print_json};
use crate::report::answer::Report;
use crate::report::export::{folded, markdown, pprof, prometheus, table};
use crate::report::quoting::Quoting;
use crate::report::{html, text, tracks};
use crate::store::Run;
use crate::symbols::Names;

/// Judge a run that has finished, was killed or is still going
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep report --html report.html")]
pub struct Arguments {
    #[command(flatten)]
    run: WhichRun,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Leave the text of source lines out
    #[arg(long)]
    no_source: bool,
    /// Give each holder's path from its root, where it would be shortened
    #[arg(long)]
    whole_paths: bool,
    #[command(flatten)]
    mine: Mine,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    files: Files,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Files (- is standard output)")]
struct Files {
    /// A page with charts, in one file that works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// A report for a bug tracker, with package versions
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// The same for a library's maintainers, with the native stacks that grew the most
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    bug_report: Option<PathBuf>,
    /// Growth and live bytes by stack, for pprof
    #[arg(long, value_name = "FILE")]
    pprof: Option<PathBuf>,
    /// Growth by stack, for flamegraph.pl or speedscope
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,
    /// Growth and live bytes by line, for a spreadsheet
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// The size of each memory at each marker, for a spreadsheet
    #[arg(long, value_name = "FILE")]
    csv_timeline: Option<PathBuf>,
    /// Metrics in Prometheus's text format
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,
}

pub fn execute(Arguments { run, json, no_source, whole_paths, mine, judging, files }: Arguments) -> Result<ExitCode> {
    let paths = files.paths();
    output::ensure_apart(&paths, json)?;
    let folder = run.folder()?;
    let mine = mine.paths();
    let mut report = analyse_as(&folder, &mine, judging.rule())?;
    for finding in report.findings.iter_mut().filter(|_| whole_paths) {
        finding.held_by = finding.holder_path.clone();
    }
    let run = Run { mine, ..Run::open(&folder)? };
    let names = Names::of_run(&run);
    let quoting = Quoting::new(&run, &names, !no_source);
    quoting.redact(&mut report);
    files.write(&report, &run, quoting)?;
    names.save();
    match (json, paths.is_empty()) {
        (true, _) => print_json(&report),
        (false, true) => print(&text::render(&report, &folder)),
        (false, false) => Ok(ExitCode::SUCCESS),
    }
}

impl Files {
    fn paths(&self) -> Vec<&PathBuf> {
        let Self { html, markdown, bug_report, pprof, folded, csv, csv_timeline, prometheus } = self;
        [html, markdown, bug_report, pprof, folded, csv, csv_timeline, prometheus].into_iter().flatten().collect()
    }

    fn write(&self, report: &Report, run: &Run, quoting: Quoting) -> Result<()> {
        let tracks = LazyCell::new(|| tracks::load(run, report));
        let stacks = LazyCell::new(|| tracks::stacks(&tracks, quoting.names));
        let write = |path: &Option<PathBuf>, content: &dyn Fn() -> Result<Vec<u8>>| {
            path.iter().try_for_each(|path| output::write(path, &content()?))
        };
        write(&self.html, &|| Ok(html::report(report, &tracks, quoting)?.into()))?;
        write(&self.markdown, &|| Ok(markdown::render(report).into()))?;
        write(&self.bug_report, &|| Ok(markdown::bug_report(report, &stacks).into()))?;
        write(&self.pprof, &|| Ok(pprof::render(&stacks)?))?;
        write(&self.folded, &|| Ok(folded::render(&stacks).into()))?;
        write(&self.csv, &|| table::lines(&tracks, report, quoting))?;
        write(&self.prometheus, &|| Ok(prometheus::render(report, &run.path)?.into()))?;
        write(&self.csv_timeline, &|| table::timeline(&tracks))
    }
}
