//! Reads a run again when it has changed. It polls, because a network file system sends no notifications.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::analysis::growth::Rule;
use crate::report::watch::{Id, Snapshot, is_gone};
use crate::store::{self, Run};
use crate::symbols::Names;

const PERIOD: Duration = Duration::from_millis(500);
/// A job that was started a moment ago may not have made its folder yet.
const START_PATIENCE: Duration = Duration::from_secs(2);
/// The job may need this machine's cores, so reading rests for this many times as long as it took.
const REST: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(30);

pub struct Follower {
    folder: PathBuf,
    rule: Rule,
    /// From the first process that has left a dump.
    names: Option<Names>,
    seen: Option<State>,
    processes: Vec<Id>,
    rest: Duration,
}

/// Files are renamed into place, so their names tell what is new.
#[derive(PartialEq)]
struct State {
    files: Vec<PathBuf>,
    ended: Vec<bool>,
}

impl Follower {
    pub fn new(folder: &Path, rule: Rule) -> Self {
        Self { folder: folder.to_owned(), rule, names: None, seen: None, processes: Vec::new(), rest: Duration::ZERO }
    }

    pub fn first(&mut self) -> Result<Snapshot> {
        let deadline = Instant::now() + START_PATIENCE;
        while Run::open(&self.folder).is_err() && Instant::now() < deadline {
            std::thread::sleep(PERIOD / 5);
        }
        self.next()
    }

    /// Waits until there is something new.
    pub fn next(&mut self) -> Result<Snapshot> {
        loop {
            std::thread::sleep(std::mem::replace(&mut self.rest, PERIOD));
            let began = Instant::now();
            let run = Run::open(&self.folder).inspect_err(|_| self.seen = None)?;
            let state = Some(self.state(&run));
            if state != self.seen {
                let names = self.names.take().unwrap_or_else(|| Names::of_run(&run));
                let snapshot = Snapshot::of(&run, self.rule, &names);
                self.names = Some(names).filter(|_| !run.folders.is_empty());
                self.processes = snapshot.processes.iter().map(|process| process.id.clone()).collect();
                (self.seen, self.rest) = (state, (began.elapsed() * REST).clamp(PERIOD, LONGEST_REST));
                return Ok(snapshot);
            }
        }
    }

    fn state(&self, run: &Run) -> State {
        let launches = run.launches.iter().map(|launch| !launch.is_running);
        State {
            files: run.folders.iter().flat_map(|folder| store::list(folder).unwrap_or_default()).collect(),
            ended: launches.chain(self.processes.iter().map(is_gone)).collect(),
        }
    }
}
