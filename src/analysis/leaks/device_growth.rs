//! Growth on a device that no live block explains: in a framework's cache, in CUDA graphs' pools, and inside the driver.

use memcreep_format::{Device, Memory};

use super::{Finder, Found, Held};
use crate::analysis::causes::Shape;
use crate::analysis::growth::Growth;
use crate::analysis::leak::Leak;
use crate::analysis::notes::{Doubt, Note};
use crate::analysis::thresholds::{LARGE_GROWTH, SUBSTANTIAL};
use crate::store::timeline::Point;

impl Finder<'_> {
    /// For a caching allocator that keeps taking segments for no more tensors. It can give back only those of no graph.
    pub fn beside_tensors(&self, memory: Memory, found: &mut Found) {
        let steady = |read: fn(&Device) -> u64| {
            let at =
                |point: &Point| point.devices.iter().find(|it| it.memory == memory).map_or(0.0, |it| read(it) as f64);
            let sizes = Vec::from_iter(self.timeline.points.iter().map(at));
            Some((self.leak_along(memory, &self.axis, &sizes)?, sizes[sizes.len() - 1]))
        };
        let cache = steady(|device| device.reserved.saturating_sub(device.for_graphs));
        found.notes.extend(cache.map(|(growth, size)| Note::CacheGrows(self.pace(memory, growth.rate), size)));
        let pools = steady(|device| device.for_graphs);
        found.doubts.extend(pools.map(|(growth, _)| Doubt::GraphPools(self.pace(memory, growth.rate), growth.added)));
    }

    /// Compares NVML's count with ours. They are not taken at the same moments, so between two dumps its lowest reading
    /// is set against the higher of ours, and what is left is the least that we did not see.
    pub fn inside_the_driver(&self) -> Option<Leak> {
        let seen = |point: &Point| point.devices.iter().map(|it| (it.reserved + it.direct) as f64).sum::<f64>();
        let unseen = |(pair, axis): (&[Point], &[f64])| {
            let during =
                self.recording.on_cards.iter().filter(|(time, _)| (pair[0].seconds..pair[1].seconds).contains(time));
            let (time, bytes) = during.min_by_key(|(_, bytes)| *bytes)?;
            let share = (time - pair[0].seconds) / (pair[1].seconds - pair[0].seconds);
            Some((axis[0] + share * (axis[1] - axis[0]), *bytes as f64 - seen(&pair[0]).max(seen(&pair[1]))))
        };
        let (axis, sizes): (Vec<_>, Vec<_>) =
            self.timeline.points.windows(2).zip(self.axis.windows(2)).filter_map(unseen).unzip();
        let memory = self.timeline.last().devices.first().map_or(Memory::Cuda(0), |device| device.memory);
        // The driver loads each kernel when it is first used, which adds a few MiB now and then.
        let growth = self.leak_along(memory, &axis, &sizes).filter(|it| it.added >= LARGE_GROWTH * SUBSTANTIAL)?;
        let from = self.axis.partition_point(|at| *at < axis[growth.from]).saturating_sub(1);
        Some(self.leak(memory, Shape::InDriver, Growth { from, current: from, ..growth }, Vec::new(), Held::default()))
    }
}
