//! Judges some live blocks by their ages. A leak is blocks that do not die.
//!
//! The curve of their total is a poor witness: batches and buffers that come and go can hide a leak beside them, or
//! look like one. So this first finds the age past which hardly any of the blocks die, and leaves out all that die
//! younger. If what remains keeps rising, it is kept. Only where no such age exists does the total decide, and then the
//! ages say whether it is a backlog, or one block that is replaced by ever larger ones.

use super::growth::{self, Fate, Growth};
use super::thresholds::{ALIKE, ERRORS, LEADING, LEAST_MARKERS, NEGLIGIBLE, NOTABLE, SUBSTANTIAL};
use crate::statistics;
use crate::store::cohorts::Cohort;

pub struct Population<'a> {
    /// Where each dump is.
    pub axis: &'a [f64],
    pub cohorts: Vec<Cohort>,
}

/// Whether a cohort was born after the warm-up, which ends at the second dump.
fn is_new(cohort: &Cohort) -> bool {
    cohort.born > 1
}

impl Population<'_> {
    pub fn growth(&self) -> Option<Growth> {
        (self.axis.len() >= LEAST_MARKERS).then_some(())?;
        // A few small blocks that stay must not hide a large one that is replaced by ever larger ones.
        let kept = self.kept();
        let is_slight = kept.is_none_or(|kept| kept.added < NOTABLE);
        let is_larger = |total: &Growth| kept.is_none_or(|kept| kept.added < total.added * NEGLIGIBLE);
        is_slight.then(|| self.piling_up()).flatten().filter(is_larger).or(kept)
    }

    /// The bytes at each dump.
    pub fn total(&self) -> Vec<f64> {
        self.sum(|cohort| cohort.bytes)
    }

    /// How much of what was live at dump `from` has died by each dump, bit by bit. A single large release is left out.
    pub fn steady_losses(&self, from: usize) -> Vec<f64> {
        let mut deaths = vec![0.0; self.axis.len()];
        for cohort in self.cohorts.iter().filter(|cohort| cohort.born <= from) {
            cohort.died.into_iter().filter(|died| *died > from).for_each(|died| deaths[died] += cohort.bytes);
        }
        let steady = growth::without_one_offs(&self.axis[from..], &deaths[from + 1..]);
        let lost = steady.into_iter().scan(0.0, |sum, bytes| Some((*sum += bytes, *sum).1));
        std::iter::repeat_n(0.0, from + 1).chain(lost).collect()
    }

    /// The variance of the change from each dump to the last. Only the samples that came or went add to it.
    pub fn variance(&self, counts: impl Fn(&Cohort) -> bool) -> Vec<f64> {
        self.over_ranges(|it| {
            let dumps = it.died.map_or(0..it.born, |died| it.born..died);
            (dumps, if counts(it) { it.variance } else { 0.0 })
        })
    }

    /// The bytes that were born after dump `from`, and have outlived `lifespan` to the end.
    pub fn survivors(&self, from: usize, lifespan: Option<f64>) -> f64 {
        let survives = |it: &&Cohort| it.born > from && it.died.is_none() && Some(self.age(it)) > lifespan;
        self.cohorts.iter().filter(survives).map(|cohort| cohort.bytes).sum()
    }

    /// How long a cohort was seen to live.
    fn age(&self, cohort: &Cohort) -> f64 {
        self.axis[cohort.died.unwrap_or(self.axis.len()) - 1] - self.axis[cohort.born]
    }

    /// The least age past which a negligible part of the new bytes die: nothing if that holds of them all. It fails if
    /// the run is too short to show that blocks outlive it.
    fn lifespan(&self) -> Option<Option<f64>> {
        let mut lives = Vec::from_iter(self.cohorts.iter().filter(|it| is_new(it)).map(|it| (self.age(it), it)));
        lives.sort_by(|a, b| a.0.total_cmp(&b.0));
        let dead = |cohort: &Cohort| cohort.died.map_or(0.0, |_| cohort.bytes);
        let mut older = lives.iter().fold((0.0, 0.0), |(died, all), (_, it)| (died + dead(it), all + it.bytes));
        let mut lifespan = None;
        for alike in lives.chunk_by(|a, b| a.0 == b.0) {
            if older.0 <= older.1 * NEGLIGIBLE {
                break;
            }
            older = alike.iter().fold(older, |(died, all), (_, it)| (died - dead(it), all - it.bytes));
            lifespan = Some(alike[0].0);
        }
        (lifespan <= Some((self.axis[self.axis.len() - 1] - self.axis[1]) * LEADING)).then_some(lifespan)
    }

    fn kept(&self) -> Option<Growth> {
        let (lifespan, end) = (self.lifespan()?, self.axis[self.axis.len() - 1]);
        let lasts = |cohort: &Cohort| is_new(cohort) && Some(self.age(cohort)) > lifespan;
        // New blocks that take the place of older ones add nothing.
        let mut sizes = self.sum(|cohort| if lasts(cohort) { cohort.bytes } else { 0.0 });
        sizes.iter_mut().zip(self.steady_losses(1)).for_each(|(size, lost)| *size -= lost);
        // The youngest have not yet shown whether they last.
        let known = self.axis.partition_point(|x| Some(end - x) > lifespan);
        let variance = self.variance(|cohort| lasts(cohort) || !is_new(cohort));
        let growth = growth::fit_sampled(&self.axis[..known], &sizes[..known], &variance)?;
        // Among blocks that die, a few may last by chance, as the best checkpoints do.
        let is_chance = lifespan.is_some() && growth.rises < LEAST_MARKERS;
        // The rate is from before the youngest. Even if all of those stay, they may show that it has not kept up.
        let young: f64 =
            self.cohorts.iter().filter(|it| is_new(it) && it.died.is_none() && !lasts(it)).map(|it| it.bytes).sum();
        let most = (sizes[sizes.len() - 1] + young - sizes[growth.current]) / (end - self.axis[growth.current]);
        let rate = if lifespan.is_some() && most > 0.0 { growth.rate.min(most) } else { growth.rate };
        (!is_chance).then_some(Growth { fate: Fate::Kept { lifespan }, rate, ..growth })
    }

    fn piling_up(&self) -> Option<Growth> {
        let (total, last) = (self.total(), self.axis.len() - 1);
        let growth = growth::fit_sampled(self.axis, &total, &self.variance(|_| true))?;
        let (from, length) = (growth.from, self.axis[last] - self.axis[growth.from]);
        // A queue whose length wanders has its long climbs too, but not for most of a run.
        let wanders = statistics::largest_drop(&total[1..]) > growth.added * NEGLIGIBLE;
        if wanders && ALIKE * length < self.axis[last] - self.axis[1] {
            return None;
        }
        let gone = self.cohorts.iter().filter(|it| it.born > 0 && it.died.is_some_and(|died| died > it.born + 1));
        let is_emptied = gone.map(|cohort| cohort.bytes).sum::<f64>() > growth.added * NEGLIGIBLE;
        // How far steps of these sizes would carry it by chance.
        let steps = total[from..].windows(2).map(|pair| pair[1] - pair[0] - growth.added / (last - from) as f64);
        let by_chance = steps.map(|step| step * step).sum::<f64>().sqrt();
        let fate = match () {
            _ if is_emptied && wanders && growth.added < ERRORS * by_chance => Fate::Wandering,
            _ if !self.is_ageing(from) => Fate::Replaced,
            _ if is_emptied => Fate::Backlog,
            _ => Fate::Kept { lifespan: None },
        };
        Some(Growth { fate, ..growth })
    }

    /// Whether the mean age of the live bytes, from dump `from` on, keeps up with the run.
    fn is_ageing(&self, from: usize) -> bool {
        let weight = |cohort: &Cohort| if cohort.born > 0 { cohort.bytes } else { 0.0 };
        let (bytes, births) = (self.sum(weight), self.sum(|cohort| weight(cohort) * self.axis[cohort.born]));
        let mean_age = |at: usize| if bytes[at] >= 1.0 { self.axis[at] - births[at] / bytes[at] } else { 0.0 };
        let length = self.axis[self.axis.len() - 1] - self.axis[from];
        let early = self.axis.partition_point(|x| *x <= self.axis[from] + length * SUBSTANTIAL);
        let [at_first, later] = [from..early, early..self.axis.len()].map(|it| it.map(mean_age).fold(0.0, f64::max));
        later >= (at_first * ALIKE).max(length * NEGLIGIBLE).min(at_first + length * SUBSTANTIAL)
    }

    /// At each dump, the sum over the cohorts that it has.
    fn sum(&self, value: impl Fn(&Cohort) -> f64) -> Vec<f64> {
        self.over_ranges(|cohort| (cohort.born..cohort.died.unwrap_or(self.axis.len()), value(cohort)))
    }

    fn over_ranges(&self, term: impl Fn(&Cohort) -> (std::ops::Range<usize>, f64)) -> Vec<f64> {
        let mut changes = vec![0.0; self.axis.len() + 1];
        for (dumps, value) in self.cohorts.iter().map(term) {
            // Whole numbers add up exactly, so a level stays level.
            changes[dumps.start] += value.round();
            changes[dumps.end] -= value.round();
        }
        changes.pop();
        changes.into_iter().scan(0.0, |sum, change| Some(f64::max((*sum += change, *sum).1, 0.0))).collect()
    }
}

#[cfg(test)]
mod tests;
