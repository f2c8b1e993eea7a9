//! The doctor's checks, each with what to do if it fails.

use std::ffi::{CStr, OsStr, OsString};
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::result;
use memcreep_format::{Dump, Kind, Memory, Usage};
use tempfile::TempDir;

use super::probe::{DRIVER, HOST_BYTES};
use super::{Check, Status};
use crate::analysis::growth::Rule;
use crate::launch::{self, cards, library, watchable};
use crate::report::answer::{Report, limits};
use crate::store::timeline::Space;
use crate::store::{Recording, Run, read};
use crate::symbols::Names;
use crate::units::{Bytes, counted, grouped};

/// A driver that has no daemon can take this long to wake a card.
const PATIENCE: Duration = Duration::from_secs(60);
const SEND_IT: &str = "If no other library is in LD_PRELOAD, send this output to memcreep's maintainers.";
/// Line 3 allocates and keeps.
const LEAKING_SCRIPT: &str = "kept = []\nfor epoch in range(8):\n    kept.append(bytearray(2 << 20))\n";

pub fn all(python: Option<OsString>) -> Vec<Check> {
    let mut checks = vec![c_library()];
    let (loader, usage) = loader();
    checks.push(loader);
    checks.extend(usage.map(limits));
    checks.extend([interpreter(python), right_to_attach()]);
    checks.extend(gpus());
    checks
}

fn check(name: &str, outcome: Result<String>, fix: &str) -> Check {
    let (status, detail, fix) = match outcome {
        Ok(detail) => (Status::Ok, detail, None),
        Err(error) => (Status::Failed, format!("{error:#}."), Some(fix.to_owned())),
    };
    Check { name: name.into(), status, detail, fix }
}

fn skipped(name: &str, detail: &str) -> Check {
    Check { name: name.into(), status: Status::Skipped, detail: detail.into(), fix: None }
}

fn c_library() -> Check {
    // SAFETY: glibc returns a static string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let detail = format!("glibc {version} on {}.", std::env::consts::ARCH);
    if version.split('.').nth(1).and_then(|minor| minor.parse().ok()).is_some_and(|minor: u32| minor < 33) {
        let fix = "Before 2.33 it has no counters of its heap, so free space that malloc keeps is not explained.";
        return Check { name: "C library".into(), status: Status::Warning, detail, fix: Some(fix.into()) };
    }
    check("C library", Ok(detail), "")
}

/// Also gives what the preload library read of the machine.
fn loader() -> (Check, Option<Usage>) {
    let path = match library::path(None) {
        Ok(path) => path,
        Err(error) => return (check("loader", Err(error), "Then run the doctor again."), None),
    };
    let outcome = probe(Memory::Host).map(|(_, usage)| usage);
    let usage = outcome.as_ref().ok().copied();
    let detail = outcome.map(|_| format!("{} is preloaded, and sees malloc and free.", path.display()));
    (check("loader", detail, SEND_IT), usage)
}

fn limits(usage: Usage) -> Check {
    /// Docker's default, which a few batches fill.
    const SMALL_FOLDER: u64 = 64 << 20;
    let host = Space::of_host(&usage).map(|space| format!("{}.", limits::describe(space)));
    let folder = Space::of_shared_folder(&usage);
    let shared = folder.map(|folder| format!(" /dev/shm has {}.", Bytes::of(folder.limit))).unwrap_or_default();
    let outcome = host.map(|host| host + &shared).context("the machine's memory cannot be read");
    let checked = check("limits", outcome, "Mount /proc.");
    match folder.filter(|folder| folder.limit <= SMALL_FOLDER && checked.status == Status::Ok) {
        Some(folder) => {
            let fix = format!("For DataLoader workers, {}.", limits::how_to_raise(folder.limited_by));
            Check { status: Status::Warning, fix: Some(fix), ..checked }
        }
        None => checked,
    }
}

fn interpreter(chosen: Option<OsString>) -> Check {
    let python = chosen.clone().unwrap_or("python3".into());
    let outcome = finds_a_leak(&python);
    let is_absent = |error: &anyhow::Error| {
        error.downcast_ref().is_some_and(|it: &std::io::Error| it.kind() == ErrorKind::NotFound)
    };
    if chosen.is_none() && outcome.as_ref().is_err_and(is_absent) {
        return skipped("Python", "There is no python3 here. Name an interpreter with --python.");
    }
    check("Python", outcome, "Name a dynamically linked CPython that the README lists, with --python.")
}

fn finds_a_leak(python: &OsStr) -> Result<String> {
    if let Some(obstacle) = watchable::obstacle(python) {
        bail!(obstacle);
    }
    let folder = tempfile::tempdir()?;
    let script = folder.path().join("leak.py");
    std::fs::write(&script, LEAKING_SCRIPT)?;
    let run = record(Command::new(python).arg(script), &folder).with_context(|| format!("cannot run {python:?}"))?;
    let began = Instant::now();
    while !run.running_searches().is_empty() && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(20));
    }
    let report = Report::of(&run, Rule::default(), &Names::default(), || {});
    let name = format!("Python {}", report.python.as_deref().context("it is not CPython")?);
    let why = report.notes.first().map(|note| format!(". {}", note.trim_end_matches('.'))).unwrap_or_default();
    let finding = report.findings.first().with_context(|| format!("a leak under {name} was not found{why}"))?;
    let lines = [finding.allocated_at.first(), finding.kept_at.as_ref()].map(|line| line?.line);
    ensure!(lines[0] == Some(3), "a leak under {name} got no line{why}");
    ensure!(finding.held_by.is_some() && lines[1] == Some(3), "a leak under {name} got no holder{why}");
    Ok(format!("A leak under {name} got its loop, its line and its holder."))
}

fn right_to_attach() -> Check {
    match launch::permission::obstacle() {
        None => check("attach", Ok("This user may attach to its own processes.".into()), ""),
        Some((detail, fix)) => Check { name: "attach".into(), status: Status::Warning, detail, fix: Some(fix.into()) },
    }
}

fn gpus() -> Vec<Check> {
    if !cards::has_driver(&DRIVER) {
        return vec![skipped("GPU", "There is no GPU to check: libcuda.so.1 is not installed.")];
    }
    let count = match result::init().and_then(|()| result::device::get_count()) {
        Ok(count @ 1..) => count,
        Ok(_) => return vec![skipped("GPU", "There is no GPU to check.")],
        Err(error)
            if !Path::new("/dev/nvidiactl").exists()
                || error.0 == cudarc::driver::sys::CUresult::CUDA_ERROR_NO_DEVICE =>
        {
            return vec![skipped("GPU", &format!("There is no GPU to check: the driver says {:?}.", error.0))];
        }
        Err(error) => {
            let error = anyhow::anyhow!("the driver does not start: {:?}", error.0);
            return vec![check("GPU", Err(error), "See whether nvidia-smi works.")];
        }
    };
    let one = |ordinal: i32| {
        let (memory, name) =
            (Memory::Cuda(ordinal as u8), result::device::get(ordinal).and_then(result::device::get_name));
        let detail = probe(memory).map(|(steps, _)| {
            format!("{}: right to the byte after each of {}.", name.unwrap_or_default(), counted(steps, "call"))
        });
        check(&memory.to_string(), detail, &format!("If the card is full, free it. {SEND_IT}"))
    };
    (0..count).map(one).collect()
}

/// Runs a probe, and compares each of its markers with what it says. Gives how many there were.
fn probe(memory: Memory) -> Result<(u64, Usage)> {
    let folder = tempfile::tempdir()?;
    let run = record(Command::new(std::env::current_exe()?).args(["doctor", "--probe", &memory.to_string()]), &folder)?;
    let timelines = run.folders.iter().flat_map(|folder| Recording::load(folder).timelines);
    let dumps = timelines.flat_map(|timeline| timeline.points).filter_map(|point| read::dump(&point.file).ok());
    let marked = Vec::from_iter(dumps.filter(|dump| dump.marker.label.is_some()));
    marked.iter().try_for_each(compare)?;
    Ok((marked.len() as u64, marked.last().context("the preload library recorded nothing")?.usage))
}

fn compare(dump: &Dump) -> Result<()> {
    let label = dump.marker.label.as_deref().unwrap_or_default();
    let [call, memory, expected] = label.split(' ').collect::<Vec<_>>()[..] else { bail!("{label:?} is no step") };
    let sites = dump.sites.iter().filter(|site| site.memory.to_string() == memory && site.kind.is_live());
    let seen: u64 =
        sites.filter(|it| it.kind == Kind::Direct || it.bytes == HOST_BYTES as u64).map(|it| it.bytes).sum();
    let expected = expected.parse()?;
    ensure!(
        seen == expected,
        "after {call}, {memory} had {} bytes and memcreep saw {}",
        grouped(expected),
        grouped(seen)
    );
    Ok(())
}

/// Runs a command under the preload library, with none of the user's settings for it.
fn record(command: &mut Command, folder: &TempDir) -> Result<Run> {
    let (out, complaints) = (folder.path().join("run"), folder.path().join("errors"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"MEMCREEP_")) {
        command.env_remove(name);
    }
    launch::preload(command, &library::path(None)?, &out);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(std::fs::File::create(&complaints)?).spawn()?;
    let began = Instant::now();
    while child.try_wait()?.is_none() && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    let (status, said) = (child.wait()?, String::from_utf8_lossy(&std::fs::read(complaints)?).into_owned());
    let said =
        said.lines().last().map(|line| format!(": {}", line.trim_start_matches("memcreep: "))).unwrap_or_default();
    ensure!(status.success(), "the test program ended with {status}{said}");
    Run::open(&out).map_err(|_| anyhow::anyhow!("the preload library recorded nothing{said}"))
}
