//! Looks at where the job is working while no watched loop covers it, so that the agent can find a loop there.
//!
//! Reading every library's source for loops would take seconds, and most of those loops never matter. So the stacks of
//! sampled allocations say where to look. A line that is on the stack at two looks, a tenth of a second apart or more,
//! either stays while the frames above it come and go, or is reached again and again. The agent reads only those functions.

use std::time::Duration;

use super::timer::SHORTEST_PERIOD;
use crate::stack::Stacks;
use crate::stack::tree::{Call, Stack};
use crate::sys::Map;

/// A job's loop, or the function that serves its requests, is among this many outermost frames.
const MOST_FRAMES: usize = 48;
/// A job that has shown this many lines and no loop has none that can be found.
const MOST_LINES: usize = 4096;

#[derive(Default)]
pub struct Scout {
    next: Duration,
    /// At how many looks each function's line was seen.
    sightings: Map<(u32, u32), u32>,
    /// A stack with a line that was seen for the second time, and how many of its outermost frames are seen before.
    lead: Option<(Stack, usize)>,
}

impl Scout {
    #[inline]
    pub fn is_due(&mut self, now: Duration) -> bool {
        let is_due = now >= self.next && self.sightings.len() < MOST_LINES;
        if is_due {
            self.next = now + SHORTEST_PERIOD;
        }
        is_due
    }

    /// Takes in the stack of a thread that is outside every loop.
    pub fn look(&mut self, stack: Stack, stacks: &Stacks) {
        let calls = Vec::from_iter(stacks.tree.calls(Some(stack)));
        let (mut staying, mut has_news) = (0, false);
        for (depth, call) in calls.into_iter().rev().take(MOST_FRAMES).enumerate() {
            let Call::Python { function, line, .. } = call else { continue };
            let sightings = self.sightings.entry((function, line)).or_default();
            *sightings = sightings.saturating_add(1);
            if *sightings >= 2 {
                (staying, has_news) = (depth + 1, has_news || *sightings == 2);
            }
        }
        if has_news {
            self.lead = Some((stack, staying));
        }
    }

    pub fn has_lead(&self) -> bool {
        self.lead.is_some()
    }

    pub fn take_lead(&mut self) -> Option<(Stack, usize)> {
        self.lead.take()
    }
}
