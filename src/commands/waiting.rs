//! Gets the report on a run, and waits for its holder searches only as long as that needs them.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::analysis::growth::Rule;
use crate::launch::Interrupts;
use crate::report::answer::Report;
use crate::store::Run;
use crate::symbols::Names;

/// A search that is nearly done still serves a later `report --min-rate`.
const WHEN_CLEAN: Duration = Duration::from_millis(200);
/// A later search only counts a known holder's items again, and sees whether they have levelled off.
const WHEN_HOLDER_IS_KNOWN: Duration = Duration::from_secs(4);
/// Shorter progress would only flicker on a terminal. A log gets one line, after a second.
const QUIET_FOR: Duration = Duration::from_millis(300);
const LOG_QUIET_FOR: Duration = Duration::from_secs(1);
const WAITING: &str = "waiting for the holder search (Ctrl-C reports without it)";

/// Leaves the searches that it does not need running.
pub fn analyse(folder: &Path, rule: Rule) -> Result<Report> {
    analyse_under(folder, None, rule)
}

/// `root` is where the job's files are, if its file system is not ours.
pub fn analyse_under(folder: &Path, root: Option<PathBuf>, rule: Rule) -> Result<Report> {
    Reader { folder, root, rule, mine: &[], ends_searches: false }.report()
}

/// `mine` is as in [`Run`].
pub fn analyse_as(folder: &Path, mine: &[String], rule: Rule) -> Result<Report> {
    Reader { folder, root: None, rule, mine, ends_searches: false }.report()
}

/// For the command that has started the searches: waits for those that are needed, and ends the rest. Gives the report,
/// if it had to make one.
pub fn settle_searches(folder: &Path, root: Option<PathBuf>, rule: Rule) -> Option<Report> {
    // The caller's own reading will say what is wrong with the run.
    let run = Run::open(folder).ok().filter(|run| !run.running_searches().is_empty())?;
    // Where several launches share the folder, the last to end does that.
    let is_last = run.launches.iter().all(|launch| !launch.is_running || launch.pid == std::process::id());
    Reader { folder, root, rule, mine: &[], ends_searches: is_last }.report().ok()
}

struct Reader<'a> {
    folder: &'a Path,
    root: Option<PathBuf>,
    rule: Rule,
    mine: &'a [String],
    ends_searches: bool,
}

impl Reader<'_> {
    fn report(&self) -> Result<Report> {
        let (mut progress, mut interrupts) = (Progress::new(), None);
        loop {
            let run = Run { mine: self.mine.to_vec(), ..Run::open(self.folder)? };
            let (searches, began) = (run.running_searches(), Instant::now());
            if searches.is_empty() {
                return Ok(self.read(&run, &progress));
            }
            let interrupts = interrupts.get_or_insert_with(Interrupts::hold);
            let report = self.read(&run, &progress);
            let patience = if report.findings.is_empty() { WHEN_CLEAN } else { WHEN_HOLDER_IS_KNOWN };
            let lacks_inventory = || searches.iter().any(|search| search.is_inventory() && search.is_running());
            let is_over =
                |progress: &Progress| !report.needs_search && !lacks_inventory() && progress.began.elapsed() > patience;
            // Each result may be the one that is missing. But reading again and again would take the searches' processor.
            let (next_look, mut ended) = (Instant::now() + 2 * began.elapsed(), 0);
            let was_interrupted = interrupts.wait_while(|| {
                ended = searches.iter().filter(|search| !search.is_running()).count();
                let has_news =
                    ended == searches.len() || ended > 0 && report.needs_search && Instant::now() > next_look;
                let goes_on = !has_news && !is_over(&progress);
                if goes_on {
                    progress.wait(ended, searches.len());
                }
                goes_on
            });
            if was_interrupted || is_over(&progress) {
                if self.ends_searches {
                    run.end_searches(report.needs_search);
                }
                let has_news = searches.iter().any(|search| search.is_inventory()) || ended > 0;
                return Ok(if has_news { self.read(&run, &progress) } else { report });
            }
        }
    }

    fn read(&self, run: &Run, progress: &Progress) -> Report {
        let names = Names::of_run(run).under(self.root.clone());
        progress.bar.set_position(0);
        let on_process = || progress.show("reading processes", progress.bar.position() as usize + 1, run.folders.len());
        let report = Report::of(run, self.rule, &names, on_process);
        names.save();
        report
    }
}

/// A line of progress, which shows once it has taken a moment.
struct Progress {
    bar: ProgressBar,
    began: Instant,
    /// A terminal has the bar, and a log may have had its line.
    needs_no_line: bool,
}

impl Progress {
    fn new() -> Self {
        let style = ProgressStyle::with_template("memcreep: {msg} {bar:20} {pos}/{len} {elapsed}");
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden());
        bar.set_style(style.expect("the template is valid"));
        Self { bar, began: Instant::now(), needs_no_line: std::io::stderr().is_terminal() }
    }

    fn show(&self, message: &'static str, done: usize, all: usize) {
        self.bar.set_length(all as u64);
        self.bar.set_position(done as u64);
        self.bar.set_message(message);
        if self.began.elapsed() > QUIET_FOR && self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }

    fn wait(&mut self, done: usize, all: usize) {
        if self.began.elapsed() > LOG_QUIET_FOR && !std::mem::replace(&mut self.needs_no_line, true) {
            super::complain(&anyhow!(WAITING));
        }
        self.show(WAITING, done, all);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
