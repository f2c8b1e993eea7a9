//! Finds the line that turned on a framework's recorder, where that recorder's records are the leak.

use memcreep_format::Place;

use super::Evidence;
use crate::knowledge::{Advice, FRAMEWORKS};
use crate::store::timeline::History;
use crate::symbols::Names;

pub fn find<'a>(evidence: &Evidence<'a>, names: &Names) -> Option<(&'a Place, &'static Advice)> {
    evidence.search.filter(|_| evidence.holder.is_none())?.switches.iter().find_map(|(call, place)| {
        let switch = FRAMEWORKS.iter().flat_map(|framework| framework.switches).find(|switch| switch.call == call)?;
        names.prepare(evidence.sites.iter().map(|(site, _)| &site.stack), |_| true);
        let records = |site: &History| names.frames(&site.stack).iter().any(|it| it.function.contains(switch.recorder));
        (evidence.share(records) > 0.5).then_some((place, &switch.advice))
    })
}
