//! Finds the line that turned on a framework's recorder, where the leak is that recorder's records, or what they refer to.

use memcreep_format::{Place, Step};

use super::Evidence;
use crate::analysis::holders::Anchor;
use crate::knowledge::{Advice, FRAMEWORKS};
use crate::store::timeline::History;
use crate::symbols::Names;

pub fn find<'a>(evidence: &Evidence<'a>, names: &Names) -> Option<(&'a Place, &'static Advice)> {
    evidence.search.filter(|_| evidence.holder.is_none())?.switches.iter().find_map(|(call, place)| {
        let switch = FRAMEWORKS.iter().flat_map(|framework| framework.switches).find(|switch| switch.call == call)?;
        names.prepare(evidence.sites.iter().map(|(site, _)| &site.stack), |_| true);
        let records = |site: &History| names.frames(&site.stack).iter().any(|it| it.function.contains(switch.recorder));
        let is_recorder = |step: &Step| match step {
            Step::Object(class) => class == call,
            Step::Instance(name) | Step::Native { symbol: name, .. } => name.contains(switch.recorder),
            _ => false,
        };
        let holds =
            matches!(&evidence.anchor, Some(Anchor::Held(it, _)) if it.steps.iter().chain(&it.below).any(is_recorder));
        (holds || evidence.share(records) > 0.5).then_some((place, &switch.advice))
    })
}
