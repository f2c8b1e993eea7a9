//! Splits the growth of a job's resident memory by where it went.

use memcreep_format::{Kind, Memory, Usage};
use serde::Serialize;

use super::thresholds::ALIKE;
use crate::statistics;
use crate::store::timeline::Timeline;

/// Bytes for each iteration. The other fields add up to `resident`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Accounting {
    /// With the pages that workers copied, which take memory without showing in any process's size.
    pub resident: i64,
    pub heap: i64,
    pub python_objects: i64,
    /// Free memory that malloc or Python's allocator keeps.
    pub allocator_free: i64,
    pub mappings: i64,
    pub shared: i64,
    pub copied: i64,
    pub files: i64,
    pub memcreep: i64,
    /// Negative when the program allocates memory that it has not touched yet.
    pub unexplained: i64,
}

/// Resident memory that is neither a file, shared, nor memcreep's.
pub fn anonymous(usage: &Usage) -> f64 {
    usage.resident as f64 - usage.files as f64 - usage.shared as f64 - usage.own as f64
}

/// The pages that a forked process has copied from its parent since its first count, with their places on the axis.
///
/// A page also becomes a worker's own when the parent rewrites or frees it. So a rise counts only as far as the worker
/// has had page faults. It has no count while a holder search shares its pages, and such a gap is bridged. A search
/// causes faults of its own, so a rise across a gap counts only if the one before did.
pub fn copied(timeline: &Timeline) -> (Vec<f64>, Vec<f64>) {
    let pages = |usage: &Usage| Some((usage.private? as f64 - anonymous(usage) - usage.own as f64, usage.faulted));
    let axis = timeline.axis();
    let (xs, counts): (Vec<_>, Vec<_>) =
        axis.iter().zip(&timeline.points).filter_map(|(x, point)| Some((*x, pages(&point.usage)?))).unzip();
    let mut ys = vec![0.0];
    let mut has_counted = true;
    for (pair, ends) in counts.windows(2).zip(xs.windows(2)) {
        let faults = pair[1].1.zip(pair[0].1).map_or(f64::INFINITY, |(now, then)| now.saturating_sub(then) as f64);
        let rise = pair[1].0 - pair[0].0;
        let is_gap = axis.get(axis.partition_point(|x| *x <= ends[0])).is_some_and(|next| *next < ends[1]);
        has_counted = rise <= faults * ALIKE && (has_counted || !is_gap);
        ys.push(ys[ys.len() - 1] + if has_counted { rise } else { 0.0 });
    }
    let &[first, .., before_last, last] = &xs[..] else { return Default::default() };
    // Nothing after a last gap shows that copying went on through it, so the earlier pace holds until that count is reached.
    let earlier_pace = (ys[ys.len() - 2] - ys[ys.len() - 3]) / (before_last - xs[xs.len() - 3]);
    let bridged = |x: f64| match statistics::interpolate(&xs, &ys, x) {
        even if x > before_last => even.max(ys[ys.len() - 1].min(ys[ys.len() - 2] + earlier_pace * (x - before_last))),
        even => even,
    };
    axis.into_iter().filter(|x| (first..=last).contains(x)).map(|x| (x, bridged(x))).unzip()
}

impl Accounting {
    /// From the second half of the timeline, where the warm-up is over.
    pub fn of(timeline: &Timeline) -> Self {
        let axis = timeline.axis();
        let from =
            axis.partition_point(|x| *x < (axis[0] + axis[axis.len() - 1]) / 2.0).min(axis.len().saturating_sub(4));
        let rate = |sizes: Vec<f64>| statistics::slope(&axis[from..], &sizes[from..]).round() as i64;
        let usage = |read: fn(&Usage) -> f64| rate(timeline.usage(read));
        let sites = |kind| rate(timeline.total(|history| history.kind == kind && history.memory == Memory::Host));
        let counted = timeline.points[from..].iter().all(|point| point.usage.heap_used.is_some());
        let (at, pages) = copied(timeline);
        let recent = (at.len() / 2).min(at.len().saturating_sub(4));
        let (objects, copied) =
            (sites(Kind::Object), statistics::slope(&at[recent..], &pages[recent..]).round() as i64);
        let malloc_free = if counted { usage(|usage| usage.heap_free.unwrap_or(0) as f64) } else { 0 };
        // A shared mapping takes memory whether or not this process has touched it.
        let (shared, touched) = (rate(timeline.live(Memory::Shared)), usage(|usage| usage.shared as f64));
        // A framework's pool is touched only as its tensors fill it.
        let heap = usage(|usage| usage.heap_used.unwrap_or(0) as f64).saturating_sub(sites(Kind::Reserved));
        let outside_pools = if counted { heap } else { sites(Kind::Heap) };
        Self {
            resident: usage(|usage| usage.resident as f64)
                .saturating_add(copied)
                .saturating_add(shared.saturating_sub(touched).max(0)),
            heap: outside_pools.saturating_add(sites(Kind::Tensor)),
            python_objects: objects,
            allocator_free: malloc_free.saturating_add(usage(|usage| usage.arenas as f64)).saturating_sub(objects),
            mappings: sites(Kind::Mapping),
            shared: shared.max(touched),
            copied,
            files: usage(|usage| usage.files as f64),
            memcreep: usage(|usage| usage.own as f64),
            unexplained: 0,
        }
        .balanced()
    }

    pub fn plus(mut self, mut other: Self) -> Self {
        self.parts().into_iter().zip(other.parts()).for_each(|(ours, theirs)| *ours = ours.saturating_add(*theirs));
        Self { resident: self.resident.saturating_add(other.resident), ..self }.balanced()
    }

    fn parts(&mut self) -> [&mut i64; 8] {
        let Self { heap, python_objects, allocator_free, mappings, shared, copied, files, memcreep, .. } = self;
        [heap, python_objects, allocator_free, mappings, shared, copied, files, memcreep]
    }

    fn balanced(mut self) -> Self {
        let resident = self.resident;
        Self { unexplained: self.parts().into_iter().fold(resident, |rest, part| rest.saturating_sub(*part)), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::{evidence::looping, growth};
    use crate::units::MIB;

    #[test]
    fn copying_is_judged_alike_however_long_a_search_hid_it() {
        let rate = |hidden: std::ops::Range<u64>, stops_at: u64, faults: u64| {
            let mut timeline = looping(10, [0.0, 12.0], [1; 12]).timeline;
            for point in timeline.points.iter_mut().filter(|point| !hidden.contains(&point.iteration)) {
                point.usage.private = Some((8 << 20) * point.iteration.min(stops_at));
                point.usage.faulted = Some(faults * point.iteration);
            }
            let (axis, sizes) = copied(&timeline);
            growth::fit(&axis, &sizes).map(|growth| (growth.rate / MIB).round())
        };
        assert_eq!([5..5, 5..7, 5..9, 5..11, 5..12].map(|hidden| rate(hidden, 12, 9 << 20)), [Some(8.0); 5]);
        assert_eq!([5..5, 5..9, 5..11].map(|hidden| rate(hidden, 5, 9 << 20)), [None; 3]);
        assert_eq!(rate(5..5, 12, 1 << 20), None, "the parent wrote to those pages");
    }

    #[test]
    fn the_faults_of_a_search_are_not_the_workers_copying() {
        let mut timeline = looping(10, [0.0, 12.0], [1; 12]).timeline;
        for point in timeline.points.iter_mut().filter(|point| point.iteration != 6) {
            point.usage.private = Some((8 << 20) * point.iteration);
            point.usage.faulted = Some(if point.iteration > 6 { 20 << 20 } else { 0 });
        }
        assert_eq!(copied(&timeline).1.last(), Some(&0.0));
    }
}
