//! Records the blocks of host allocators.
//!
//! Without Python, a site is a whole native stack. Unwinding it would be most of the cost, and all of it under the lock.
//! So a stack that was met before is known by its digest, which takes no lock, and its block is entered on the caller's
//! stack. What cannot be done there is left to the long way, which is also taken once a period so that markers come.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use memcreep_format::{Kind, Memory, SiteId};

use super::{DUMP_REQUESTED, Recorder, in_place, with};
use crate::ledger::Block;
use crate::stack::native::Cursor;
use crate::sys;
use crate::sys::memo::{Key, Memo};
use crate::writer::refusals::LEAST_RETRY;

const POLL_PERIOD: Duration = Duration::from_millis(1);

/// Whether the last block that went the long way had a site with no Python in it.
static IS_NATIVE: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub struct KnownStacks {
    sites: Memo<SiteId, 1024>,
    next_poll: Duration,
}

/// Returns whether the agent has work to do.
#[inline(always)]
pub fn add(address: usize, size: u64, kind: Kind, weight: f32) -> bool {
    let from = Cursor::here();
    if IS_NATIVE.load(Relaxed)
        && kind == Kind::Heap
        && size < LEAST_RETRY
        && let Some(stack) = from.digest()
    {
        let now = sys::now();
        match in_place(|recorder| recorder.add_known(stack, now, (address, size, weight))) {
            Some(None) => {}
            // Its only work is to write the peak.
            Some(Some(true)) => return with(|_, _| false).unwrap_or(false),
            None | Some(Some(false)) => return false,
        }
    }
    // Markers come first, so that the block is born after them.
    let wakes_agent = with(|recorder, _| {
        let wakes_agent = recorder.poll();
        let block = Block { weight, ..recorder.new_block(from, Memory::Host, kind, size) };
        recorder.ledger.insert_host(address, block);
        recorder.record_grant(Memory::Host, size);
        recorder.learn_stack(from, kind, block.site);
        wakes_agent
    });
    wakes_agent == Some(true)
}

impl Recorder {
    /// Fails, rather than allocate or miss a marker. Otherwise returns whether a peak is due to be written.
    #[inline]
    fn add_known(&mut self, stack: Key, now: Duration, (address, size, weight): (usize, u64, f32)) -> Option<bool> {
        let is_quiet = now < self.known_stacks.next_poll && !DUMP_REQUESTED.load(Relaxed);
        (is_quiet && !self.stacks.python.is_attached() && self.ledger.has_room_for_host()).then_some(())?;
        let site = self.known_stacks.sites.get(stack)?;
        self.ledger.insert_host(address, Block { size, weight, site, born: self.ledger.stamp });
        Some(self.ledger.sites.peaks.is_due())
    }

    #[inline]
    fn learn_stack(&mut self, from: Cursor, kind: Kind, site: SiteId) {
        let is_native = !self.stacks.python.is_attached();
        if IS_NATIVE.load(Relaxed) != is_native {
            IS_NATIVE.store(is_native, Relaxed);
        }
        if let Some(stack) = (is_native && kind == Kind::Heap).then(|| from.digest()).flatten() {
            self.known_stacks.sites.set(stack, site);
            self.known_stacks.next_poll = sys::now() + POLL_PERIOD;
        }
    }
}
