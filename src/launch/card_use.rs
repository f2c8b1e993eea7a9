//! Follows how much of the cards each of the job's processes has, by the driver's own count.
//!
//! Loaded modules, graphs and the driver's pools take memory through no call that the preload library hooks. NVML sees
//! them. It is asked from here, so that the job makes no call that it would not have made.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;

use super::cards;
use crate::store::launch::{Descendant, now};

const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
/// The period is this part of the time so far, so that a day's job has about 300 readings.
const AGE_DIVISOR: u32 = 32;
/// Asking takes at most this part of one core.
const COST_DIVISOR: u32 = 100;

/// By process id: the times and the sizes.
type Readings = BTreeMap<u32, Vec<(f64, u64)>>;

pub struct CardUse {
    readings: Arc<Mutex<Readings>>,
    /// When to look again whether the job uses a card. Nothing once it does.
    next_look: Option<Instant>,
    began: Instant,
}

impl CardUse {
    pub fn new() -> Self {
        Self { readings: Arc::default(), next_look: Some(Instant::now()), began: Instant::now() }
    }

    /// Called often, and returns soon. A job that uses no card never has NVML loaded.
    pub fn look(&mut self, run: &Path, host: &str) {
        let Some(asked) = self.next_look.filter(|due| *due <= Instant::now()).map(|_| Instant::now()) else { return };
        self.next_look = (!cards::were_used(run, host)).then(|| asked + period(self.began, asked.elapsed()));
        if self.next_look.is_none() {
            // A wedged driver holds up only this thread, which ends with the job.
            let readings = Arc::downgrade(&self.readings);
            let follow = move || -> Option<()> {
                let (nvml, began, mut last_cost) = (cards::open_nvml()?, Instant::now(), Duration::ZERO);
                loop {
                    let (asked, sizes) = (Instant::now(), sizes(&nvml));
                    // One slow answer, as the first is, says nothing of the next.
                    let cost = asked.elapsed().min(std::mem::replace(&mut last_cost, asked.elapsed()));
                    let add = |all: &mut Readings| {
                        sizes.iter().for_each(|(pid, it)| all.entry(*pid).or_default().push((now(), *it)))
                    };
                    add(&mut readings.upgrade()?.lock().unwrap_or_else(PoisonError::into_inner));
                    std::thread::sleep(period(began, cost));
                }
            };
            _ = std::thread::Builder::new().spawn(follow);
        }
    }

    /// What is known of other people's processes is dropped.
    pub fn add_to(self, processes: &mut [Descendant]) {
        let mut readings = self.readings.lock().unwrap_or_else(PoisonError::into_inner);
        processes.iter_mut().for_each(|process| process.on_cards = readings.remove(&process.pid).unwrap_or_default());
    }
}

fn period(began: Instant, cost: Duration) -> Duration {
    SHORTEST_PERIOD.max(began.elapsed() / AGE_DIVISOR).max(cost * COST_DIVISOR)
}

/// On all cards together.
fn sizes(nvml: &Nvml) -> BTreeMap<u32, u64> {
    let cards = (0..nvml.device_count().unwrap_or(0)).filter_map(|index| nvml.device_by_index(index).ok());
    let mut sizes = BTreeMap::new();
    for process in cards.flat_map(|card| card.running_compute_processes().unwrap_or_default()) {
        if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
            *sizes.entry(process.pid).or_default() += bytes;
        }
    }
    sizes
}
