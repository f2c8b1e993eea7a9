//! Threads and processes that are started again and again, and never end.

use std::collections::HashMap;

use memcreep_format::Kind;

use super::growth::{self, Growth};
use super::thresholds::{ALIKE, REPEATS};
use crate::statistics;
use crate::store::timeline::{History, Timeline};

/// The growth of the memory that children take, and the sites that start them, each with the children that it adds in an
/// iteration.
pub fn processes(timeline: &Timeline) -> Option<(Growth, Vec<(&History, f64)>)> {
    let sites = || timeline.starts.values().filter(|site| site.kind == Kind::Process);
    let counts = Vec::from_iter((0..timeline.points.len()).map(|at| sites().map(|site| site.bytes[at]).sum()));
    let (growth, each) = (piling_up(timeline, &counts)?, timeline.last().usage.each_child as f64);
    let rates = sites().map(|site| (site, rate(timeline, site, &growth))).filter(|(_, rate)| *rate > 0.0);
    Some((Growth { added: growth.added * each, rate: growth.rate * each, is_bulky: true, ..growth }, rates.collect()))
}

/// Nothing unless threads pile up. Then the site that starts them, if only one line starts enough of them.
pub fn threads(timeline: &Timeline) -> Option<Option<&History>> {
    let growth = piling_up(timeline, &timeline.usage(|usage| usage.threads.into()))?;
    let mut lines: HashMap<_, (&History, f64)> = HashMap::new();
    for site in timeline.starts.values().filter(|site| site.kind == Kind::Thread) {
        let line = site.stack.user_frame().map(|frame| frame.place());
        lines.entry(line).or_insert((site, 0.0)).1 += rate(timeline, site, &growth);
    }
    let enough = Vec::from_iter(lines.into_values().filter(|(_, rate)| *rate >= growth.rate / ALIKE));
    Some(if let [(site, _)] = enough[..] { Some(site) } else { None })
}

fn piling_up(timeline: &Timeline, counts: &[f64]) -> Option<Growth> {
    growth::fit(&timeline.axis(), counts).filter(|growth| growth.added >= REPEATS as f64)
}

fn rate(timeline: &Timeline, site: &History, growth: &Growth) -> f64 {
    statistics::slope(&timeline.axis()[growth.current..], &site.bytes[growth.current..])
}

#[cfg(test)]
mod tests {
    use memcreep_format::SiteId;

    use super::*;
    use crate::analysis::evidence::{looping, site};

    /// Ten iterations, with lines that have started so many threads or processes in each, of which one stays.
    fn starting(kind: Kind, lines: &[(u32, f64)]) -> Timeline {
        let mut timeline = looping(10, [0.0, 9.0], [1; 10]).timeline;
        for point in &mut timeline.points {
            (point.usage.threads, point.usage.each_child) = (point.iteration as u32 + 1, 1000);
        }
        let counted = |(line, each): &(u32, f64)| {
            (
                SiteId(*line),
                History { kind, bytes: (0..10).map(|at| f64::from(at) * each).collect(), ..site(*line, []) },
            )
        };
        Timeline { starts: lines.iter().map(counted).collect(), ..timeline }
    }

    #[test]
    fn a_line_is_blamed_for_threads_only_if_no_other_could_have_started_them() {
        let line =
            |lines| threads(&starting(Kind::Thread, lines)).unwrap().map(|site| site.stack.user_frame().unwrap().line);
        assert_eq!(line(&[(20, 1.0), (30, 0.0)]), Some(20));
        assert_eq!(line(&[(20, 1.0), (30, 2.0)]), None);
    }

    #[test]
    fn children_leak_what_each_takes_unless_their_number_is_level() {
        assert_eq!(processes(&starting(Kind::Process, &[(20, 2.0)])).unwrap().0.rate, 2000.0);
        assert!(processes(&starting(Kind::Process, &[(20, 0.0)])).is_none());
    }
}
