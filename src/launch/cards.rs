//! Asks the driver and NVML about this machine's cards: their names, and who else holds their memory.
//!
//! Only questions are asked. No context is created, no process is signalled, and a job that used no card loads neither
//! library.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};

use cudarc::driver::{result, sys};
use memcreep_format::files;
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;

use crate::store::launch::{Card, Tenant};
use crate::store::{self, read};

/// A wedged driver must not hold up signals or the report for long.
const PATIENCE: Duration = Duration::from_secs(5);
const BETWEEN_SURVEYS: Duration = Duration::from_secs(20);
/// The kernel gives the machine's own namespace of process ids this fixed number.
const HOST_NAMESPACE: &str = "pid:[4026531836]";
const MOST_WORDS: usize = 3;

/// Notices failed allocations while the job runs, since whoever holds the card may be gone by its end.
#[derive(Default)]
pub struct Failures {
    seen: Option<SystemTime>,
    surveyed: Option<Instant>,
}

impl Failures {
    pub fn has_new(&mut self, run: &Path, host: &str) -> bool {
        if self.surveyed.is_some_and(|then| then.elapsed() < BETWEEN_SURVEYS) {
            return false;
        }
        let changed = |folder: PathBuf| folder.join(files::FAILURE).metadata().ok()?.modified().ok();
        let latest = local_folders(run, host).filter_map(changed).max();
        let is_new = latest > self.seen;
        if is_new {
            *self = Self { seen: latest, surveyed: Some(Instant::now()) };
        }
        is_new
    }
}

/// Whether any of the job's processes on this machine had a device.
pub fn were_used(run: &Path, host: &str) -> bool {
    local_folders(run, host).any(|folder| {
        let is_dump = |path: &PathBuf| name(path).starts_with(files::DUMP_PREFIX) && name(path).ends_with(".json");
        let last = store::list(&folder).unwrap_or_default().into_iter().rfind(is_dump);
        folder.join(files::FAILURE).exists()
            || last.is_some_and(|path| read::dump(&path).is_ok_and(|dump| !dump.devices.is_empty()))
    })
}

fn local_folders(run: &Path, host: &str) -> impl Iterator<Item = PathBuf> {
    let prefix = format!("{}-", host.replace('/', "_"));
    store::list(run).unwrap_or_default().into_iter().filter(move |path| name(path).starts_with(&prefix))
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Without NVML the driver still names the cards, but it is slow to start, and so is left until the job has ended.
pub fn survey(running: bool) -> Vec<Card> {
    let during = running.then(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64());
    let (sender, receiver) = mpsc::channel();
    let ask = move || from_nvml().filter(|cards| !cards.is_empty()).or_else(|| (!running).then(from_driver)?);
    _ = std::thread::Builder::new().spawn(move || sender.send(ask()));
    let cards = receiver.recv_timeout(PATIENCE).ok().flatten().unwrap_or_default();
    cards.into_iter().map(|card| Card { during, ..card }).collect()
}

fn from_nvml() -> Option<Vec<Card>> {
    let nvml = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().ok()?;
    let describe = |index| {
        let device = nvml.device_by_index(index).ok()?;
        let tenants = device.running_compute_processes().ok().and_then(|mut processes| {
            processes.extend(device.running_graphics_processes().unwrap_or_default());
            processes.sort_by_key(|process| process.pid);
            processes.dedup_by_key(|process| process.pid);
            // A list without sizes, as under WSL, says nothing of who holds what.
            let tenants = processes.into_iter().map(|process| match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some(Tenant { pid: process.pid, command: command(process.pid), bytes }),
                UsedGpuMemory::Unavailable => None,
            });
            tenants.collect()
        });
        Some(Card { uuid: device.uuid().ok()?, name: device.name().ok(), index: Some(index), tenants, during: None })
    };
    Some((0..nvml.device_count().ok()?).filter_map(describe).collect())
}

fn from_driver() -> Option<Vec<Card>> {
    // SAFETY: only tries to load the driver. Without it, cudarc's other functions would panic.
    unsafe { sys::is_culib_present() }.then_some(())?;
    result::init().ok()?;
    let describe = |ordinal| {
        let device = result::device::get(ordinal).ok()?;
        let bytes = result::device::get_uuid(device).ok()?.bytes;
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let uuid = format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]);
        Some(Card { uuid, name: result::device::get_name(device).ok(), ..Card::default() })
    };
    Some((0..result::device::get_count().ok()?).filter_map(describe).collect())
}

/// In a container NVML's id may be an unrelated process's here, so there it counts only if that process has the driver
/// loaded. Options are left out: they may hold someone else's secrets.
fn command(pid: u32) -> Option<String> {
    let on_host = std::fs::read_link("/proc/self/ns/pid").is_ok_and(|link| link == Path::new(HOST_NAMESPACE));
    let has_driver = |maps| BufReader::new(maps).lines().map_while(Result::ok).any(|line| line.contains("/libcuda.so"));
    (on_host || std::fs::File::open(format!("/proc/{pid}/maps")).is_ok_and(has_driver)).then_some(())?;
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    Some(without_options(&String::from_utf8_lossy(&line))).filter(|command| !command.is_empty())
}

fn without_options(line: &str) -> String {
    let words = line.split(['\0', ' ']).filter(|word| !word.is_empty() && !["-m", "-u"].contains(word));
    let plain = words.take_while(|word| !word.starts_with('-') && !word.contains(['=', '@']));
    plain.take(MOST_WORDS).map(crate::symbols::file_name).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_process_is_named_without_its_options() {
        assert_eq!(without_options("/usr/bin/python3\0-u\0/home/a/train.py\0--token\0abc\0"), "python3 train.py");
        assert_eq!(without_options("python\0-m\0vllm.server\0key=abc\0"), "python vllm.server");
    }
}
