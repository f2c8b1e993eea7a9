//! Checks growth that was seen after attaching against the process's own counters.
//!
//! The blocks from before are not recorded, and so are not seen to go. A full buffer that replaces its oldest items then
//! looks just like a list that grows, and only the totals tell the two apart.

use memcreep_format::{Memory, Usage};

use super::Examiner;
use crate::analysis::accounting::anonymous;
use crate::analysis::growth::{self, Growth};
use crate::analysis::remarks::Note;
use crate::analysis::thresholds::ALIKE_FACTOR;

impl Examiner<'_> {
    /// A note if the recorded blocks have mostly taken the place of older ones, and whether a leak is left beside that.
    pub fn replacement(&self, memory: Memory, growth: &Growth) -> Option<(Note, bool)> {
        self.recording.process.running_since?;
        let usage = |read: fn(&Usage) -> f64| self.timeline.usage(read);
        let totals = match memory {
            Memory::Host => {
                vec![usage(anonymous), usage(|it| it.heap_used.map_or(0.0, |heap| (heap + it.arenas) as f64))]
            }
            Memory::Shared => vec![
                usage(|it| it.shared as f64),
                usage(|it| it.shared_folder.map_or(0.0, |(size, left)| size as f64 - left as f64)),
            ],
            Memory::Cuda(_) => {
                let devices =
                    self.timeline.points.iter().map(|point| point.devices.iter().find(|it| it.memory == memory));
                vec![
                    devices.map(|device| device.map_or(0, |it| it.allocated + it.direct + it.earlier) as f64).collect(),
                ]
            }
            Memory::Pinned => return None,
        };
        let slope = |sizes: &Vec<f64>| growth::slope(&self.axis[growth.current..], &sizes[growth.current..]);
        let rate = totals.iter().map(slope).fold(0.0, f64::max);
        let is_leak = totals.iter().any(|sizes| self.leak_along(memory, &self.axis, sizes).is_some());
        (rate * ALIKE_FACTOR < growth.rate)
            .then(|| (Note::Replaced { memory, seen: growth.rate, net: rate, unit: self.unit.clone() }, is_leak))
    }
}
