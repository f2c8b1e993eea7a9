//! Growth that no live block explains: in free space, copied pages, child processes and mapped files.

use memcreep_format::{Kind, Memory, SiteId, Usage};

use super::{Finder, Found, Held, Sites, scaled};
use crate::analysis::accounting::{self, anonymous};
use crate::analysis::causes::{Cause, Shape};
use crate::analysis::children;
use crate::analysis::growth::Growth;
use crate::analysis::holders::{self, GrowingHolder};
use crate::analysis::leak::Leak;
use crate::analysis::notes::{Doubt, Note};
use crate::analysis::thresholds::{ALIKE, HOLDER_NOISE, LARGE_GROWTH, NEGLIGIBLE, SMALL_BLOCK, SUBSTANTIAL};
use crate::statistics;
use crate::store::timeline::History;

impl Finder<'_> {
    fn leak_in(&self, sizes: &[f64]) -> Option<Growth> {
        self.leak_along(Memory::Host, &self.axis, sizes)
    }

    /// A leak whose sites only point at the memory. They share its rate by their sizes.
    fn indirect_leak(&self, shape: Shape, growth: Growth, sites: &Sites, holder: Option<&GrowingHolder>) -> Leak {
        let weights = self.histories(sites).map(|(site, _)| (site, site.bytes.iter().copied().fold(0.0, f64::max)));
        let held = Held { holder, anchor: None, search: self.search.as_ref() };
        self.leak(Memory::Host, shape, growth, scaled(weights.collect(), growth.rate), held)
    }

    /// Growth of the resident size that live blocks do not explain.
    pub fn resident(&self, found: &mut Found) {
        let Some(resident) = self.leak_in(&self.timeline.usage(anonymous)) else { return };
        let Some(free) = self.leak_in(&self.timeline.usage(|usage| usage.heap_free.unwrap_or(0) as f64)) else {
            let (live, from) = (self.timeline.live(Memory::Host), resident.current);
            if let Some(doubt) = self.outgrown(&resident).filter(|_| found.doubts.is_empty()) {
                found.doubts.push(doubt);
            } else if statistics::slope(&self.axis[from..], &live[from..]) < resident.rate / 2.0 {
                let pace = self.pace(Memory::Host, resident.rate);
                match self.is_in_unseen_mappings(&resident) {
                    true => found.doubts.push(Doubt::UnseenMappings(pace, resident.added)),
                    false => found.notes.push(Note::Unexplained(pace)),
                }
            }
            return;
        };
        let growth = if free.rate < resident.rate { free } else { resident };
        // Free space drifts in many healthy jobs. It keeps growing when small blocks that stay alive split it into holes.
        // So look for an unbounded pile of such blocks that was still gaining in the later half of the growth.
        let middle = (self.axis[growth.from] + self.axis[self.axis.len() - 1]) / 2.0;
        let was_searched_late = self.search.as_ref().is_some_and(|search| search.iteration as f64 >= middle);
        let pins = |holder: &&GrowingHolder| {
            let is_tiny = (1.0..growth.added * SUBSTANTIAL).contains(&(holder.bytes() as f64));
            let has_gained = holder.items.is_some_and(|(_, gain)| gain.is_some()) && was_searched_late;
            let piles_up = has_gained || holder.items.is_some() && !self.new_data(holder).is_empty();
            piles_up && holder.capacity.is_none() && is_tiny
        };
        let piles = || self.search.iter().flat_map(|search| &search.holders).filter(pins);
        let has_tensors = |holder: &&GrowingHolder| holder.sample().is_some_and(|tensor| tensor.device == "cpu");
        let Some(holder) = piles().filter(has_tensors).max_by_key(|holder| holder.bytes()) else {
            let is_filling = self.search.iter().flat_map(|search| &search.holders).any(|it| it.capacity.is_some());
            return match growth.added >= LARGE_GROWTH && !is_filling {
                true => found.leaks.push(self.retention(growth, piles())),
                false => found.notes.push(Note::FreeSpaceGrows(self.pace(Memory::Host, growth.rate))),
            };
        };
        let data = self.new_data(holder);
        let sites = if data.is_empty() { holder.blocks.keys().map(|site| (*site, 1.0)).collect() } else { data };
        found.leaks.push(self.indirect_leak(Shape::Fragmented, growth, &sites, Some(holder)));
    }

    /// Pages also become resident as a job fills a buffer that it has long had, which must end. New mappings have no such
    /// end. The kernel counts them all, so those that no hook saw are what is left of its count.
    fn is_in_unseen_mappings(&self, resident: &Growth) -> bool {
        let outside_heaps = |usage: &Usage| {
            let heaps = usage.heap_used? as f64 + usage.heap_free? as f64 + usage.arenas as f64 + usage.own as f64;
            (usage.writable > 0).then_some(usage.writable as f64 - heaps)
        };
        let unseen = self.timeline.points.iter().map(|point| outside_heaps(&point.usage));
        let growth = unseen.collect::<Option<Vec<_>>>().and_then(|sizes| self.leak_in(&sizes));
        resident.added >= LARGE_GROWTH * SUBSTANTIAL && growth.is_some_and(|it| it.rate * ALIKE >= resident.rate)
    }

    /// A small leak of live blocks may pin far more free space, which is then its true size. A leak of tensors, or one with
    /// a cause of its own, keeps that and gets a note.
    pub fn pinned_by_leaks(&self, found: &mut Found) {
        let mut beside = Found::default();
        self.resident(&mut beside);
        for larger in beside.leaks {
            let pins = |leak: &&mut Leak| {
                matches!(leak.cause, Cause::GrowingContainer(..))
                    && leak.tensor.is_none()
                    && leak.is_beside(&larger)
                    && leak.growth.rate < larger.growth.rate * SUBSTANTIAL
            };
            match found.leaks.iter_mut().find(pins) {
                Some(leak) => *leak = larger,
                None => found.notes.push(Note::FreeSpaceGrows(self.pace(Memory::Host, larger.growth.rate))),
            }
        }
    }

    /// Only blocks of malloc's pin its free space, and not Python's small objects.
    fn retention<'h>(&self, growth: Growth, piles: impl Iterator<Item = &'h GrowingHolder>) -> Leak {
        let in_heap = |holder: &GrowingHolder| {
            let is_small = |site: &History| site.kind == Kind::Heap && site.mean_block < SMALL_BLOCK;
            let sites = holder.blocks.iter().filter(|(site, _)| self.timeline.sites.get(site).is_some_and(is_small));
            Vec::from_iter(sites.map(|(site, bytes)| (*site, *bytes)))
        };
        let weighed = piles.map(|holder| (in_heap(holder).iter().map(|(_, bytes)| bytes).sum::<u64>(), holder));
        let holder = weighed.filter(|(bytes, _)| *bytes >= HOLDER_NOISE).max_by_key(|it| it.0).map(|it| it.1);
        let sites = Vec::from_iter(holder.into_iter().flat_map(in_heap).map(|(site, _)| (site, 1.0)));
        let shape = if holder.is_none() && self.is_in_arenas(&growth) { Shape::InArenas } else { Shape::Retained };
        self.indirect_leak(shape, growth, &sites, holder)
    }

    /// Whether free space has grown while the main thread's part of the heap has not. Older runs lack that part's size.
    fn is_in_arenas(&self, growth: &Growth) -> bool {
        let main = self.timeline.usage(|usage| usage.main_heap as f64);
        let is_known = main.iter().any(|size| *size > 0.0) && self.timeline.last().usage.threads > 1;
        is_known && (main[main.len() - 1] - main[growth.from]) * ALIKE < growth.added
    }

    /// The sites that gained data for a holder's tensors at the last marker. While the heap fragments, all such blocks
    /// are recorded, so these are the sites that grew without more sampling error.
    fn new_data(&self, holder: &GrowingHolder) -> Vec<(SiteId, f64)> {
        let is_data = |site: &&SiteId| {
            self.timeline.sites.get(site).is_some_and(|History { kind, bytes, variance, .. }| {
                let last = bytes.len() - 1;
                *kind == Kind::Heap && bytes[last] > bytes[last - 1] && variance[last] <= variance[last - 1]
            })
        };
        holder.blocks.keys().filter(is_data).map(|site| (*site, 1.0)).collect()
    }

    /// An array that has been outgrown only once or twice shows no pattern, but the resident size does as it fills.
    fn outgrown(&self, resident: &Growth) -> Option<Doubt> {
        let mut live =
            self.timeline.sites.iter().filter(|(_, site)| site.memory == Memory::Host && site.kind.is_live());
        live.find_map(|(id, site)| {
            let added = site.bytes[site.bytes.len() - 1] - site.bytes[1];
            let was_replaced =
                site.cohorts.iter().any(|it| it.born > 0 && it.died.is_some()) && site.mean_block >= added;
            let only_steps = statistics::largest_drop(&site.bytes) == 0.0 && self.is_carried_over(*id) != Some(false);
            let explains = was_replaced && only_steps && added * ALIKE >= resident.added;
            explains.then(|| Doubt::Replaced(self.rise(Memory::Host, added, Some(site))))
        })
    }

    /// Copying a page after a fork makes it private without making the process any larger.
    pub fn copied_pages(&self) -> Option<Leak> {
        let (axis, sizes) = accounting::copied(self.timeline);
        let growth = self.leak_along(Memory::Host, &axis, &sizes)?;
        // Every worker copies the pages of the modules that it uses, once.
        let is_data = |history: &History| history.kind == Kind::Copied && !history.stack.is_in_import();
        let is_copied = |site: SiteId| self.timeline.sites.get(&site).is_some_and(is_data);
        if self.timeline.total(is_data).into_iter().fold(0.0, f64::max) < growth.added * NEGLIGIBLE {
            return Some(self.indirect_leak(Shape::Overwritten, growth, &[], None));
        }
        let holder = holders::largest_container(&self.recording.censuses, is_copied);
        let is_held =
            |site: &SiteId| is_copied(*site) && holder.as_ref().is_none_or(|holder| holder.blocks.contains_key(site));
        let sites: Vec<_> = self.timeline.sites.keys().copied().filter(is_held).map(|site| (site, 1.0)).collect();
        Some(self.indirect_leak(Shape::Copied, growth, &sites, holder.as_ref()))
    }

    pub fn children(&self) -> Option<Leak> {
        let (growth, sites) = children::processes(self.timeline).filter(|(it, _)| self.is_leak(Memory::Host, it))?;
        Some(self.leak(Memory::Host, Shape::Children, growth, scaled(sites, growth.rate), Held::default()))
    }

    pub fn mapped_files(&self) -> Option<Note> {
        let (sizes, listed) = (self.timeline.usage(|usage| usage.files as f64), &self.recording.process.mapped_files);
        let added = sizes.last()? - sizes.first()?;
        // Less growth is the job's libraries, as more of their code runs. The list may be from when it was half as large.
        let explains = listed.iter().map(|(_, bytes)| *bytes as f64).sum::<f64>() >= added / 4.0;
        let files = listed.iter().map(|(file, _)| file.clone()).collect();
        (added >= LARGE_GROWTH * SUBSTANTIAL && explains).then_some(Note::MappedFiles(added, files))
    }
}
