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
use memcreep_format::secrets::CommandLine;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::{Device, Nvml};

use crate::store::launch::{Card, Tenant, now};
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
            || last.is_some_and(|path| {
                read::dump(&path).is_ok_and(|dump| dump.process.has_context || !dump.devices.is_empty())
            })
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
    let during = running.then(now);
    let (sender, receiver) = mpsc::channel();
    let ask = move || from_nvml().filter(|cards| !cards.is_empty()).or_else(|| (!running).then(from_driver)?);
    _ = std::thread::Builder::new().spawn(move || sender.send(ask()));
    let cards = receiver.recv_timeout(PATIENCE).ok().flatten().unwrap_or_default();
    cards.into_iter().map(|card| Card { during, ..card }).collect()
}

pub(super) fn open_nvml() -> Option<Nvml> {
    Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().ok()
}

fn from_nvml() -> Option<Vec<Card>> {
    let nvml = open_nvml()?;
    let describe = |device: &Device, index| {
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
        // The driver gives a part's id in the same form as a whole card's.
        let uuid = device.uuid().ok()?.replace("MIG-", "GPU-");
        Some(Card { uuid, name: device.name().ok(), index: Some(index), tenants, during: None })
    };
    let with_parts = |index| {
        let device = nvml.device_by_index(index).ok()?;
        let parts =
            (0..device.mig_device_count().unwrap_or(0)).filter_map(|part| device.mig_device_by_index(part).ok());
        Some(Vec::from_iter(
            describe(&device, index).into_iter().chain(parts.filter_map(|part| describe(&part, index))),
        ))
    };
    Some((0..nvml.device_count().ok()?).filter_map(with_parts).flatten().collect())
}

/// Whether this machine has the driver, with all these functions. cudarc panics at one that is missing.
pub fn has_driver(functions: &[&str]) -> bool {
    // SAFETY: only loads the driver, and calls nothing that it finds.
    unsafe {
        sys::is_culib_present() && functions.iter().all(|name| sys::culib().get::<*const ()>(name.as_bytes()).is_ok())
    }
}

fn from_driver() -> Option<Vec<Card>> {
    has_driver(&["cuInit", "cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetName", "cuDeviceGetUuid_v2"]).then_some(())?;
    result::init().ok()?;
    let describe = |ordinal| {
        let device = result::device::get(ordinal).ok()?;
        let mut id = sys::CUuuid { bytes: [0; 16] };
        // SAFETY: the call fills in `id`. Unlike the older form, it tells a part of a card from the whole.
        unsafe { sys::cuDeviceGetUuid_v2(&mut id, device) }.result().ok()?;
        let uuid = memcreep_format::card_uuid(id.bytes.map(|byte| byte as u8));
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
    let names = plain.take(MOST_WORDS).map(|word| crate::symbols::file_name(word).to_owned());
    CommandLine::from(Vec::from_iter(names)).words().join(" ")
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
