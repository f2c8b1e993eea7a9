//! What a reader should know about the job's devices although nothing died of it.

use memcreep_format::Kind;

use super::{Devices, IdlePool, OomCause, PostMortem};
use crate::analysis::device_state::DeviceState;
use crate::analysis::thresholds::HOUSEKEEPING_BYTES;
use crate::knowledge::{FRAMEWORKS, Framework};

#[derive(Clone, Debug)]
pub enum DeviceNote {
    /// Allocations failed, and the command succeeded or went on.
    Caught {
        last: Box<PostMortem>,
        count: u32,
        survived: bool,
    },
    IdlePool(IdlePool),
    /// Only the segments of this framework were seen.
    SegmentsOnly(&'static Framework),
}

impl Devices<'_> {
    /// Ranks behave alike, so each note is given for the first that earns it.
    pub fn notes(&self, post_mortem: Option<&PostMortem>) -> Vec<DeviceNote> {
        let is_explained = post_mortem.is_some_and(|it| matches!(it.cause, OomCause::Preallocation(..)));
        let notes = [
            self.states.iter().filter(|_| post_mortem.is_none()).find_map(|state| self.caught(state)),
            self.standing().filter(|_| !is_explained).find_map(IdlePool::of).map(DeviceNote::IdlePool),
            self.standing().find_map(segments_only),
        ];
        notes.into_iter().flatten().collect()
    }

    /// A command can succeed without having survived, as when a shell pipes the job into `tee`.
    fn caught(&self, state: &DeviceState) -> Option<DeviceNote> {
        let (failure, last) = (state.failure.as_ref()?, Box::new(self.explain(state)?));
        Some(DeviceNote::Caught { last, count: failure.count, survived: failure.survived })
    }
}

/// A framework whose memory comes straight from the driver either caches nothing, or has an allocator that we cannot see.
fn segments_only(state: &DeviceState) -> Option<DeviceNote> {
    FRAMEWORKS.iter().find_map(|&framework| {
        let allocator = framework.allocator.as_ref()?;
        let direct = state.live.iter().filter(|held| held.kind == Kind::Direct && held.framework() == Some(framework));
        let is_unseen = direct.map(|held| held.bytes).sum::<u64>() >= HOUSEKEEPING_BYTES
            && (allocator.may_be_one_of_many || state.device.reserved == 0);
        (is_unseen && !(allocator.is_bypassed)(&state.process)).then_some(DeviceNote::SegmentsOnly(framework))
    })
}
