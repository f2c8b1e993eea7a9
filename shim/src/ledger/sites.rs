//! The places that allocate.
//!
//! Unwinding is the whole cost of recording. So under Python a site is known by its Python stack, its caller and the
//! depth of the native stack, and is unwound once, when the budget allows. In other programs it is known by its whole
//! native stack.

use std::time::Duration;

use memcreep_format::{Kind, Memory, SiteId};

use super::budget::Budget;
use super::peaks::{Level, Peaks, Share};
use super::sampler::{LARGE, Pace};
use super::{Block, Stamp};
use crate::stack::Stacks;
use crate::stack::native::{Cursor, Fingerprint};
use crate::stack::tree::Stack;
use crate::sys::{self, Map};

/// Past this many sites, new ones are told apart only by their Python stack; past half as many again, not at all.
const MOST_SITES: usize = 38_000;
/// A site with this many live blocks is unwound whatever the budget.
const GROWN: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub memory: Memory,
    pub kind: Kind,
    pub python: Option<Stack>,
    pub native: Option<Stack>,
    pub driven: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Unwinding {
    Waiting,
    /// To be done at the site's next block, whatever the budget then.
    Booked,
    Done,
}

struct Entry {
    site: Site,
    unwinding: Unwinding,
    live_blocks: u32,
    /// When its latest block was born.
    latest: Stamp,
    enlarges: bool,
    share: Share,
}

pub struct Sites {
    entries: Vec<Entry>,
    index: Map<(Site, Fingerprint), SiteId>,
    unwinding: Budget,
    peeking: Budget,
    pace: Pace,
    /// Until when the interpreter is taken to be starting, in a process that is Python.
    starting_until: Duration,
    pub merged: bool,
    pub peaks: Peaks,
}

impl Sites {
    pub fn new() -> Self {
        Self {
            entries: Vec::new(),
            index: Map::default(),
            unwinding: Budget::new(Duration::from_millis(10), 0.0),
            peeking: Budget::new(Duration::from_millis(3), 0.0),
            pace: Pace::Starting,
            starting_until: Duration::ZERO,
            merged: false,
            peaks: Peaks::default(),
        }
    }

    /// Says that this process is about to start Python. Its first blocks are the interpreter's own, and their native
    /// frames would cost a short-lived one more than all else.
    pub fn expect_python(&mut self) {
        self.starting_until = sys::now() + Duration::from_millis(50);
    }

    pub fn pace(&self) -> Pace {
        self.pace
    }

    pub fn set_pace(&mut self, pace: Pace) {
        let share = match pace {
            Pace::Exact => 1.0,
            Pace::Growing(_) | Pace::Fragmenting => 0.01,
            _ => 0.0004,
        };
        (self.unwinding.share, self.peeking.share) = (share, share);
        self.pace = pace;
    }

    pub fn get(&self, id: SiteId) -> &Site {
        &self.entries[id.0 as usize].site
    }

    /// Whether the site has enlarged a block from before a marker.
    pub fn enlarges(&self, id: SiteId) -> bool {
        self.entries[id.0 as usize].enlarges
    }

    pub fn note_enlarging(&mut self, id: SiteId) {
        self.entries[id.0 as usize].enlarges = true;
    }

    #[inline]
    pub fn count_birth(&mut self, block: Block) {
        let entry = &mut self.entries[block.site.0 as usize];
        (entry.live_blocks, entry.latest) = (entry.live_blocks.saturating_add(1), block.born);
        self.peaks.change(&mut entry.share, block.bytes() as i64, block.variance());
    }

    #[inline]
    pub fn count_death(&mut self, block: Block) {
        let entry = &mut self.entries[block.site.0 as usize];
        entry.live_blocks = entry.live_blocks.saturating_sub(1);
        self.peaks.change(&mut entry.share, -(block.bytes() as i64), -block.variance());
    }

    /// For bytes that are not counted block by block. A site is left with no less than none.
    pub fn count_bytes(&mut self, id: SiteId, change: i64) {
        let share = &mut self.entries[id.0 as usize].share;
        self.peaks.change(share, change.max(-self.peaks.live(share)), 0.0);
    }

    pub fn counted_bytes(&self, id: SiteId) -> i64 {
        self.peaks.live(&self.entries[id.0 as usize].share)
    }

    /// The sites that had any bytes at a memory's peak.
    pub fn at_peak(&self, level: &Level) -> impl Iterator<Item = (SiteId, u64)> {
        let sizes = self.entries.iter().map(|entry| self.peaks.at_peak(&entry.share, level) as u64);
        (0..).map(SiteId).zip(sizes).filter(|(_, bytes)| *bytes > 0)
    }

    /// The Python stacks of the sites that have made a block since `stamp`, live or not.
    pub fn active_since(&self, stamp: Stamp) -> impl Iterator<Item = Stack> {
        self.entries.iter().filter(move |entry| entry.latest >= stamp).filter_map(|entry| entry.site.python)
    }

    /// The site of an allocation that this thread is making now.
    pub fn current(&mut self, stacks: &mut Stacks, from: Cursor, memory: Memory, kind: Kind, size: u64) -> SiteId {
        let mut site =
            Site { memory, kind, python: stacks.python.current(&mut stacks.tree), native: None, driven: false };
        let is_small = size <= sys::MIB && memory == Memory::Host;
        let is_starting = self.pace == Pace::Starting && is_small && sys::now() < self.starting_until;
        // A forked worker would copy a page of the unwinder's tables at every step, and most are soon gone.
        let is_forked = self.pace == Pace::Forked && matches!(memory, Memory::Host | Memory::Shared);
        let is_bare = is_starting || is_forked && stacks.python.is_attached() && site.python.is_some();
        let fingerprint = if kind == Kind::Object || is_bare { None } else { stacks.native.fingerprint(from) };
        let Some(fingerprint) = fingerprint else { return self.intern(site, (0, 0)) };
        if !stacks.python.is_attached() {
            site.native = stacks.unwind(from, usize::MAX);
            return self.intern(site, (0, 0));
        }
        if site.python.is_none() {
            site.python = self.driver(stacks, &site, size);
            site.driven = site.python.is_some();
        }
        let id = self.intern(site, fingerprint);
        if self.entries[id.0 as usize].unwinding != Unwinding::Done {
            self.unwind(id, stacks, from, size);
        }
        id
    }

    /// Gives a site its native stack if that is worth the time, or else its caller alone.
    #[inline(never)]
    fn unwind(&mut self, id: SiteId, stacks: &mut Stacks, from: Cursor, size: u64) {
        // Most forked children are gone before a marker, and each page of our tables that they write to is copied.
        if self.pace == Pace::Forked && matches!(self.get(id).memory, Memory::Host | Memory::Shared) {
            return;
        }
        self.book_unwinding(id, size, sys::now());
        let entry = &mut self.entries[id.0 as usize];
        if entry.unwinding == Unwinding::Booked {
            entry.unwinding = Unwinding::Done;
            entry.site.native = self.unwinding.spend(|| stacks.unwind(from, usize::MAX));
        } else if entry.site.native.is_none() {
            entry.site.native = stacks.unwind(from, 1);
        }
    }

    /// Considers a block that a site has made, before it is counted. Returns whether that has earned the site its
    /// native stack, which the next `current` there takes.
    #[inline]
    pub fn book_unwinding(&mut self, id: SiteId, size: u64, now: Duration) -> bool {
        let entry = &mut self.entries[id.0 as usize];
        // What stays live matters most, so sites that have shown neither size nor a survivor leave half alone.
        let reserve = if size >= LARGE as u64 || entry.live_blocks > 0 { 0.0 } else { 0.5 };
        // Before the first marker only the largest blocks are worth the time, and the pages of unwind tables.
        let worthwhile = self.pace > Pace::Forked || size >= sys::MIB;
        let earned = entry.unwinding == Unwinding::Waiting
            && (entry.site.kind == Kind::Direct
                || worthwhile && (entry.live_blocks >= GROWN || self.unwinding.level(now) > reserve));
        if earned {
            entry.unwinding = Unwinding::Booked;
        }
        earned
    }

    /// GPU tensors are too many to ask each time, and since every one is recorded the driver was seen a moment ago.
    fn driver(&mut self, stacks: &mut Stacks, site: &Site, size: u64) -> Option<Stack> {
        let reserve = if size >= LARGE as u64 { 0.0 } else { 0.5 };
        if (site.kind != Kind::Tensor || site.memory == Memory::Host) && self.peeking.level(sys::now()) > reserve {
            self.peeking.spend(|| stacks.python.driver_now(&mut stacks.tree))
        } else {
            stacks.python.driver_last_seen()
        }
    }

    pub fn intern(&mut self, mut site: Site, mut fingerprint: Fingerprint) -> SiteId {
        if let Some(known) = self.index.get(&(site, fingerprint)) {
            return *known;
        }
        if self.entries.len() >= MOST_SITES {
            self.merged = true;
            (site.native, fingerprint) = (None, (0, 0));
            if self.entries.len() >= MOST_SITES / 2 * 3 && !self.index.contains_key(&(site, fingerprint)) {
                site.python = None;
            }
        }
        *self.index.entry((site, fingerprint)).or_insert_with(|| {
            let unwinding = if fingerprint == (0, 0) { Unwinding::Done } else { Unwinding::Waiting };
            let share = self.peaks.share(Some(site.memory).filter(|_| site.kind.is_live()));
            self.entries.push(Entry { site, unwinding, live_blocks: 0, latest: 0, enlarges: false, share });
            SiteId(self.entries.len() as u32 - 1)
        })
    }
}
