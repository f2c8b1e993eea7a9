//! Decides whether a leak is certain enough to interrupt for. A cache of the data set stops growing after one pass.

use crate::report::answer::Finding;

/// Mistakes that nothing bounds. Any other growth may be a cache, a buffer or a library's warm-up.
const MISTAKES: [&str; 6] =
    ["autograd-graph", "missing-no-grad", "hook-not-removed", "graph-growth", "models-in-loop", "figures-not-closed"];
/// A cache is usually full after one pass over the data. These units are whole passes.
const PASSES: [&str; 3] = ["epoch", "fold", "trial"];
const PASSES_OF_GROWTH: f64 = 8.0;
const ITERATIONS_OF_GROWTH: f64 = 20.0;
/// Shorter growth is a start-up, however many iterations it spans.
const LEAST_SECONDS: f64 = 5.0;
const SECONDS_OF_STEPS: f64 = 30.0;
/// Memory that is full within this many times the growth so far cannot wait to see whether it levels off.
const NEARLY_FULL: f64 = 3.0;

/// How far a finding's growth has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub iterations: f64,
    pub seconds: f64,
    /// The iterations are the steps inside the first three passes of an outer loop.
    pub in_first_passes: bool,
    /// A library is filling memory before any training or any request, as when a server loads its model.
    pub may_be_loading: bool,
    pub iterations_left: Option<f64>,
}

pub fn is_certain(finding: &Finding, progress: Progress) -> bool {
    judge(finding.cause, &finding.unit, progress)
}

fn judge(cause: Option<&str>, unit: &str, progress: Progress) -> bool {
    let Progress { iterations, seconds, in_first_passes, may_be_loading, iterations_left } = progress;
    let nearly_full = iterations_left.is_some_and(|left| left <= NEARLY_FULL * iterations);
    let has_lasted = match unit {
        _ if PASSES.contains(&unit) => iterations >= PASSES_OF_GROWTH && seconds >= LEAST_SECONDS,
        "iteration" => iterations >= ITERATIONS_OF_GROWTH && seconds >= LEAST_SECONDS,
        _ => iterations >= ITERATIONS_OF_GROWTH && seconds >= SECONDS_OF_STEPS,
    };
    // What steps pile up, even by mistake, is often dropped when their epoch ends.
    nearly_full
        || !in_first_passes && (has_lasted && !may_be_loading || cause.is_some_and(|cause| MISTAKES.contains(&cause)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EARLY: Progress = Progress {
        iterations: 4.0,
        seconds: 600.0,
        in_first_passes: false,
        may_be_loading: false,
        iterations_left: Some(1e4),
    };

    #[test]
    fn a_mistake_is_certain_at_once_and_a_container_after_a_while() {
        assert!(judge(Some("missing-no-grad"), "epoch", EARLY));
        assert!(!judge(Some("growing-container"), "epoch", EARLY));
        assert!(judge(Some("growing-container"), "epoch", Progress { iterations: 8.0, ..EARLY }));
        assert!(!judge(None, "step", Progress { iterations: 5000.0, seconds: 10.0, iterations_left: None, ..EARLY }));
    }

    #[test]
    fn a_model_may_take_long_to_load() {
        let long = Progress { iterations: 600.0, ..EARLY };
        assert!(judge(None, "second", long) && !judge(None, "second", Progress { may_be_loading: true, ..long }));
    }

    #[test]
    fn the_first_epoch_may_fill_a_cache_unless_it_will_not_fit() {
        let first = Progress { iterations: 2000.0, in_first_passes: true, ..EARLY };
        assert!(!judge(Some("growing-container"), "step", first));
        assert!(judge(Some("growing-container"), "step", Progress { iterations_left: Some(3000.0), ..first }));
    }
}
