//! Corrects the sampled sizes of malloc's blocks by glibc's exact count of them.
//!
//! One coarse sample can stand for a MiB, so a cache that drops a few at once seems to shrink while it grows, and a full
//! one that gains a few seems to grow. The counter knows the total and no site. Its difference from the samples is shared
//! among the sites that changed, in proportion to their variance, as least squares would.

use std::collections::HashMap;

use memcreep_format::{Kind, Memory, SiteId};

use super::thresholds::ERRORS;
use crate::store::timeline::{History, Timeline};
use crate::units::KIB;

#[derive(Default)]
pub struct Calibration {
    /// At each point, how much more the counter has risen than the samples have, since the warm-up.
    gaps: Vec<f64>,
    shares: HashMap<SiteId, f64>,
}

impl Calibration {
    /// Nothing when a point has no counter, or when the gaps are too wide for errors: then it counts something else.
    pub fn of(timeline: &Timeline) -> Option<Self> {
        let sampled = timeline.total(is_counted);
        let gap = |at: usize| Some(timeline.points.get(at)?.usage.heap_used? as f64 - sampled[at]);
        let gaps = (0..sampled.len()).map(|at| Some(gap(at.max(1))? - gap(1)?)).collect::<Option<Vec<_>>>()?;
        let counted = Vec::from_iter(timeline.sites.iter().filter(|(_, site)| is_counted(site)));
        // The counter includes padding, which no site is to be given.
        let padding = |at| counted.iter().map(|(_, site)| padding_since_warm_up(site, at)).sum::<f64>().powi(2);
        let total = (1..gaps.len()).map(padding).fold(0.0, f64::max)
            + counted.iter().map(|(_, site)| variance_of_change(site)).sum::<f64>();
        let shares = counted.iter().map(|(id, site)| (**id, variance_of_change(site) / total));
        let are_errors = gaps.iter().all(|gap| gap.abs() < ERRORS * total.sqrt());
        are_errors.then(|| Self { gaps, shares: shares.collect() })
    }

    /// Corrects the sizes of these parts of sites together, unless the correction would be most of their rise. The
    /// counter cannot say whose that is.
    pub fn apply(&self, sites: &[(SiteId, f64)], sizes: &mut [f64]) {
        let share: f64 = sites.iter().filter_map(|(id, part)| Some(self.shares.get(id)? * part)).sum();
        let ([_, first, .., last], Some(gap)) = (&*sizes, self.gaps.last()) else { return };
        if gap * share <= (last - first).max(0.0) {
            sizes.iter_mut().zip(&self.gaps).for_each(|(size, gap)| *size += gap * share);
        }
    }
}

fn is_counted(site: &History) -> bool {
    site.memory == Memory::Host && matches!(site.kind, Kind::Heap | Kind::Reserved)
}

/// That of the samples which came or went. However often they were replaced, a change has only two ends.
fn variance_of_change(site: &History) -> f64 {
    let moved: f32 = site.variance[1..].windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum();
    f64::from(moved.min(2.0 * site.variance[1..].iter().copied().fold(0.0, f32::max)))
}

/// About what glibc has added to the site's blocks: a header to each, and a page to one that is large enough to be mapped.
fn padding_since_warm_up(site: &History, at: usize) -> f64 {
    let each = if site.mean_block < 128.0 * KIB { 16.0 } else { 4.0 * KIB };
    each * (site.bytes[at] - site.bytes[1]) / site.mean_block.max(1.0)
}
