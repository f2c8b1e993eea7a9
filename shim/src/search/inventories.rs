//! Says when an inventory is due, and which earlier ones a new one makes needless.
//!
//! A peak is known only when it is over. So with `--holders`, each new record of a memory gets an inventory, and that
//! takes the place of the one before.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use memcreep_format::{Memory, When};

use crate::sys::MIB;

/// Whether a large block is to wake the agent, so that it can look for a record.
pub static WATCHES_PEAKS: AtomicBool = AtomicBool::new(false);

/// A record must beat the last by a thirty-second, and by this much.
const LEAST_RISE: u64 = 4 * MIB;
/// A batch-size finder fails again and again, and goes on. Only so many failures get an inventory before the exit.
const MOST_FAILURES: u32 = 8;

#[derive(Default)]
pub struct Inventories {
    started: u32,
    /// What waits for a thread with the GIL.
    pub wanted: Option<When>,
    failures: u32,
    of_failure: Option<u32>,
    /// For each memory, its size at the inventory of its peak, and that one's number.
    of_peaks: BTreeMap<Memory, (u64, u32)>,
}

impl Inventories {
    pub fn hear_of_failure(&mut self) {
        self.failures += 1;
        self.wanted = (self.failures <= MOST_FAILURES).then_some(When::Failure).or(self.wanted);
    }

    pub fn is_record(&self, (memory, live): (Memory, u64)) -> bool {
        let last = self.of_peaks.get(&memory).map_or(0, |(size, _)| *size);
        live > last + LEAST_RISE.max(last / 32)
    }

    /// Gives the new one's number, and those of the ones that it replaces. `live` is the size of each memory.
    pub fn begin(&mut self, when: When, live: impl Iterator<Item = (Memory, u64)>) -> (u32, Vec<u32>) {
        let (number, mut replaced) = (self.started, Vec::new());
        self.started += 1;
        match when {
            When::Failure => replaced.extend(self.of_failure.replace(number)),
            When::Peak => {
                for (memory, size) in live {
                    if self.of_peaks.get(&memory).is_none_or(|(last, _)| size >= *last) {
                        replaced.extend(self.of_peaks.insert(memory, (size, number)).map(|(_, earlier)| earlier));
                    }
                }
                replaced.retain(|earlier| self.of_peaks.values().all(|(_, kept)| kept != earlier));
            }
            When::End | When::Now => {}
        }
        (number, replaced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inventory_is_kept_while_it_is_the_peak_of_any_memory() {
        let mut all = Inventories::default();
        let mut peak =
            |host, card| all.begin(When::Peak, [(Memory::Host, host * MIB), (Memory::Cuda(0), card * MIB)].into_iter());
        assert_eq!([peak(100, 0), peak(50, 200), peak(50, 300)], [(0, vec![]), (1, vec![]), (2, vec![1])]);
        assert!(!all.is_record((Memory::Host, 103 * MIB)) && all.is_record((Memory::Cuda(0), 310 * MIB)));
    }
}
