//! The sentences for doubts and notes.

use std::ops::Range;
use std::path::Path;

use memcreep_format::secrets::shell_word;
use memcreep_format::{Memory, Source, Stop};

use super::oom::{self, Oom, Story};
use super::{path, unit as name};
use crate::analysis::notes::{Doubt, Note, Pace, Refutation, Rise};
use crate::analysis::oom::DeviceNote;
use crate::analysis::phases::Role;
use crate::analysis::thresholds::LEAST_MARKERS;
use crate::store::launch::{Descendant, Launch};
use crate::store::{self, attempts};
use crate::symbols::{Line, file_name};
use crate::units::{Bytes, counted, plural};

pub fn doubt(doubt: &Doubt) -> String {
    match doubt {
        Doubt::Unwatched(reason) => format!("The command could not be watched: {reason}."),
        Doubt::NoDump => {
            "No process left a readable dump. Either none ran a loop, or worked for more than a moment after its imports, \
             or the command cleared LD_PRELOAD."
                .into()
        }
        Doubt::CutShort => "The job was cut short. Its dumps show no leak, but not what came after the last.".into(),
        Doubt::Stopped => "Recording stopped while the job went on, so the rest of it was not seen. A full disk does \
            that, and the job's standard error has the reason."
            .into(),
        Doubt::DumpsStop(at, Range { start: dumped, end: reached }) => format!(
            "The dumps of the loop{} stop at iteration {dumped}, and it went on to at least {reached}. The rest were \
             lost in a copy, or the job had no free file descriptor to write them with.",
            place(" at ", at.as_ref())
        ),
        Doubt::Damaged => "The last files of a process cannot be read, so its end was not seen.".into(),
        Doubt::FailedEarly => "The job failed before it reached any loop that looks like its work. Mend that error \
            first, and run it again."
            .into(),
        Doubt::GrewUnseen(Descendant { pid, command, late_growth: added, .. }) => format!(
            "Process {pid} ({command}) grew by {} in the second half of its life, and was not watched. Pass LD_PRELOAD \
             and MEMCREEP_OUT on in its environment, unless it is linked statically.",
            Bytes::of(*added)
        ),
        Doubt::Resumed(Rise { memory, added, .. }) => format!(
            "{memory} grew by {} in steps, which had slowed down and came again near the end. That may be a cache that is \
             filling, or a rare leak. Run for longer.",
            Bytes(*added)
        ),
        Doubt::UnseenMappings(Pace { rate, unit, .. }, added) => format!(
            "Resident memory grew by {} per {}, {} so far, in mappings that were not made through libc's mmap. Look for \
             threads that pile up, or a library with an allocator of its own.",
            Bytes(*rate),
            super::unit(unit),
            Bytes(*added)
        ),
        Doubt::GraphPools(Pace { memory, rate, unit }, added) => format!(
            "The pools of CUDA graphs on {memory} grew by {} per {}, {} so far. A graph keeps its pool for as long as it \
             lives. Capture once and replay, delete the old graphs, or let them share a pool.",
            Bytes(*rate),
            super::unit(unit),
            Bytes(*added)
        ),
        Doubt::NoMarkers => {
            "It left too few dumps: it had no loop, and ended or stood still before time could tell.".into()
        }
        Doubt::NoLoop => "No loop was found, and the job was too short to judge by time. Name the loop with --loop \
            FILE:LINE, mark it in the code, or run longer."
            .into(),
        Doubt::TooFew(markers, unit, source) => {
            let other = if *source == Source::Explicit {
                "mark more often"
            } else {
                "name an inner loop with --loop FILE:LINE"
            };
            let (seen, units) = (counted(*markers, &name(unit)), plural(&name(unit)));
            format!("Only {seen} began, and a trend needs {LEAST_MARKERS}. Run more {units}, or {other}.")
        }
        Doubt::Late(Rise { memory, added, unit, .. }) => format!(
            "{memory} grew by {} over the last two markers, which may be the start of a leak. Run a few more {}.",
            Bytes(*added),
            plural(&name(unit))
        ),
        Doubt::EachOfFew(Rise { memory, added, unit, at }, iterations) => format!(
            "Only {} began{}, and {memory} grew from each to the next, by {} in all. A trend needs {LEAST_MARKERS}, so \
             run more {}.",
            counted(*iterations, &name(unit)),
            place(" at ", at.as_ref()),
            Bytes(*added),
            plural(&name(unit))
        ),
        Doubt::Wandering(Rise { memory, added, .. }) => format!(
            "A backlog on {memory} rose and fell, and ended {} higher. Run for longer to see whether it keeps rising.",
            Bytes(*added)
        ),
        Doubt::Replaced(Rise { memory, added, at, .. }) => format!(
            "A block{} on {memory} was replaced by ever larger ones, up by {} in all. That is a leak if each is made \
             from the last, and not if the inputs only get longer. A longer run, with the holder search, can tell.",
            place(" from ", at.as_ref()),
            Bytes(*added)
        ),
        Doubt::Loading(added) => format!(
            "Memory grew by {} outside any loop that is known to train or serve, and the job ended within seconds. \
             It may have been loading its data. A longer run can tell.",
            Bytes(*added)
        ),
        Doubt::InWorker(added) => format!(
            "A worker grew by {} while the main loop came round too seldom to judge it by. Name a faster loop with \
             --loop FILE:LINE.",
            Bytes(*added)
        ),
        Doubt::Undumped(added, at) => format!(
            "Memory grew by {} in the loop{}, of which no dump was kept. Name that loop with --loop FILE:LINE.",
            Bytes(*added),
            place(" at ", at.as_ref())
        ),
    }
}

pub fn note(note: &Note) -> String {
    match note {
        Note::LoopDidNotRun(place) => format!("No Python loop at {place} ran, so --loop had no effect."),
        Note::TooSmall(leak) => format!(
            "{} grows by {} per {}{}, {} so far: too little to call a leak.",
            leak.memory,
            Bytes(leak.growth.rate),
            name(&leak.unit),
            place(" at ", leak.lines.kept_at.as_ref().or(leak.lines.allocated_at.first())),
            Bytes(leak.growth.added)
        ),
        Note::Bounded(leak) => format!(
            "`{}` is bounded and still filling{}. It will reach about {} on {}, with {}, which fits.",
            leak.holder.as_ref().map(|holder| path::name(&holder.name())).unwrap_or_default(),
            place(", at ", leak.lines.kept_at.as_ref()),
            Bytes(leak.bound.map_or(0.0, |bound| bound.bytes)),
            leak.memory,
            counted(leak.bound.map_or(0, |bound| bound.items), "item")
        ),
        Note::SearchStopped(stop, error) => {
            let why = match stop {
                Stop::NoRoom => "too little memory was free. Run with a smaller batch or data set, or with more memory",
                Stop::Allowance => {
                    "it had used its share of memory, on a job with very many Python objects. Run with a smaller data set"
                }
                Stop::Rdma => {
                    "the job has memory registered for RDMA, which a copy can corrupt before Linux 5.12. Run on one \
                     machine, or on a newer kernel"
                }
                Stop::Pinned => {
                    "the job may have memory pinned for a GPU, which a copy of the process could corrupt here. Run it \
                     under `memcreep run` on Linux itself, and not gVisor, or without registered and pinned memory"
                }
                Stop::Unprotected => {
                    "its copy of the process could not be cut off from the job. That needs /proc, and leave to use \
                     seccomp and mprotect. Run it outside the sandbox or security policy that forbids those"
                }
                Stop::Queue => "another job's search never made way. Resume or end any job that is suspended here",
                Stop::Crashed => "its copy of the process crashed, which the job did not notice. Please report this",
                Stop::TooSlow => "it reached its limit of time. A library's code may have hung in the copy of the process",
                Stop::Failed => &format!("memcreep met an error of its own: {}. Please report this", error.join("; ")),
            };
            format!("The search for what holds the memory stopped, because {why}.")
        }
        Note::SearchFaults(faults) => {
            format!("The search for what holds the memory could not look into some objects: {}.", faults.join("; "))
        }
        Note::Result(leak) => format!(
            "{} grew by {}{}. That is the result that a library's call was building, and no leak.",
            leak.memory,
            Bytes(leak.growth.added),
            place(" at ", leak.lines.stored_at.as_ref().or(leak.lines.made_at.as_ref())),
        ),
        Note::Excused(Rise { memory, added, at, .. }, role) => {
            let place = if at.is_some() { place("in the loop at ", at.as_ref()) } else { "outside any loop".into() };
            let excuse = match role {
                Role::SetUp => "set-up, as the job's main work came later",
                _ => "one short action, and no leak",
            };
            format!("{memory} grew by {} {place}. That counts as {excuse}.", Bytes(*added))
        }
        Note::CacheGrows(Pace { memory, rate, unit }, size) => format!(
            "The framework's cache on {memory} grew by {} per {}, to {}, while its tensors did not. Changing shapes or \
             new streams do that.{}",
            Bytes(*rate),
            name(unit),
            Bytes(*size),
            if matches!(memory, Memory::Cuda(_)) {
                " It gives unused segments back when the card is full."
            } else {
                ""
            }
        ),
        Note::Unexplained(Pace { rate, unit, .. }) => {
            format!("Resident memory grew by {} per {} without any live block to explain it.", Bytes(*rate), name(unit))
        }
        Note::FreeSpaceGrows(Pace { rate, unit, .. }) => format!(
            "Resident memory grew by {} per {} in free space that malloc keeps. Unless something piles up, that \
             levels off.",
            Bytes(*rate),
            name(unit)
        ),
        Note::MappedFiles(added, files) => format!(
            "Reading {} through a mapping raised the resident size by {}. That is no leak: the kernel takes such pages \
             back when it needs them.",
            Vec::from_iter(files.iter().map(|file| file_name(file))).join(", "),
            Bytes(*added)
        ),
        Note::NoLeak(Pace { memory, rate, unit }, why) => {
            let but = match why {
                Refutation::Moved => "other lines gave up as much".into(),
                Refutation::NotCounted => "the allocators' exact counts did not rise with them".into(),
                Refutation::MadeAfresh => "each only replaces a smaller one, and is not made from it".into(),
                Refutation::ReplacesOlder { net } => format!(
                    "it grew by only {} in all. They mostly take the place of blocks from before memcreep attached, as \
                     in a buffer that is full",
                    Bytes(*net)
                ),
            };
            format!("New blocks on {memory} added {} per {}, but {but}.", Bytes(*rate), name(unit))
        }
        Note::UnseenDevice(name) => {
            format!("The job has loaded {name}, whose device memory memcreep cannot see. The verdict does not cover that.")
        }
        Note::InOnePass(at) => format!(
            "The outer loop{} has not come round since memcreep attached. If it drops this memory when it does, this is \
             no leak: stay attached for longer to see.",
            place(" at ", at.as_ref())
        ),
        Note::Missed(why) => format!("A process of the job was not watched: {why}."),
        Note::NoAgent => "memcreep's Python agent did not start, so there are no Python lines, loops or holders. It \
            needs CPython 3.7 or later, with a GIL and without -S."
            .into(),
        Note::SearchUnfinished => {
            "A search for what holds the memory has not finished. If it is still running, `memcreep report` will wait for \
             it. Otherwise the wait for it was interrupted, or it was killed, as the kernel does when memory runs out."
            .into()
        }
        Note::Recorded(text) => text.clone(),
    }
}

pub fn device_note(note: &DeviceNote) -> String {
    match note {
        DeviceNote::Caught { last, count, survived } => {
            let place = last.failed_at.as_ref().map(|at| format!(" at {}", oom::place(at))).unwrap_or_default();
            let Oom { cause, memory, story: Story { explanation, fix, .. }, .. } = Oom::of(last);
            let count = counted((*count).into(), "failed allocation");
            let asked = last.requested.map_or("a context".into(), |size| Bytes::of(size).to_string());
            let facts = format!("{count} on {memory}. The last asked for {asked}{place}");
            match survived {
                true => format!("The job carried on after {facts} (cause: {cause})."),
                false => format!("The command succeeded despite {facts}. {explanation} {fix}"),
            }
        }
        DeviceNote::IdlePool(pool) => {
            let (facts, fix) = oom::idle_pool(pool);
            format!("{facts} Whatever allocates outside it, such as cuDNN or another process, could be starved. {fix}")
        }
        DeviceNote::SegmentsOnly(framework) => format!(
            "memcreep saw only the segments that {} took from the driver, not the arrays inside them. Where it caches \
             memory, a line named here is one that made the cache grow, and may not be the one that leaks.",
            framework.name
        ),
    }
}

/// Points to the attempt before the one in `folder`, which may be the one that ran out of memory.
pub fn earlier_attempt(folder: &Path) -> Option<String> {
    let earlier = attempts::previous(folder)?;
    let has_failed = |launch: &Launch| launch.was_killed() || launch.ending.is_some_and(|it| !it.is_success());
    let how = if store::launches_in(&earlier).iter().any(has_failed) { " failed or was killed" } else { " is kept" };
    let earlier = shell_word(&attempts::spelling(&earlier).to_string_lossy());
    Some(format!("The attempt before this one{how}: memcreep report {earlier}"))
}

/// `train.py:44` after `lead`, or nothing.
fn place(lead: &str, line: Option<&Line>) -> String {
    line.and_then(|line| Some(format!("{lead}{}:{}", file_name(&line.file), line.line?))).unwrap_or_default()
}
