//! The usage of one device, as one process sees them: parts that add up to the card's capacity.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memcreep_format::{Kind, Memory};
use serde::Serialize;

use super::device_state::DeviceState;
use super::thresholds::{CLOCK_SECONDS, RECENT_SECONDS};
use crate::store::launch::{Card, Launch, Tenant};

#[derive(Clone, Debug, Serialize)]
pub struct DeviceUsage {
    pub memory: Memory,
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    /// The physical card, and its number in `nvidia-smi`.
    pub uuid: Option<String>,
    pub index: Option<u32>,
    pub name: Option<String>,
    pub capacity: Option<u64>,
    pub tensors: u64,
    /// Reserved by a framework's allocator, and not in tensors.
    pub unused: u64,
    /// Taken from the driver outside those allocators, largest first.
    pub direct: Vec<Direct>,
    /// The rest of what the card has given out: this process's context, and any process missing from `others`.
    pub overhead: Option<u64>,
    pub others: Vec<Other>,
    /// Whether NVML listed the card's processes.
    pub others_listed: bool,
    pub free: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Direct {
    pub library: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Other {
    #[serde(flatten)]
    pub tenant: Tenant,
    /// Whether it is another process of the watched job.
    pub in_job: bool,
}

impl DeviceUsage {
    pub fn of(state: &DeviceState, job: &[DeviceState], launches: &[Launch]) -> Self {
        let (device, card) = (&state.device, card(state, job, launches));
        let mut libraries: BTreeMap<&str, u64> = BTreeMap::new();
        for held in state.live.iter().filter(|held| held.kind == Kind::Direct && held.bytes > 0) {
            *libraries.entry(held.library()).or_default() += held.bytes;
        }
        let mut direct: Vec<_> =
            libraries.into_iter().map(|(name, bytes)| Direct { library: name.into(), bytes }).collect();
        direct.sort_by_key(|direct| Reverse(direct.bytes));
        let others = others(state, job, card);
        let free = |(capacity, outside): (u64, u64)| capacity.saturating_sub(outside).saturating_sub(state.taken());
        Self {
            memory: device.memory,
            host: state.process.host.clone(),
            pid: state.process.pid,
            rank: state.process.rank,
            uuid: device.uuid.clone(),
            index: card.and_then(|card| card.index),
            name: card.and_then(|card| card.name.clone()),
            capacity: device.capacity,
            tensors: device.allocated,
            unused: device.reserved.saturating_sub(device.allocated),
            direct,
            overhead: device.outside.map(|outside| outside.saturating_sub(total(&others))),
            others,
            others_listed: card.is_some_and(|card| card.tenants.is_some()),
            free: device.capacity.zip(device.outside).map(free),
        }
    }

    pub fn others_bytes(&self) -> u64 {
        total(&self.others)
    }
}

fn total(others: &[Other]) -> u64 {
    others.iter().map(|other| other.tenant.bytes).fold(0, u64::saturating_add)
}

/// The job's other processes that had the same card while this one ran.
pub fn neighbours<'a>(state: &'a DeviceState, job: &'a [DeviceState]) -> impl Iterator<Item = &'a DeviceState> {
    job.iter().filter(move |other| {
        let overlaps =
            other.process.started <= state.time + CLOCK_SECONDS && other.time + CLOCK_SECONDS >= state.process.started;
        state.device.uuid.is_some()
            && other.device.uuid == state.device.uuid
            && !other.is_of(&state.process)
            && overlaps
    })
}

/// A survey made while the job ran lists the job too, so it serves only if NVML's ids are the ones that we know.
fn card<'a>(state: &DeviceState, job: &[DeviceState], launches: &'a [Launch]) -> Option<&'a Card> {
    let cards = || {
        let local = launches.iter().filter(|launch| launch.host == state.process.host);
        local.flat_map(|launch| &launch.cards).filter(|card| Some(&card.uuid) == state.device.uuid.as_ref())
    };
    let is_ours = |tenant: &Tenant| job.iter().any(|known| known.process.pid == tenant.pid);
    let at_the_time = cards().find(|card| {
        card.during.is_some_and(|time| (time - state.time).abs() < RECENT_SECONDS)
            && card.tenants.iter().flatten().any(is_ours)
    });
    at_the_time.or_else(|| cards().find(|card| card.during.is_none()))
}

/// Largest first, and together no more than the driver said was gone: a process may have come or grown since.
fn others(state: &DeviceState, job: &[DeviceState], card: Option<&Card>) -> Vec<Other> {
    let listed = card.and_then(|card| card.tenants.as_ref()).into_iter().flatten();
    let listed = listed.filter(|tenant| tenant.pid != state.process.pid);
    let mut others: Vec<_> = listed.map(|tenant| Other { tenant: tenant.clone(), in_job: false }).collect();
    let outside = state.device.outside.unwrap_or(u64::MAX);
    for neighbour in neighbours(state, job) {
        let (pid, words) = (neighbour.process.pid, neighbour.process.command.words().iter().take(3));
        match others.iter().position(|other| other.tenant.pid == pid) {
            Some(index) => others[index].in_job = true,
            // It has ended or shrunk since its last dump.
            None if neighbour.taken() > outside.saturating_sub(total(&others)) => {}
            None => {
                let command = words.map(|word| crate::symbols::file_name(word)).collect::<Vec<_>>().join(" ");
                others.push(Other {
                    tenant: Tenant { pid, command: Some(command), bytes: neighbour.taken() },
                    in_job: true,
                });
            }
        }
    }
    let mut left = outside;
    for other in &mut others {
        other.tenant.bytes = other.tenant.bytes.min(left);
        left -= other.tenant.bytes;
    }
    others.retain(|other| other.tenant.bytes > 0);
    others.sort_by_key(|other| Reverse(other.tenant.bytes));
    others
}
