//! Splits the growth of a job's resident memory by where it went.

use memcreep_format::{Kind, Memory, Usage};
use serde::Serialize;

use super::growth;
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

/// Up to a constant, the pages that a forked process has copied from its parent, with their places on the axis.
/// A worker has no count while a holder search shares its pages. Copies are never undone, so such a gap is bridged: how
/// long it lasts depends on the machine's load, and growth must show in every part of a run.
pub fn copied(timeline: &Timeline) -> (Vec<f64>, Vec<f64>) {
    let pages = |usage: &Usage| Some(usage.private? as f64 - anonymous(usage) - usage.own as f64);
    let axis = timeline.axis();
    let known = Vec::from_iter(axis.iter().zip(&timeline.points).filter_map(|(x, it)| Some((*x, pages(&it.usage)?))));
    let bridged = |x: f64| {
        let next = known.partition_point(|(at, _)| *at < x);
        let (x1, y1) = *known.get(next)?;
        let (x0, y0) = if x1 == x { return Some((x, y1)) } else { known[next.checked_sub(1)?] };
        let even = (y1 - y0) / (x1 - x0);
        // Where nothing after the gap shows that copying went on, an even line would turn one last step into a leak.
        match known[..next] {
            [.., (before, y), _] if next + 1 == known.len() && y1 > y0 => {
                Some((x, y1.min(y0 + even.max((y0 - y) / (x0 - before)) * (x - x0))))
            }
            _ => Some((x, y0 + even * (x - x0))),
        }
    };
    axis.into_iter().filter_map(bridged).unzip()
}

impl Accounting {
    /// From the second half of the timeline, where the warm-up is over.
    pub fn of(timeline: &Timeline) -> Self {
        let axis = timeline.axis();
        let from =
            axis.partition_point(|x| *x < (axis[0] + axis[axis.len() - 1]) / 2.0).min(axis.len().saturating_sub(4));
        let rate = |sizes: Vec<f64>| growth::slope(&axis[from..], &sizes[from..]).round() as i64;
        let usage = |read: fn(&Usage) -> f64| rate(timeline.usage(read));
        let sites = |kind| rate(timeline.total(|history| history.kind == kind && history.memory == Memory::Host));
        let counted = timeline.points[from..].iter().all(|point| point.usage.heap_used.is_some());
        let (at, pages) = copied(timeline);
        let recent = (at.len() / 2).min(at.len().saturating_sub(4));
        let (objects, copied) = (sites(Kind::Object), growth::slope(&at[recent..], &pages[recent..]).round() as i64);
        let malloc_free = if counted { usage(|usage| usage.heap_free.unwrap_or(0) as f64) } else { 0 };
        // A shared mapping takes memory whether or not this process has touched it.
        let (shared, touched) = (rate(timeline.live(Memory::Shared)), usage(|usage| usage.shared as f64));
        // A framework's pool is touched only as its tensors fill it.
        let outside_pools = if counted {
            usage(|usage| usage.heap_used.unwrap_or(0) as f64).saturating_sub(sites(Kind::Reserved))
        } else {
            sites(Kind::Heap)
        };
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

    pub fn plus(self, other: Self) -> Self {
        Self {
            resident: self.resident.saturating_add(other.resident),
            heap: self.heap.saturating_add(other.heap),
            python_objects: self.python_objects.saturating_add(other.python_objects),
            allocator_free: self.allocator_free.saturating_add(other.allocator_free),
            mappings: self.mappings.saturating_add(other.mappings),
            shared: self.shared.saturating_add(other.shared),
            copied: self.copied.saturating_add(other.copied),
            files: self.files.saturating_add(other.files),
            memcreep: self.memcreep.saturating_add(other.memcreep),
            unexplained: 0,
        }
        .balanced()
    }

    fn balanced(self) -> Self {
        let Self { heap, python_objects, allocator_free, mappings, shared, copied, files, memcreep, .. } = self;
        let parts = [heap, python_objects, allocator_free, mappings, shared, copied, files, memcreep];
        Self { unexplained: parts.into_iter().fold(self.resident, i64::saturating_sub), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::evidence::looping;
    use crate::units::MIB;

    #[test]
    fn copying_is_judged_alike_however_long_a_search_hid_it() {
        let rate = |hidden: std::ops::Range<u64>, stops_at: u64| {
            let mut timeline = looping(10, [0.0, 12.0], [1; 12]).timeline;
            for point in timeline.points.iter_mut().filter(|point| !hidden.contains(&point.iteration)) {
                point.usage.private = Some((8 << 20) * point.iteration.min(stops_at));
            }
            let (axis, sizes) = copied(&timeline);
            growth::fit(&axis, &sizes, |_| 0.0).map(|growth| (growth.rate / MIB).round())
        };
        assert_eq!([5..5, 5..7, 5..9, 5..11, 5..12].map(|hidden| rate(hidden, 12)), [Some(8.0); 5]);
        assert_eq!([5..5, 5..9, 5..11].map(|hidden| rate(hidden, 5)), [None; 3]);
    }
}
