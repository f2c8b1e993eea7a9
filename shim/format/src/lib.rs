//! The files of a run: all that the preload library and the CLI share. `docs/dump-format.md` describes them.
//!
//! Stored runs must open in every later release, so a new field needs a default, and any other change needs a new
//! [`FORMAT`] with a migration.

pub mod attach;
mod census;
mod dump;
mod limits;
mod loops;
mod marker;
mod memory;
mod moment;
mod owner;
mod scan;
pub mod secrets;
mod step;

pub use census::{Census, Holder, Lines, Role, Root, Sample, Stop};
pub use dump::{
    Device, Dump, Failure, Frame, Killed, Kind, Module, Pool, Process, Python, Segment, Site, SiteId, SizeClass,
    StackId, Usage,
};
pub use limits::{Cgroup, Limit, field};
pub use loops::{Loop, Repeats, Tallies, Tally};
pub use marker::{Marker, Place, SeriesId, Source};
pub use memory::Memory;
pub use moment::{Moment, Need, Part, Purpose, Release, When};
pub use owner::{Owner, package_of, split_installed};
pub use scan::{Origin, PassedOn, Reach};
pub use step::{Link, Step};

/// The version written into every file.
pub const FORMAT: u32 = 3;

/// The longest row of dumps in which each is the [base](Dump::base) of the next.
pub const MOST_BASES: usize = 32;

/// How many markers a series needs to be judged. The first shows the warm-up, and growth needs three more steps to be
/// a trend.
pub const LEAST_MARKERS: usize = 5;

/// A folder that is named like the library, but with this extension, keeps the agent's bytecode.
pub const BYTECODE_EXTENSION: &str = "bytecode";

/// Names within a process's folder.
pub mod files {
    pub const DUMP_PREFIX: &str = "dump-";
    pub const CENSUS_PREFIX: &str = "holders-";
    /// The searches that are inventories.
    pub const INVENTORY_PREFIX: &str = "holders-at-";
    /// The empty file that a holder search will fill. The search keeps it locked, and ends if it is taken away.
    pub const PENDING_SUFFIX: &str = ".pending";
    /// The state at the last device allocation that failed for good.
    pub const FAILURE: &str = "failure.json";
    /// The same for host, shared or pinned memory.
    pub const REFUSAL: &str = "refusal.json";
    /// The largest sites of one memory when it was fullest.
    pub const PEAK_PREFIX: &str = "peak-";
    /// Left by the parent that saw the process die: a [`Killed`](crate::Killed).
    pub const KILLED: &str = "killed.json";
    /// The [`Tallies`](crate::Tallies).
    pub const LOOPS: &str = "loops.json";
    /// The status that the process exited with.
    pub const EXIT: &str = "exit.json";
    /// Says that recording stopped while the process went on. It is empty, so that a full disk has room for it.
    pub const STOPPED: &str = "recording-stopped";

    pub fn dump(number: u32) -> String {
        format!("{DUMP_PREFIX}{number:06}.json")
    }

    /// Some stores of build artefacts refuse a colon.
    pub fn peak(memory: crate::Memory) -> String {
        format!("{PEAK_PREFIX}{memory}.json").replace(':', "-")
    }

    pub fn process_folder(host: &str, pid: u32) -> String {
        format!("{}-{pid}", host.replace('/', "_"))
    }

    pub fn inventory(number: u32) -> String {
        format!("{INVENTORY_PREFIX}{number:06}.json")
    }

    pub fn census(number: u32) -> String {
        format!("{CENSUS_PREFIX}{number:06}.json")
    }
}

/// The variables that configure the preload library.
pub mod variables {
    pub const OUT: &str = "MEMCREEP_OUT";
    pub const LOOP: &str = "MEMCREEP_LOOP";
    pub const EXACT: &str = "MEMCREEP_EXACT";
    pub const HOLDERS: &str = "MEMCREEP_HOLDERS";
    /// Set by the launcher: its own path, for the Python package to run.
    pub const COMMAND: &str = "MEMCREEP_COMMAND";
    pub const INTERVAL: &str = "MEMCREEP_INTERVAL";
    pub const SIGNAL: &str = "MEMCREEP_SIGNAL";
    pub const NO_SEARCH: &str = "MEMCREEP_NO_SEARCH";
    /// A number that the sampler's choices follow from, in place of the clock.
    pub const SEED: &str = "MEMCREEP_SEED";
    /// Folders or files, with colons between them, that count as the user's code although they are installed.
    pub const MINE: &str = "MEMCREEP_MINE";
    /// Set by `memcreep fix --try`: a folder with a patched copy of some sources, each named `DEVICE-INODE` for its original.
    pub const PATCHED: &str = "MEMCREEP_PATCHED";
    /// Set by the job's first process: the shared memory through which workers follow markers.
    pub const SHARED_MARKERS: &str = "MEMCREEP_BOARD";

    /// The number of a signal that may ask for dumps, given as `USR1`, `SIGUSR2` or `RTMIN+3`.
    pub fn signal_number(name: &str) -> Option<i32> {
        const RTMIN: i32 = 34;
        let name = name.trim().to_ascii_uppercase();
        match name.strip_prefix("SIG").unwrap_or(&name) {
            "USR1" => Some(10),
            "USR2" => Some(12),
            "RTMIN" => Some(RTMIN),
            other => {
                other.strip_prefix("RTMIN+")?.parse().ok().filter(|n| (0..=30).contains(n)).map(|n: i32| RTMIN + n)
            }
        }
    }
}

/// A card's id in the form that NVML gives it. That of a part of a card starts with `MIG-` there.
pub fn card_uuid(bytes: [u8; 16]) -> String {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
