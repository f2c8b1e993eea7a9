//! What `memcreep run` knows of a command: one file for each time that it was started in a run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use memcreep_format::secrets::CommandLine;
use serde::{Deserialize, Serialize};

use super::liveness::Whereabouts;
use super::read::{self, ReadError};

pub const PREFIX: &str = "launch-";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub format: u32,
    pub job: Option<String>,
    /// Which of that job's tasks it is, where a scheduler gave the id. One task may run several commands in turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The options by which the nodes of a job find each other, from the command or from `PET_*` variables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    pub host: String,
    /// The id of `memcreep run` itself.
    pub pid: u32,
    pub command: CommandLine,
    /// Where the command was started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<PathBuf>,
    /// For `memcreep fix --try`: the sources that were replaced, and the copies that ran in their place.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub patched: BTreeMap<String, PathBuf>,
    /// Seconds since 1970.
    pub started: f64,
    pub requested_loop: Option<String>,
    /// For `memcreep attach`: the process, and why each one below it that was not watched was not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attached_to: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missed: Vec<String>,
    /// Why the command could not be watched.
    pub unwatched: Option<String>,
    /// Nothing while it runs, or if `memcreep run` was killed too.
    pub ending: Option<Ending>,
    #[serde(default)]
    pub whereabouts: Whereabouts,
    /// As it was when the record was read.
    #[serde(skip)]
    pub is_running: bool,
    /// The kernel's high-water mark of resident bytes, in the command or in any descendant that was waited for.
    #[serde(default)]
    pub peak: Option<u64>,
    /// The machine's cards, just after the latest failed allocation and after the command's end. Empty for a job that
    /// used none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<Card>,
    #[serde(default, skip_serializing_if = "Kills::is_empty")]
    pub kills: Kills,
    /// The command's processes, as far as `memcreep run` met them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<Descendant>,
}

/// One of the command's processes, seen from outside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Descendant {
    pub pid: u32,
    pub command: CommandLine,
    /// Whether it was seen to lack the preload library. Only one that grows is looked into.
    pub is_unwatched: bool,
    /// How far its own resident memory rose in the second half of its life, when it was no longer starting.
    pub late_growth: u64,
    /// What NVML said that it had on all cards together, by the time in seconds since 1970.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on_cards: Vec<(f64, u64)>,
}

impl Launch {
    pub fn read(record: &Path) -> Result<Self, ReadError> {
        let read = || read::json::<Self>(record, "launch record");
        match read()? {
            launch if launch.ending.is_some() => Ok(launch),
            launch if launch.whereabouts.is_running(record) => Ok(Self { is_running: true, ..launch }),
            // It may have ended in order just now.
            _ => read(),
        }
    }

    /// Whether `memcreep run` is gone without a record of how its command ended, and the command is gone too.
    pub fn was_killed(&self) -> bool {
        self.ending.is_none() && !self.is_running && self.attached_to.is_none()
    }
}

/// The kernel's kills for lack of memory while the command ran.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Kills {
    /// When each of the latest was noticed, in seconds since 1970.
    pub times: Vec<f64>,
    /// Whether they were counted for the job's control group, and not for the whole machine.
    pub in_cgroup: bool,
}

impl Kills {
    /// The count is read about once a second, and a parent may take some seconds to look at its child.
    const NEAR_SECONDS: f64 = 6.0;

    fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn include(&self, death: f64) -> bool {
        self.times.iter().any(|time| (time - death).abs() <= Self::NEAR_SECONDS)
    }
}

/// What the driver and NVML said of one card at one time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Card {
    pub uuid: String,
    pub name: Option<String>,
    /// As `nvidia-smi` numbers it.
    pub index: Option<u32>,
    /// Nothing without NVML.
    pub tenants: Option<Vec<Tenant>>,
    /// When it was asked, in seconds since 1970, if the command was still running.
    pub during: Option<f64>,
}

/// A process that holds memory on a card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    /// As NVML gives it, which in a container may be the host's id.
    pub pid: u32,
    /// Nothing unless that id is known to mean the same process here.
    pub command: Option<String>,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Exit(i32),
    Signal(i32),
    /// SIGKILL, just as the kernel's count of out-of-memory kills rose.
    OutOfMemory,
}

pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

/// Seconds since 1970.
pub fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

impl Ending {
    pub fn is_success(self) -> bool {
        self == Self::Exit(0)
    }
}
