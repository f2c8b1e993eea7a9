//! The most that each memory has held, and what each site had at that moment. Only [`Peaks::share`] allocates.
//!
//! Copying every site's size at each new record would cost a growing job a pass over all sites for each block. So a
//! record only starts a new *era*, and a site saves its own size the first time that it changes in that era. A site
//! that has not changed since the record still has the size that it had then:
//!
//! ```text
//! event        a.live  a.saved   b.live  b.saved   peak
//! a += 5         5                  0               5    era 1
//! b += 3         5                  3               8    era 2
//! b -= 3         5                  0       3       8    at the peak: a = 5 (its live size), b = 3 (its saved one)
//! ```

use std::time::Duration;

use memcreep_format::Memory;

use crate::sys::{self, MIB};

/// A smaller peak is written only at the end: it is not what a process is killed for.
const FIRST_WRITTEN: i64 = 64 * MIB as i64;
const UNCOUNTED: u16 = u16::MAX;

/// One site's part in its memory.
#[derive(Clone, Copy)]
pub struct Share {
    live: i64,
    saved: i64,
    era: u64,
    level: u16,
}

/// One memory's sum.
#[derive(Clone, Copy)]
pub struct Level {
    pub memory: Memory,
    live: i64,
    pub peak: i64,
    /// Of the sampled estimates: `live`, and `peak`.
    variance: f64,
    pub peak_variance: f64,
    pub reached: Duration,
    era: u64,
    /// The peak that is on disk, and the one at which to write it again.
    written: i64,
    due: i64,
}

#[derive(Default)]
pub struct Peaks {
    levels: Vec<Level>,
    latest_era: u64,
    /// Sizes from earlier eras are those of the process that this one was forked from.
    first_era: u64,
    is_due: bool,
}

impl Level {
    fn new(memory: Memory, era: u64) -> Self {
        let (variance, peak_variance) = (0.0, 0.0);
        Self {
            memory,
            live: 0,
            peak: 0,
            variance,
            peak_variance,
            reached: Duration::ZERO,
            era,
            written: 0,
            due: FIRST_WRITTEN,
        }
    }
}

impl Peaks {
    /// For a new site. Without a memory, its bytes are counted elsewhere or are none.
    pub fn share(&mut self, memory: Option<Memory>) -> Share {
        let level = memory.map_or(UNCOUNTED, |memory| {
            let known = self.levels.iter().position(|level| level.memory == memory);
            known.unwrap_or_else(|| (self.levels.len(), self.levels.push(Level::new(memory, self.first_era))).0) as u16
        });
        Share { live: 0, saved: 0, era: self.latest_era, level }
    }

    #[inline]
    pub fn live(&self, share: &Share) -> i64 {
        if share.era < self.first_era { 0 } else { share.live }
    }

    #[inline]
    pub fn change(&mut self, share: &mut Share, bytes: i64, variance: f64) {
        let live = self.live(share);
        let Some(level) = self.levels.get_mut(usize::from(share.level)) else { return };
        if share.era != level.era {
            (share.saved, share.era) = (live, level.era);
        }
        (share.live, level.live) = (live + bytes, level.live + bytes);
        level.variance += variance;
        if level.live > level.peak {
            level.peak_variance = level.variance;
            self.latest_era += 1;
            (level.peak, level.reached, level.era) = (level.live, sys::now(), self.latest_era);
            self.is_due |= level.peak >= level.due;
        }
    }

    pub fn live_by_memory(&self) -> impl Iterator<Item = (Memory, u64)> {
        self.levels.iter().map(|level| (level.memory, level.live.max(0) as u64))
    }

    /// What a site had at the peak of `level`.
    pub fn at_peak(&self, share: &Share, level: &Level) -> i64 {
        match self.levels.get(usize::from(share.level)) {
            Some(own) if own.memory == level.memory && share.era == own.era => share.saved,
            Some(own) if own.memory == level.memory => self.live(share),
            _ => 0,
        }
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.is_due
    }

    pub fn highest(&self) -> u64 {
        self.levels.iter().map(|level| level.peak as u64).max().unwrap_or(0)
    }

    /// The peaks to write now: those that are due, or at the end all that have risen.
    ///
    /// A kill gives no warning, so a peak is written as it grows: at each eighth, and more often as `room` runs out.
    pub fn take_news(&mut self, is_last_chance: bool, room: u64) -> Vec<Level> {
        self.is_due = false;
        let is_news = |level: &&mut Level| level.peak >= level.due || is_last_chance && level.peak > level.written;
        let take = |level: &mut Level| {
            let step = (level.peak / 8).max(FIRST_WRITTEN / 2).min((room / 4).max(MIB) as i64);
            (level.written, level.due) = (level.peak, level.peak + step);
            *level
        };
        self.levels.iter_mut().filter(is_news).map(take).collect()
    }

    /// Starts every memory empty, without touching any site.
    pub fn after_fork(&mut self) {
        self.latest_era += 1;
        (self.first_era, self.is_due) = (self.latest_era, false);
        self.levels.iter_mut().for_each(|level| *level = Level::new(level.memory, self.first_era));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Sites 0 to 2 are in one memory and the rest in another. Site 6 stands for a fork.
        #[test]
        fn agrees_with_a_copy_made_at_each_record(steps in prop::collection::vec((0..7usize, -50..50i64), 0..120)) {
            let (mut peaks, memories) = (Peaks::default(), [Memory::Host, Memory::Cuda(0)]);
            let mut shares = [None; 6];
            let (mut live, mut copies) = ([[0; 3]; 2], [[0; 3]; 2]);
            for (site, bytes) in steps {
                let Some(share) = shares.get_mut(site) else {
                    peaks.after_fork();
                    (live, copies) = Default::default();
                    continue;
                };
                let (memory, own) = (site / 3, &mut live[site / 3][site % 3]);
                let bytes = bytes.max(-*own);
                *own += bytes;
                let share = share.get_or_insert_with(|| peaks.share(Some(memories[memory])));
                peaks.change(share, bytes, 0.0);
                if live[memory].iter().sum::<i64>() > copies[memory].iter().sum() {
                    copies[memory] = live[memory];
                }
            }
            for level in &peaks.levels {
                let memory = usize::from(level.memory != Memory::Host);
                let found = shares.map(|share| share.map_or(0, |share| peaks.at_peak(&share, level)));
                prop_assert_eq!(&found[memory * 3..][..3], copies[memory]);
                prop_assert_eq!(level.peak, found.iter().sum::<i64>());
            }
        }
    }
}
