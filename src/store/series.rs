//! Joins what a process's tallies say of its series with what its dumps say.
//!
//! The tallies are written less often than dumps, so those of a running or killed job may be behind, or missing.

use std::collections::BTreeMap;

use memcreep_format::{Source, Tally};

use super::timeline::Timeline;

/// One tally for each series that either knows, outer ones first.
pub fn join(tallies: Vec<Tally>, timelines: &[Timeline]) -> Vec<Tally> {
    let mut all: BTreeMap<_, _> = tallies.into_iter().map(|tally| (tally.id, tally)).collect();
    for dumped in timelines.iter().map(of_dumps) {
        match all.get_mut(&dumped.id) {
            Some(known) if dumped.latest > known.latest => {
                (known.iterations, known.latest, known.ended) = (dumped.iterations, dumped.latest, None);
            }
            Some(_) => {}
            None => _ = all.insert(dumped.id, dumped),
        }
    }
    let ids: Vec<_> = all.keys().copied().collect();
    let mend = |tally: Tally| {
        let within = tally.within.filter(|outer| *outer < tally.id && ids.binary_search(outer).is_ok());
        Tally { within, ..tally }
    };
    all.into_values().map(mend).collect()
}

/// What the dumps alone tell.
pub fn of_dumps(timeline: &Timeline) -> Tally {
    let (began, last) = (timeline.points[0].seconds, timeline.last());
    let is_counted = !matches!(timeline.source, Source::Failure | Source::Exit);
    Tally {
        id: timeline.id,
        source: timeline.source.clone(),
        within: timeline.within,
        iterations: if is_counted { last.iteration.saturating_add(1) } else { 1 },
        began,
        latest: last.seconds,
        ended: None,
        busy: last.seconds - began,
        computed: None,
        running: false,
        optimized: false,
        muted: false,
        live: Vec::new(),
    }
}
