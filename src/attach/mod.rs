//! Gets the preload library into a process that is running, and into those below it.
//!
//! Only the first moment needs ptrace: [`inject`] has one thread load the library. From then on the library watches a
//! lease, and takes itself out when this process lets go of that, by choice or by dying.

mod exchange;
#[cfg(target_arch = "x86_64")]
mod inject;
mod target;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use exchange::Exchange;
use memcreep_format::attach::{Answer, Request};
pub use target::Target;

use crate::launch::folder::Folder;
use crate::launch::{self, permission};
use crate::store::launch::Launch;

/// How long to look for a safe point, in the process that was asked for and in one below it.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_BELOW: Duration = Duration::from_secs(2);
/// The library needs the GIL to leave, and may have to wait for another visit to end before it begins.
const ANSWER_PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(5);

#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
struct InjectedCall {
    library: PathBuf,
    request: Vec<u8>,
    /// Where the thread writes what `dlerror` says.
    complaint: PathBuf,
}

#[cfg(not(target_arch = "x86_64"))]
mod inject {
    pub(super) fn run(_: &super::Target, _: &super::InjectedCall, _: std::time::Duration) -> anyhow::Result<()> {
        anyhow::bail!("attaching needs an x86-64 processor. Start the job with `memcreep run`")
    }
}

pub struct Visit {
    first: Target,
    request: Request,
    exchange: Exchange,
    folder: Folder,
    launch: Launch,
    /// The processes below the first that have been tried, by id and start, and whether each was entered.
    below: HashMap<(i32, u64), Option<Target>>,
}

impl Visit {
    /// `request` has the user's choices.
    pub fn begin(first: Target, out: Option<&Path>, request: Request) -> Result<Self> {
        Self::begin_in(first, request, |launch| Folder::claim(out, launch))
    }

    /// For one question, whose files are not kept.
    pub fn begin_briefly(first: Target, request: Request) -> Result<Self> {
        Self::begin_in(first, request, Folder::claim_temporary)
    }

    pub fn leave_no_trace(&mut self) {
        self.leave();
        _ = std::fs::remove_dir_all(&self.folder.path);
    }

    fn begin_in(first: Target, request: Request, claim: impl FnOnce(&Launch) -> Result<Folder>) -> Result<Self> {
        first.check()?;
        permission::become_user(first.user)?;
        let launch = Launch {
            requested_loop: request.requested_loop.clone(),
            attached_to: Some(first.pid() as u32),
            started: first.began,
            ..launch::record(first.command())
        };
        let folder = claim(&launch)?;
        let enter = || {
            let exchange = Exchange::open(&first, &folder.path)?;
            let request = Request { out: exchange.out.clone(), lease: exchange.lease_in_job(), ..request };
            let shared_markers = enter(&first, &request, &exchange, PATIENCE)?;
            anyhow::Ok((exchange, Request { shared_markers, ..request }))
        };
        match enter() {
            Ok((exchange, request)) => Ok(Self { first, request, exchange, folder, launch, below: HashMap::new() }),
            Err(error) => Err((folder.give_up(), error).1),
        }
    }

    /// The folder that the job writes in, as we see it.
    pub fn recording(&self) -> &Path {
        &self.exchange.recording
    }

    /// Where the job's files are, if it does not see ours.
    pub fn root(&self) -> Option<PathBuf> {
        self.exchange.root()
    }

    pub fn is_job_running(&self) -> bool {
        self.first.is_running()
    }

    /// Enters the workers and ranks that have appeared.
    pub fn enter_those_below(&mut self) {
        for target in self.first.lasting_descendants() {
            self.below.entry(target.key()).or_insert_with(|| {
                let entered =
                    target.check().and_then(|()| enter(&target, &self.request, &self.exchange, PATIENCE_BELOW));
                let missed = entered.as_ref().err().filter(|_| target.is_running());
                self.launch.missed.extend(missed.map(|error| format!("{error:#}")));
                entered.ok().map(|_| target)
            });
        }
    }

    /// Lets go of the lease, and waits until the job is as it was.
    pub fn leave(&mut self) {
        self.exchange.release();
        let deadline = Instant::now() + ANSWER_PATIENCE;
        for target in self.below.values().flatten().chain([&self.first]) {
            while self.exchange.answer(target) != Some(Answer::Left) && target.is_running() && Instant::now() < deadline
            {
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// Brings the recording into the run's folder, and gives that.
    pub fn finish(&mut self) -> Result<PathBuf> {
        self.folder.write(&self.launch)?;
        self.exchange.fetch(&self.folder.path).context("cannot copy the recording out of the job's file system")?;
        Ok(self.folder.path.clone())
    }
}

/// Gives the address of the shared markers that its workers follow.
fn enter(target: &Target, request: &Request, exchange: &Exchange, patience: Duration) -> Result<Option<String>> {
    let attempt = || {
        let [answer, complaint] = exchange.files_in_job(target);
        let request = Request { answer, began: target.began, ..request.clone() };
        let preloaded = request.inventory.then(|| target.preloaded_library()).transpose()?.flatten();
        let library = preloaded.or_else(|| target.loaded_library()).unwrap_or_else(|| exchange.library.clone());
        inject::run(target, &InjectedCall { library, request: serde_json::to_vec(&request)?, complaint }, patience)?;
        let deadline = Instant::now() + ANSWER_PATIENCE;
        while target.is_running() && Instant::now() < deadline {
            match (exchange.answer(target), exchange.complaint(target)) {
                (Some(Answer::Attached { shared_markers }), _) => return Ok(shared_markers),
                (Some(Answer::Refused(why)), _) => bail!("{why}"),
                (Some(Answer::Left), _) => bail!("it could not go on recording. Its standard error may say why"),
                (_, Some(why)) => bail!("its loader refused the library: {why}. Start the job with `memcreep run`"),
                (None, None) => std::thread::sleep(PAUSE),
            }
        }
        bail!(if target.is_running() { "the library did not answer" } else { "it has ended" })
    };
    attempt().with_context(|| target.cannot())
}
