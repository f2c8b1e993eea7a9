//! PyTorch's GPU tensors, of which every one is recorded.
//!
//! Between two tensors the job evicts our code and tables from the processor's caches. So a tensor from a place that is
//! already known costs one lookup and one line in a journal, and the journal is posted to the ledger in one go: when it
//! is full, and before anything else runs on the shim's stack. So every dump has every tensor. Only a site's
//! native stack can come late: it is taken at the first tensor there after the posting that finds it due.

use memcreep_format::{Kind, Memory, SiteId};

use super::{Recorder, in_place, with};
use crate::ledger::Block;
use crate::ledger::sites::Site;
use crate::stack::native::{Cursor, Fingerprint};
use crate::stack::python::Place;
use crate::stack::tree::Stack;
use crate::sys;
use crate::sys::memo::Memo;

const LINES: usize = 256;
const PLACES: usize = 4096;

#[derive(Clone, Copy)]
pub struct Tensor {
    pub address: usize,
    pub size: u64,
    /// PyTorch's own count of the device's bytes, with this tensor.
    pub total: u64,
}

#[derive(Clone, Copy)]
enum Line {
    Added(Tensor, SiteId),
    Removed(usize),
}

pub struct Journal {
    lines: Vec<Line>,
    /// The site of each place, and where the driving thread was last seen from there.
    places: Memo<(SiteId, Option<Stack>), PLACES>,
}

impl Journal {
    fn new() -> Self {
        Self { lines: Vec::with_capacity(LINES), places: Memo::default() }
    }

    /// Fails rather than allocate.
    #[inline(always)]
    fn write(&mut self, line: Line) -> Option<()> {
        (self.lines.len() < self.lines.capacity()).then(|| self.lines.push(line))
    }
}

#[inline(always)]
pub fn add(tensor: Tensor, ordinal: u8, caller: Fingerprint) {
    #[cold]
    #[inline(never)]
    fn add_now(tensor: Tensor, ordinal: u8, caller: Fingerprint) {
        with(|recorder, from| recorder.add_tensor(tensor, ordinal, caller, from));
    }
    if in_place(
        #[inline(always)]
        |recorder| recorder.add_known_tensor(tensor, ordinal, caller),
    ) == Some(None)
    {
        add_now(tensor, ordinal, caller);
    }
}

#[inline(always)]
pub fn remove(address: usize) {
    #[cold]
    #[inline(never)]
    fn remove_now(address: usize) {
        with(|recorder, _| recorder.ledger.remove_tensor(address));
    }
    if in_place(|recorder| recorder.journal.as_mut()?.write(Line::Removed(address))) == Some(None) {
        remove_now(address);
    }
}

impl Recorder {
    #[inline(always)]
    fn place(&self, ordinal: u8, caller: Fingerprint) -> Option<Place> {
        let start = self.journal.as_ref()?.places.key([caller, (ordinal.into(), 0)]);
        self.stacks.python.place(start)
    }

    #[inline(always)]
    fn add_known_tensor(&mut self, tensor: Tensor, ordinal: u8, caller: Fingerprint) -> Option<()> {
        // That the job has survived a failure must be on disk before it can die of something else.
        if self.awaits_success(Memory::Cuda(ordinal)) {
            return None;
        }
        let place = self.place(ordinal, caller)?;
        let journal = self.journal.as_mut()?;
        let (site, driver_seen) = journal.places.get(place.key)?;
        self.stacks.python.revisit(place, driver_seen);
        journal.write(Line::Added(tensor, site))
    }

    fn add_tensor(&mut self, tensor: Tensor, ordinal: u8, caller: Fingerprint, from: Cursor) {
        self.ledger.segments.torch_reports = true;
        self.journal.get_or_insert_with(Journal::new);
        let (memory, place) = (Memory::Cuda(ordinal), self.place(ordinal, caller));
        let site = self.new_block(from, memory, Kind::Tensor, tensor.size, 1.0).site;
        let place = place.filter(|place| is_lasting(*place, self.ledger.sites.get(site)));
        if let Some((journal, place)) = self.journal.as_mut().zip(place) {
            journal.places.set(place.key, (site, self.stacks.python.driver_last_seen()));
        }
        self.post_tensor(tensor, site);
        self.record_success(memory, tensor.size);
    }

    /// For a forked child, before anything posts it: that would copy pages of tables which the child then leaves.
    pub fn abandon_journal(&mut self) {
        std::mem::forget(self.journal.take());
    }

    /// Brings the ledger up to date.
    pub(super) fn post_journal(&mut self) {
        let Some(mut journal) = self.journal.take_if(|journal| !journal.lines.is_empty()) else { return };
        let (now, mut booked) = (sys::now(), false);
        for line in journal.lines.drain(..) {
            match line {
                Line::Added(tensor, site) => {
                    // One at a time, since the budget is charged only when the unwinding is done.
                    booked = booked || self.ledger.sites.book_unwinding(site, tensor.size, now);
                    self.post_tensor(tensor, site);
                }
                Line::Removed(address) => self.ledger.remove_tensor(address),
            }
        }
        if booked {
            journal.places.clear();
        }
        self.journal = Some(journal);
    }

    fn post_tensor(&mut self, Tensor { address, size, total }: Tensor, site: SiteId) {
        let ledger = &mut self.ledger;
        ledger.segments.reserve(address, size as usize, false);
        ledger.insert_tensor(address, Block { size, weight: 1.0, site, born: ledger.stamp });
        // TensorFlow or JAX may have blocks on the same device.
        let memory = ledger.sites.get(site).memory;
        let pooled = ledger.segments.pools.get(&memory).map_or(0, |pool| pool.used - pool.slack);
        if ledger.cards.get(&memory).map_or(0, |card| card.allocated.saturating_sub(pooled)) != total {
            self.note("memcreep's count of GPU tensors differed from PyTorch's own at times, so some may be missing.");
        }
    }
}

/// Whether a place will always have this site. It may not, if one of its stacks could not be read.
fn is_lasting(place: Place, site: &Site) -> bool {
    site.native.is_some() && (!place.has_frames || site.python.is_some() && !site.driven)
}
