//! The one early warning that `memcreep run` gives while the job is still running.

mod certainty;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use certainty::Progress;
use memcreep_format::secrets::shell_word;

use super::{Page, columns, place, wording};
use crate::analysis::growth::Rule;
use crate::analysis::thresholds::LEAST_MARKERS;
use crate::report::answer::{Finding, Report};
use crate::store::{self, Run, attempts};
use crate::symbols::Names;

const FIRST_LOOK: Duration = Duration::from_secs(2);
/// Looking takes this much processor time, and then a two-hundredth of one core.
const ALLOWANCE: Duration = Duration::from_secs(1);
const SHARE: u32 = 200;

pub struct Notice {
    rule: Rule,
    started: Instant,
    spent: Duration,
    state: State,
}

enum State {
    /// With the run's files at the last look.
    Resting(Vec<PathBuf>),
    Looking(JoinHandle<Look>),
    Told,
}

struct Look {
    files: Vec<PathBuf>,
    cost: Duration,
    warning: Option<Vec<String>>,
}

impl Notice {
    pub fn new(rule: Rule) -> Self {
        Self { rule, started: Instant::now(), spent: Duration::ZERO, state: State::Resting(Vec::new()) }
    }

    /// Called often, and returns at once. Only this call prints, so the warning
    /// never comes after the final report.
    pub fn look(&mut self, folder: &Path) {
        self.state = match std::mem::replace(&mut self.state, State::Told) {
            State::Looking(thread) if thread.is_finished() => match thread.join() {
                Ok(Look { warning: None, files, cost }) => {
                    self.spent += cost;
                    State::Resting(files)
                }
                Ok(Look { warning: Some(sentences), .. }) => return tell(&sentences),
                Err(_) => return,
            },
            other => other,
        };
        let elapsed = self.started.elapsed();
        if let State::Resting(seen) = &mut self.state
            && elapsed >= FIRST_LOOK
            && self.spent <= ALLOWANCE + elapsed / SHARE
        {
            let (folder, rule, seen) = (folder.to_owned(), self.rule, std::mem::take(seen));
            // A job at its limit of threads gets a later look.
            if let Ok(thread) = std::thread::Builder::new().spawn(move || Look::at(&folder, rule, &seen)) {
                self.state = State::Looking(thread);
            }
        }
    }
}

impl Look {
    fn at(folder: &Path, rule: Rule, seen: &[PathBuf]) -> Self {
        let (found, cost) = in_background(|| {
            let run = Run::open(folder).ok();
            let folders = run.iter().flat_map(|run| &run.folders);
            let files: Vec<_> = folders.flat_map(|folder| store::list(folder).unwrap_or_default()).collect();
            let warning =
                run.filter(|_| files.len() >= LEAST_MARKERS && files != seen).and_then(|run| warning(&run, rule));
            (files, warning)
        });
        let (files, warning) = found.unwrap_or_default();
        Self { files, cost, warning }
    }
}

/// Runs `work` on one core, behind everything else that wants it, and gives its processor time too. The calling thread
/// keeps that low priority.
pub fn in_background<R: Send>(work: impl FnOnce() -> R + Send) -> (Option<R>, Duration) {
    // SAFETY: a plain system call. On Linux it affects only this thread and those that it starts.
    unsafe { libc::nice(19) };
    let before = processor_time();
    let result = rayon::ThreadPoolBuilder::new().num_threads(1).build().ok().map(|pool| pool.install(work));
    (result, processor_time().saturating_sub(before))
}

fn warning(run: &Run, rule: Rule) -> Option<Vec<String>> {
    let report = Report::of(run, rule, &Names::of_run(run), || {});
    let markers = report.markers.as_ref().filter(|_| !report.findings.is_empty() && report.oom.is_none())?;
    let in_first_passes = markers.outer_iterations.is_some_and(|passes| passes <= 3);
    let is_certain = |(index, finding): &(usize, &Finding)| {
        let is_of_lead_phase = finding.phase_at == markers.at;
        let iterations = markers.iterations.saturating_sub(finding.since_iteration + 1) as f64;
        let iterations_left = report.forecast.filter(|_| *index == 0).map(|forecast| forecast.iterations);
        let seconds = iterations * finding.seconds_per_iteration;
        let is_users = finding.kept_at.is_some() && finding.library.is_none();
        let may_be_loading = markers.is_stretch && report.python.is_some() && !is_users;
        let progress = Progress { iterations, seconds, in_first_passes, may_be_loading, iterations_left };
        is_of_lead_phase && certainty::is_certain(finding, progress)
    };
    let (index, finding) = report.findings.iter().enumerate().find(is_certain)?;
    let forecast = wording::forecast(&report).filter(|_| index == 0).unwrap_or_default();
    let kept = finding.kept_at.as_ref().map(|line| format!("Kept at {}. ", place(line)));
    let line = kept.or(finding.allocated_at.first().map(|line| format!("Allocated at {}. ", place(line))));
    let folder = shell_word(&attempts::spelling(&run.path).to_string_lossy());
    Some(vec![
        format!("memcreep: early warning: {} {forecast}", wording::headline(finding, report.ranks.len())),
        format!("  {}The job goes on. For more: memcreep report {folder}", line.unwrap_or_default()),
    ])
}

/// In one write, which the job's own output cannot split.
fn tell(sentences: &[String]) {
    let has_cursor = std::env::var_os("TERM").is_some_and(|name| name != "dumb");
    let width = columns(&std::io::stderr()).filter(|_| has_cursor);
    let mut page = Page::default();
    sentences.iter().for_each(|sentence| page.wrapped_at(width.map_or(usize::MAX, |width| width - 1), "", sentence));
    let text = page.into_text();
    // A log's last line may be a progress bar with no end of line.
    let output = if width.is_some() { above_the_cursor(&text) } else { format!("\n{text}") };
    _ = std::io::stderr().write_all(output.as_bytes());
}

/// Opens room above the cursor's line and writes there, so that a half-drawn line keeps its text and its cursor.
fn above_the_cursor(text: &str) -> String {
    let count = text.lines().count();
    let scroll_if_at_bottom = format!("{}\x1b[{count}A", "\x1bD".repeat(count));
    let (save, restore, no_wrap, wrap) = ("\x1b7", "\x1b8", "\x1b[?7l", "\x1b[?7h");
    let lines = text.replace('\n', "\r\n");
    format!("{scroll_if_at_bottom}{save}\r\x1b[{count}L{no_wrap}{lines}{wrap}{restore}\x1b[{count}B")
}

/// Of the whole launcher, which does nothing else meanwhile.
fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, to a valid one.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
