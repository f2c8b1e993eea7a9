//! Writes a dump as its difference from an earlier one.
//!
//! A job with a framework has a thousand sites from its imports, whose stacks fill half a megabyte and never change.
//! If each dump built on the one before, no dump could be thinned out, and one damaged file would cost all the later
//! ones. So many dumps share one base, and the latest takes over as the base only when that saves much.

use memcreep_format::{Dump, MOST_BASES, Site, SiteId};

use super::export::Rows;

/// Roughly what a site takes as JSON.
const SITE_BYTES: usize = 128;
/// A smaller saving is not worth depending on one more file.
const LEAST_SAVING: usize = 8 << 10;
/// Nothing is worth saving until this much has been written, so each dump of a small run can be read alone.
const SMALL_RUN_BYTES: usize = 512 << 10;

/// A dump that is on the disk.
#[derive(Clone)]
pub struct Written {
    pub number: u32,
    pub base: Option<u32>,
    /// How many dumps a reader needs for it.
    depth: usize,
    /// In the order of their ids.
    sites: Vec<Site>,
    resets: u32,
    lengths: [usize; 3],
    bytes: usize,
}

#[derive(Default)]
pub struct Bases {
    shared: Option<Written>,
    latest: Option<Written>,
    bytes: usize,
}

impl Bases {
    /// The JSON of a dump, and what to [`remember`](Self::remember) once that is written.
    pub fn render(&self, number: u32, mut dump: Dump, rows: &Rows) -> (Vec<u8>, Written) {
        let (sites, lengths) = (std::mem::take(&mut dump.sites), rows.lengths());
        let size = |base: Option<&Written>| {
            let (changed, gone) = compare(&sites, base.map_or(&[], |base| &base.sites));
            let rows = lengths.iter().sum::<usize>() - base.map_or(0, |base| base.lengths.iter().sum());
            changed.count() * SITE_BYTES + gone.count() * 8 + rows
        };
        // Two threads may bring their dumps in either order.
        let is_usable = |base: &&Written| {
            let is_start =
                base.resets == rows.resets && base.lengths.iter().zip(lengths).all(|(then, now)| *then <= now);
            is_start && base.number < number && self.bytes >= SMALL_RUN_BYTES
        };
        let usable = [&self.shared, &self.latest].into_iter().flatten().filter(is_usable);
        let (mut base, mut least) = (None, size(None));
        for (other, size) in usable.map(|other| (other, size(Some(other)))) {
            if size + LEAST_SAVING < least {
                (base, least) = (Some(other).filter(|other| other.depth < MOST_BASES), size);
            }
        }
        let (changed, gone) = compare(&sites, base.map_or(&[], |base| &base.sites));
        (dump.sites, dump.gone, dump.base) = (changed.cloned().collect(), gone.collect(), base.map(|base| base.number));
        let (json, depth) =
            (rows.complete(&dump, base.map_or([0; 3], |it| it.lengths)), base.map_or(0, |it| it.depth) + 1);
        let written =
            Written { number, base: dump.base, depth, sites, resets: rows.resets, lengths, bytes: json.len() };
        (json, written)
    }

    pub fn remember(&mut self, written: Written) {
        let before = self.latest.take().filter(|latest| Some(latest.number) == written.base);
        self.shared = if written.base.is_none() { Some(written.clone()) } else { before.or(self.shared.take()) };
        (self.bytes, self.latest) = (self.bytes + written.bytes, Some(written));
    }

    /// Whether a later dump may be built on this one.
    pub fn includes(&self, number: u32) -> bool {
        [&self.shared, &self.latest].into_iter().flatten().any(|base| base.number == number)
    }
}

/// The sites that are new or have changed, and those that have gone.
fn compare<'a>(now: &'a [Site], then: &'a [Site]) -> (impl Iterator<Item = &'a Site>, impl Iterator<Item = SiteId>) {
    let find = |sites: &'a [Site], id| sites.binary_search_by_key(&id, |site| site.id).ok().map(|at| &sites[at]);
    let changed = now.iter().filter(move |site| find(then, site.id) != Some(site));
    (changed, then.iter().map(|site| site.id).filter(move |id| find(now, *id).is_none()))
}
