//! Works out when a site's blocks were born and when they died.
//!
//! A dump has no list of blocks, only each site's live bytes by the span in which they were born. Bytes that are missing
//! from a span in the next dump have died in between. The shim joins old spans as a run goes on, so a later dump knows
//! less of the births than the earlier ones did, and this keeps what they knew.

/// Blocks that appeared and went between the same dumps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cohort {
    /// The index of the first dump that has them.
    pub born: usize,
    /// The index of the first dump that lacks them. Nothing if the last one still has them.
    pub died: Option<usize>,
    pub bytes: f64,
    /// What sampling adds to that estimate.
    pub variance: f64,
}

/// Live bytes by the first iteration of their span of birth, oldest first. The rest is older than the series.
pub type Births = Vec<(u64, u64)>;

/// Each slice has one entry for each dump.
pub fn follow(bytes: &[f64], variance: &[f32], births: &[Births]) -> Vec<Cohort> {
    let (mut live, mut dead): (Vec<(Option<u64>, Cohort)>, _) = (Vec::new(), Vec::new());
    for at in (0..bytes.len()).filter(|&at| at == 0 || (bytes[at], &births[at]) != (bytes[at - 1], &births[at - 1])) {
        let dated = births[at].iter().map(|&(first, bytes)| (Some(first), bytes as f64));
        let older = bytes[at] - dated.clone().map(|(_, bytes)| bytes).sum::<f64>();
        let spans = Vec::from_iter([(None, older.max(0.0))].into_iter().chain(dated));
        let (mut new, rounding) = (Vec::new(), spans.len() as f64);
        for (index, &(first, now)) in spans.iter().enumerate() {
            let start = |first| live.partition_point(|(born, _)| *born < first);
            let (from, to) = (start(first), spans.get(index + 1).map_or(live.len(), |next| start(next.0)));
            let members = live.get_mut(from..to).unwrap_or_default();
            let mut lost = members.iter().map(|(_, cohort)| cohort.bytes).sum::<f64>() - now;
            if lost < -rounding {
                new.push((first, -lost));
            }
            // A span that has emptied is not listed, and so looks like the young end of the one before it.
            for (_, cohort) in members.iter_mut().rev() {
                if lost > rounding {
                    let share = if lost + rounding < cohort.bytes { lost / cohort.bytes } else { 1.0 };
                    let (bytes, variance) = (cohort.bytes * share, cohort.variance * share);
                    dead.push(Cohort { died: Some(at), bytes, variance, ..*cohort });
                    (cohort.bytes, cohort.variance, lost) =
                        (cohort.bytes - bytes, cohort.variance - variance, lost - bytes);
                }
            }
        }
        live.retain(|(_, cohort)| cohort.bytes > 0.0);
        let added = f64::from(variance[at]) - live.iter().map(|(_, cohort)| cohort.variance).sum::<f64>();
        let each_byte = added.max(0.0) / new.iter().map(|(_, bytes)| bytes).sum::<f64>();
        let cohort = |bytes| Cohort { born: at, died: None, bytes, variance: each_byte * bytes };
        live.extend(new.into_iter().map(|(first, bytes)| (first, cohort(bytes))));
        live.sort_by_key(|(first, _)| *first);
    }
    dead.into_iter().chain(live.into_iter().map(|(_, cohort)| cohort)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lives(births: &[&[(u64, u64)]]) -> Vec<(usize, Option<usize>, f64)> {
        let bytes = Vec::from_iter(births.iter().map(|spans| spans.iter().map(|it| it.1 as f64).sum::<f64>()));
        let births = Vec::from_iter(births.iter().map(|spans| spans.to_vec()));
        follow(&bytes, &vec![0.0; bytes.len()], &births).iter().map(|it| (it.born, it.died, it.bytes)).collect()
    }

    #[test]
    fn a_replaced_block_dies_although_the_total_is_level() {
        assert_eq!(lives(&[&[], &[(0, 100)], &[(1, 100)]]), [(1, Some(2), 100.0), (2, None, 100.0)]);
    }

    #[test]
    fn joined_spans_keep_their_births_and_an_emptied_one_has_died() {
        let (before, joined, emptied) = ([(0, 100), (1, 200)], [(0, 300)], [(0, 100)]);
        assert_eq!(lives(&[&[], &before[..1], &before, &joined]), [(1, None, 100.0), (2, None, 200.0)]);
        assert_eq!(lives(&[&[], &before[..1], &before, &emptied]), [(2, Some(3), 200.0), (1, None, 100.0)]);
    }
}
