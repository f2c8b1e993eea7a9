//! The threads and processes that this process starts, which take memory that none of its blocks shows.
//!
//! Nothing is added to a new thread or process, so their ends are not seen. For threads, the starts are counted. A child
//! is found in the kernel's list for the thread that started it, and is asked after at each snapshot.

use memcreep_format::SiteId;

use super::Block;
use crate::sys::{KIB, Map, fs, usage};

const MOST_CHILDREN: usize = 4096;
/// Measuring a child walks its page tables. So it waits until their number has set this many records, and takes a few.
const RECORDS_BEFORE_MEASURING: u32 = 3;
const MOST_MEASURED: usize = 4;

#[derive(Default)]
pub struct Children {
    threads: Map<SiteId, u32>,
    /// Oldest first.
    children: Vec<(u32, SiteId)>,
    /// The thread that was last about to start a child, and where.
    starting: Option<(u32, SiteId)>,
    most_children: usize,
    records: u32,
    each_child: u64,
}

impl Children {
    pub fn count_thread(&mut self, site: SiteId) {
        *self.threads.entry(site).or_default() += 1;
    }

    /// Hears that a thread is about to start a child, whose id no hook sees.
    pub fn expect_child(&mut self, thread: u32, site: SiteId) {
        self.find_expected();
        if self.children.len().is_power_of_two() && self.children.len() > self.most_children {
            self.forget_ended();
        }
        self.starting = Some((thread, site)).filter(|_| self.children.len() < MOST_CHILDREN);
    }

    /// The kernel lists a thread's children oldest first.
    fn find_expected(&mut self) {
        if let Some((thread, site)) = self.starting.take() {
            let listed = fs::text(format!("/proc/self/task/{thread}/children"));
            let newest = listed.split_whitespace().rev().filter_map(|id| id.parse().ok()).next();
            let new = newest.filter(|id| self.children.iter().all(|(known, _)| known != id));
            self.children.extend(new.map(|id| (id, site)));
        }
    }

    /// One that has ended but is not yet reaped has no size.
    fn forget_ended(&mut self) {
        self.children
            .retain(|(id, _)| usage::field(&fs::text(format!("/proc/{id}/statm")), "").is_some_and(|size| size > 0));
    }

    /// Brings the children up to date, and gives [`Usage::each_child`](memcreep_format::Usage::each_child).
    pub fn survey(&mut self) -> u64 {
        self.find_expected();
        self.forget_ended();
        if self.children.len() > self.most_children {
            // Those that the last record counted have had time to grow.
            let settled = &self.children[..self.most_children];
            (self.most_children, self.records) = (self.children.len(), self.records + 1);
            if self.records >= RECORDS_BEFORE_MEASURING {
                let size =
                    |(id, _): &(u32, _)| usage::field(&fs::text(format!("/proc/{id}/smaps_rollup")), "Private_Dirty:");
                let sizes = Vec::from_iter(settled.iter().rev().take(MOST_MEASURED).filter_map(size));
                self.each_child = sizes.iter().sum::<u64>() * KIB / sizes.len().max(1) as u64;
            }
        }
        self.each_child
    }

    /// Blocks of no size, whose weights are the counts.
    pub fn counts(&self) -> impl Iterator<Item = Block> {
        let threads = self.threads.iter().map(|(site, count)| (*site, *count));
        let all = threads.chain(self.children.iter().map(|(_, site)| (*site, 1)));
        all.map(|(site, count)| Block { size: 0, weight: count as f32, site, born: 0 })
    }
}
