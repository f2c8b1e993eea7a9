//! Growth beyond the live blocks: in free space, copied pages, child processes and mapped files.

use memcreep_format::{Kind, Memory, SiteId};

use super::{Examiner, Found};
use crate::analysis::accounting::{self, anonymous};
use crate::analysis::causes::{Cause, Shape};
use crate::analysis::growth::{self, Growth};
use crate::analysis::holders::{self, GrowingHolder};
use crate::analysis::leak::{Leak, Line};
use crate::analysis::offspring;
use crate::analysis::remarks::{Doubt, Note};
use crate::analysis::thresholds::{
    LARGE_GROWTH, LEAST_HOLDER_BYTES, LEAST_MAPPED_GROWTH, LEAST_OBJECT_SHARE, PINNING_SHARE, SMALL_BLOCK,
};
use crate::store::timeline::History;

impl Examiner<'_> {
    /// Growth of the resident size that live blocks do not explain.
    pub fn resident(&self, found: &mut Found) {
        let Some(resident) = self.leak_in(&self.timeline.usage(anonymous)) else { return };
        let unit = self.unit.clone();
        let Some(free) = self.leak_in(&self.timeline.usage(|usage| usage.heap_free.unwrap_or(0) as f64)) else {
            let (live, from) = (self.timeline.live(Memory::Host), resident.current);
            if let Some(at) = self.doubling(&resident) {
                found.doubts.push(Doubt::Doubling { rate: resident.rate, unit, at });
            } else if growth::slope(&self.axis[from..], &live[from..]) < resident.rate / 2.0 {
                found.notes.push(Note::Unexplained { rate: resident.rate, unit });
            }
            return;
        };
        let growth = if free.rate < resident.rate { free } else { resident };
        // The heap drifts in many healthy jobs. It keeps growing when small blocks that stay alive split the free ones.
        // What a bounded container pins is bounded too, and so is what one pinned that has stopped gaining.
        let middle = (self.axis[growth.from] + self.axis[self.axis.len() - 1]) / 2.0;
        let was_searched_late = self.search.as_ref().is_some_and(|search| search.iteration as f64 >= middle);
        let pins = |holder: &&GrowingHolder| {
            let is_tiny = (1.0..growth.added * PINNING_SHARE).contains(&(holder.bytes() as f64));
            let has_gained = holder.items.is_some_and(|(_, gain)| gain.is_some()) && was_searched_late;
            let piles_up = has_gained || holder.items.is_some() && !self.new_data(holder).is_empty();
            piles_up && holder.capacity.is_none() && is_tiny
        };
        let piles = || self.search.iter().flat_map(|search| &search.holders).filter(pins);
        let has_tensors = |holder: &&GrowingHolder| holder.sample().is_some_and(|tensor| tensor.device == "cpu");
        let Some(holder) = piles().filter(has_tensors).max_by_key(|holder| holder.bytes()) else {
            let is_filling = self.search.iter().flat_map(|search| &search.holders).any(|it| it.capacity.is_some());
            return match growth.added >= LARGE_GROWTH as f64 && !is_filling {
                true => found.leaks.push(self.retention(growth, piles())),
                false => found.notes.push(Note::FreeSpaceGrows { rate: growth.rate, unit }),
            };
        };
        let data = self.new_data(holder);
        let sites = if data.is_empty() { holder.blocks.keys().map(|site| (*site, 1.0)).collect() } else { data };
        found.leaks.push(self.leak(Memory::Host, Shape::Fragmented, growth, &sites, Some(holder)));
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
                    && leak.growth.rate < larger.growth.rate * PINNING_SHARE
            };
            match found.leaks.iter_mut().find(pins) {
                Some(leak) => *leak = larger,
                None => found.notes.push(Note::FreeSpaceGrows { rate: larger.growth.rate, unit: larger.unit }),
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
        let holder = weighed.filter(|(bytes, _)| *bytes >= LEAST_HOLDER_BYTES).max_by_key(|it| it.0).map(|it| it.1);
        let sites = Vec::from_iter(holder.into_iter().flat_map(in_heap).map(|(site, _)| (site, 1.0)));
        self.leak(Memory::Host, Shape::Retained, growth, &sites, holder)
    }

    /// The sites of a holder's tensors' data that gained blocks at the last marker. That is the one part of a tensor
    /// whose new blocks are all recorded, and so add no sampling error.
    fn new_data(&self, holder: &GrowingHolder) -> Vec<(SiteId, f64)> {
        let is_data = |site: &&SiteId| {
            self.timeline.sites.get(site).is_some_and(|History { kind, bytes, variance, .. }| {
                let last = bytes.len() - 1;
                *kind == Kind::Heap && bytes[last] > bytes[last - 1] && variance[last] <= variance[last - 1]
            })
        };
        holder.blocks.keys().filter(is_data).map(|site| (*site, 1.0)).collect()
    }

    /// The line, if it has one, of a site whose blocks may explain the resident growth by doubling. They are touched,
    /// and so resident, only later.
    fn doubling(&self, resident: &Growth) -> Option<Option<Line>> {
        let live = self.timeline.sites.values().filter(|site| site.memory == Memory::Host && site.kind.is_live());
        let doubled = live.filter_map(|site| Some((site, growth::may_be_doubling(&self.axis, &site.bytes)?)));
        let (site, _) =
            doubled.filter(|(_, added)| *added >= resident.added / 2.0).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let origin = self.names.origin(&site.stack).filter(|frame| frame.line.is_some());
        Some(origin.and_then(|it| Some(Line::at(it.file?, it.line, self.names, self.recording.process.began()))))
    }

    /// Copying a page after a fork makes it private without making the process any larger.
    pub fn copied_pages(&self) -> Option<Leak> {
        let (axis, sizes) = accounting::copied(self.timeline);
        let growth = self.leak_along(Memory::Host, &axis, &sizes)?;
        // Every worker copies the pages of the modules that it uses, once.
        let is_data = |history: &History| history.kind == Kind::Copied && !history.stack.is_in_import();
        let is_copied = |site: SiteId| self.timeline.sites.get(&site).is_some_and(is_data);
        if self.timeline.total(is_data).into_iter().fold(0.0, f64::max) < growth.added * LEAST_OBJECT_SHARE {
            return Some(self.leak(Memory::Host, Shape::Overwritten, growth, &[], None));
        }
        let holder = holders::largest_container(&self.recording.censuses, is_copied);
        let is_held =
            |site: &SiteId| is_copied(*site) && holder.as_ref().is_none_or(|holder| holder.blocks.contains_key(site));
        let sites: Vec<_> = self.timeline.sites.keys().copied().filter(is_held).map(|site| (site, 1.0)).collect();
        Some(self.leak(Memory::Host, Shape::Copied, growth, &sites, holder.as_ref()))
    }

    pub fn children(&self) -> Option<Leak> {
        let (growth, sites) = offspring::processes(self.timeline).filter(|(it, _)| self.is_leak(Memory::Host, it))?;
        Some(self.leak_of(Memory::Host, Shape::Children, growth, sites, None, None))
    }

    pub fn mapped_files(&self) -> Option<Note> {
        let (sizes, listed) = (self.timeline.usage(|usage| usage.files as f64), &self.recording.process.mapped_files);
        let added = sizes.last()? - sizes.first()?;
        // They were listed when the growth was at least half of this.
        let explains = listed.iter().map(|(_, bytes)| *bytes as f64).sum::<f64>() >= added / 4.0;
        let files = listed.iter().map(|(file, _)| file.clone()).collect();
        (added >= LEAST_MAPPED_GROWTH && explains).then_some(Note::MappedFiles { added, files })
    }
}
