//! The short way into the ledger for PyTorch's GPU tensors, of which every one is recorded.
//!
//! Between two tensors the job evicts our code and tables from the processor's caches. So a tensor from a place that is
//! already known costs one lookup and one line in a journal, and the journal is posted to the ledger in one go: when it
//! is full, and before anything else runs on the shim's stack. So every dump has every tensor. Only a site's
//! native stack can come late: it is taken at the first tensor there after the posting that finds it due.

use memcreep_format::{Kind, Memory, SiteId};

use super::sites::Site;
use super::{Block, Ledger};
use crate::stack::Stacks;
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

/// Who asked for a tensor, and on which device.
#[derive(Clone, Copy)]
pub struct Request {
    pub ordinal: u8,
    pub caller: Fingerprint,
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
    has_drifted: bool,
}

impl Journal {
    pub fn new() -> Self {
        Self { lines: Vec::with_capacity(LINES), places: Memo::default(), has_drifted: false }
    }

    /// Whether the ledger's count has ever differed from PyTorch's own.
    pub fn has_drifted(&self) -> bool {
        self.has_drifted
    }

    /// Fails, rather than allocate, at a new place or when the journal is full.
    #[inline(always)]
    pub fn add_known(&mut self, tensor: Tensor, request: Request, stacks: &mut Stacks) -> Option<()> {
        let place = self.place(request, stacks)?;
        let (site, driver_seen) = self.places.get(place.key)?;
        stacks.python.revisit(place, driver_seen);
        self.write(Line::Added(tensor, site))
    }

    /// Fails, rather than allocate, when the journal is full.
    #[inline(always)]
    pub fn remove(&mut self, address: usize) -> Option<()> {
        self.write(Line::Removed(address))
    }

    /// Enters a tensor straight in the ledger, and learns its place. The journal must have been posted.
    pub fn add(&mut self, tensor: Tensor, request: Request, from: Cursor, stacks: &mut Stacks, ledger: &mut Ledger) {
        ledger.segments.torch_reports = true;
        let place = self.place(request, stacks);
        let site = ledger.new_block(stacks, from, Memory::Cuda(request.ordinal), Kind::Tensor, tensor.size).site;
        if let Some(place) = place.filter(|place| is_lasting(*place, ledger.sites.get(site))) {
            self.places.set(place.key, (site, stacks.python.driver_last_seen()));
        }
        self.has_drifted |= !enter(tensor, site, ledger);
    }

    /// Brings the ledger up to date.
    pub fn post(&mut self, ledger: &mut Ledger) {
        if self.lines.is_empty() {
            return;
        }
        let (now, mut booked) = (sys::now(), false);
        for line in self.lines.drain(..) {
            match line {
                Line::Added(tensor, site) => {
                    // One at a time, since the budget is charged only when the unwinding is done.
                    booked = booked || ledger.sites.book_unwinding(site, tensor.size, now);
                    self.has_drifted |= !enter(tensor, site, ledger);
                }
                Line::Removed(address) => ledger.remove_tensor(address),
            }
        }
        if booked {
            self.places.clear();
        }
    }

    #[inline(always)]
    fn place(&self, request: Request, stacks: &Stacks) -> Option<Place> {
        stacks.python.place(self.places.key([request.caller, (request.ordinal.into(), 0)]))
    }

    #[inline(always)]
    fn write(&mut self, line: Line) -> Option<()> {
        (self.lines.len() < self.lines.capacity()).then(|| self.lines.push(line))
    }
}

/// Returns whether the ledger then agrees with PyTorch's own count.
fn enter(Tensor { address, size, total }: Tensor, site: SiteId, ledger: &mut Ledger) -> bool {
    ledger.segments.reserve(address, size as usize, false);
    ledger.insert_tensor(address, Block { size, weight: 1.0, site, born: ledger.stamp });
    // TensorFlow or JAX may have blocks on the same device.
    let memory = ledger.sites.get(site).memory;
    let pooled = ledger.segments.pools.get(&memory).map_or(0, |pool| pool.used - pool.slack);
    ledger.cards.get_mut(&memory).is_some_and(|card| {
        let ours = card.allocated.saturating_sub(pooled);
        card.earlier = total.saturating_sub(ours);
        ours == total
    })
}

/// Whether a place will always have this site. It may not, if one of its stacks could not be read.
fn is_lasting(place: Place, site: &Site) -> bool {
    site.native.is_some() && (!place.has_frames || site.python.is_some() && !site.driven)
}
