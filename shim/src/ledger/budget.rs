//! An allowance of time for optional work, which refills as a share of the time that passes.

use std::time::Duration;

use crate::sys;

pub struct Budget {
    /// In seconds; negative after an expense larger than what was left.
    credit: f64,
    most: f64,
    pub share: f64,
    updated: Duration,
}

impl Budget {
    pub fn new(most: Duration, share: f64) -> Self {
        Self { credit: most.as_secs_f64(), most: most.as_secs_f64(), share, updated: sys::now() }
    }

    /// How full the budget is, up to 1.
    pub fn level(&mut self, now: Duration) -> f64 {
        self.credit = (self.credit + now.saturating_sub(self.updated).as_secs_f64() * self.share).min(self.most);
        self.updated = now;
        self.credit / self.most
    }

    /// Charges CPU time, so that being preempted costs nothing.
    pub fn spend<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let start = sys::thread_time();
        let result = work();
        self.charge(sys::thread_time().saturating_sub(start));
        result
    }

    pub fn charge(&mut self, cost: Duration) {
        self.credit -= cost.as_secs_f64();
    }
}
