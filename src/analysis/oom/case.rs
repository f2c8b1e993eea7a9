//! One failed allocation with its surroundings, and the questions that each cause asks of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memcreep_format::{Failure, Kind, Place};

use super::{Devices, LiveLine, Origin};
use crate::analysis::device_state::{DeviceState, Held};
use crate::analysis::device_usage::DeviceUsage;
use crate::analysis::inventory::Inventory;
use crate::analysis::thresholds::{ROUNDING_BYTES, SUBSTANTIAL, TRACE, part};
use crate::knowledge::{self, FRAMEWORKS, Framework, pytorch};
use crate::store::stack::Stack;

pub struct Case<'a> {
    pub job: &'a Devices<'a>,
    pub state: &'a DeviceState,
    pub failure: &'a Failure,
    pub holders: Option<&'a Inventory>,
    pub usage: DeviceUsage,
}

impl Case<'_> {
    pub fn capacity(&self) -> u64 {
        self.usage.capacity.unwrap_or(self.state.taken())
    }

    pub fn free(&self) -> u64 {
        self.usage.free.unwrap_or(0)
    }

    /// The site that made the request.
    pub fn asker(&self) -> Option<&Held> {
        self.state.site(self.failure.site)
    }

    /// Whether the request went to the driver itself, past any caching allocator.
    pub fn is_direct(&self) -> bool {
        self.asker().is_some_and(|held| held.kind == Kind::Direct)
    }

    pub fn has_room(&self) -> bool {
        self.free() >= self.failure.requested.saturating_add(ROUNDING_BYTES)
    }

    /// Whether a limit of the framework's own refused the request. Where that was not seen, it shows in room on the card
    /// that the driver was not asked for.
    pub fn is_capped(&self) -> bool {
        self.failure.limited_by.is_some() || !self.is_direct() && !self.failure.by_driver && self.has_room()
    }

    /// The framework whose limit was met, unless that is one that it always has and the card was as good as full.
    pub fn limiter(&self) -> Option<&'static Framework> {
        let framework = self.cache_owner();
        let is_usual =
            framework.allocator.as_ref()?.always_has_limit && self.free() < part(SUBSTANTIAL, self.capacity());
        (self.is_capped() && !is_usual).then_some(framework)
    }

    /// How much there was to fill. A job that has met a limit has taken about all that it allows.
    pub fn room(&self) -> u64 {
        if self.is_capped() { self.state.taken() } else { self.capacity() }
    }

    /// The framework whose caching allocator refused the request, or was in its way.
    pub fn cache_owner(&self) -> &'static Framework {
        let pool = self.state.device.pool.as_ref().filter(|_| self.failure.in_pool || self.is_direct());
        let named = pool.map(|pool| &pool.package).or(self.failure.limited_by.as_ref());
        // The other frameworks' reserves are not recorded as pools, and have no name on them.
        let unnamed =
            || FRAMEWORKS.iter().copied().filter(|it| it.allocator.as_ref().is_some_and(|it| it.on_demand.is_none()));
        let callers = || self.asker().into_iter().flat_map(|held| held.stack.native());
        let has_asked = |framework: &&Framework| {
            callers().any(|(module, _)| knowledge::of_library(&module.path) == Some(framework))
        };
        named
            .and_then(|package| knowledge::of_package(package))
            .or_else(|| unnamed().find(has_asked))
            .or_else(|| unnamed().find(|framework| self.state.process.packages.contains_key(framework.package)))
            .unwrap_or(&pytorch::FRAMEWORK)
    }

    /// How much more would have been needed if every unused byte could have served. A pool cannot join its own
    /// unused bytes to the card's.
    pub fn shortfall(&self) -> u64 {
        let free = if self.is_capped() || self.failure.in_pool { 0 } else { self.free() };
        self.failure.requested.saturating_sub(free).saturating_sub(self.usage.unused)
    }

    pub fn origin(&self, stack: &Stack) -> Option<Origin> {
        let frame = self.job.names.origin(stack)?;
        let place = frame.file.zip(frame.line).map(|(file, line)| Place { file, line });
        Some(Origin {
            function: place.is_none().then_some(frame.function),
            caller: stack.python().filter(|frame| frame.is_users).nth(1).map(|frame| frame.place()),
            source: place.as_ref().and_then(|it| self.job.names.source(&it.file, it.line, self.state.process.began())),
            place,
        })
    }

    /// Sums bytes by the user's line, largest first.
    pub fn by_line<'a>(&self, sites: impl Iterator<Item = (&'a Stack, u64)>) -> Vec<LiveLine> {
        let mut lines: BTreeMap<_, u64> = BTreeMap::new();
        for (stack, bytes) in sites.filter(|(_, bytes)| *bytes > 0) {
            let sum = lines.entry(self.origin(stack)).or_default();
            *sum = sum.saturating_add(bytes);
        }
        let mut lines: Vec<_> = lines.into_iter().collect();
        lines.sort_by_key(|(_, bytes)| Reverse(*bytes));
        lines
    }

    /// The lines that hold a hundredth or more.
    pub fn live_lines(&self) -> Vec<LiveLine> {
        let mut lines = self.by_line(self.state.live.iter().map(|held| (&held.stack, held.bytes)));
        lines.retain(|(_, bytes)| *bytes >= part(TRACE, self.state.taken()));
        lines
    }
}
