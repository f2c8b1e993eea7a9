//! What one process held on one device at one moment: its last dump, or an allocation that failed.

use memcreep_format::{Device, Dump, Failure, Kind, Process, SiteId, Usage};

use crate::knowledge::{self, Framework, cuda};
use crate::store::Recording;
use crate::store::stack::{Stack, Tables};
use crate::symbols::file_name;

pub struct DeviceState {
    pub process: Process,
    /// Seconds since 1970.
    pub time: f64,
    pub device: Device,
    pub usage: Usage,
    /// Tensors and direct allocations.
    pub live: Vec<Held>,
    pub failure: Option<Failure>,
}

/// The live blocks of one site.
pub struct Held {
    pub site: SiteId,
    pub kind: Kind,
    pub bytes: u64,
    pub stack: Stack,
}

impl DeviceState {
    /// The state at the process's last failure, if it had one, and then each device at its last dump.
    pub fn all_of(recording: &Recording) -> Vec<Self> {
        let mut states: Vec<_> = recording.failure.clone().and_then(Self::at_failure).into_iter().collect();
        let latest = recording.timelines.iter().max_by(|a, b| a.last().seconds.total_cmp(&b.last().seconds));
        let Some(timeline) = latest else { return states };
        for device in &timeline.last().devices {
            let sites = timeline.sites.iter().filter(|(_, site)| site.memory == device.memory && site.kind.is_live());
            let live = sites.map(|(site, history)| {
                let bytes = history.bytes.last().map_or(0, |bytes| *bytes as u64);
                Held { site: *site, kind: history.kind, bytes, stack: history.stack.clone() }
            });
            states.push(Self {
                process: recording.process.clone(),
                time: recording.process.started + timeline.last().seconds,
                device: device.clone(),
                usage: timeline.last().usage,
                live: live.filter(|held| held.bytes > 0).collect(),
                failure: None,
            });
        }
        // The packages are known best at the last dump.
        states.iter_mut().for_each(|state| state.process.packages.extend(recording.process.packages.clone()));
        states
    }

    fn at_failure(mut dump: Dump) -> Option<Self> {
        let (tables, failure) = (Tables::take(&mut dump), dump.failure?);
        let sites = dump.sites.iter().filter(|site| site.memory == failure.memory && site.kind.is_live());
        let live =
            sites.map(|site| Held { site: site.id, kind: site.kind, bytes: site.bytes, stack: tables.of_site(site) });
        Some(Self {
            time: dump.process.started + dump.marker.seconds,
            process: dump.process,
            usage: dump.usage,
            device: dump.devices.into_iter().find(|device| device.memory == failure.memory)?,
            live: live.collect(),
            failure: Some(failure),
        })
    }

    pub fn site(&self, site: SiteId) -> Option<&Held> {
        self.live.iter().find(|held| held.site == site)
    }

    pub fn is_of(&self, process: &Process) -> bool {
        (self.process.pid, &self.process.host) == (process.pid, &process.host)
    }

    /// All that it has taken from the driver.
    pub fn taken(&self) -> u64 {
        self.device.reserved + self.device.direct
    }
}

impl Held {
    /// The path of the library that asked for the memory, past the CUDA runtime that it asked through.
    fn asker(&self) -> Option<&str> {
        self.stack.native().map(|(module, _)| module.path.as_str()).find(|path| !cuda::is_go_between(path))
    }

    pub fn framework(&self) -> Option<&'static Framework> {
        knowledge::of_library(self.asker()?)
    }

    /// The name of that library, as a device's usage lists it.
    pub fn library(&self) -> &str {
        let name = |path| cuda::library(path).or(self.framework().map(|it| it.name)).unwrap_or(file_name(path));
        self.asker().map_or("unknown code", name)
    }
}
