//! A framework has reserved most of the card and uses little, and someone else needed it.

use memcreep_format::Memory;

use super::{Case, OomCause};
use crate::analysis::device_state::DeviceState;
use crate::analysis::device_usage::neighbours;
use crate::knowledge::{self, Framework};

#[derive(Clone, Debug)]
pub struct IdlePool {
    pub framework: &'static Framework,
    /// What makes it take memory only as it needs it.
    pub setting: &'static str,
    pub memory: Memory,
    pub capacity: u64,
    pub reserved: u64,
    pub peak: u64,
}

/// Who could not have the reserve.
#[derive(Clone, Debug)]
pub enum Victim {
    /// This process, as the pool is in the one with this id.
    BesideProcess(u32),
    Library(String),
    Unknown,
}

impl IdlePool {
    /// The pool, if it has reserved most of the card and has never used half of that.
    pub fn of(state: &DeviceState) -> Option<Self> {
        let (pool, capacity) = state.device.pool.as_ref().zip(state.device.capacity)?;
        let framework = knowledge::of_package(&pool.package)?;
        let (setting, memory) = (framework.allocator.as_ref()?.on_demand?, state.device.memory);
        (pool.reserved > capacity / 2 && pool.peak < pool.reserved / 2).then_some(Self {
            framework,
            setting,
            memory,
            capacity,
            reserved: pool.reserved,
            peak: pool.peak,
        })
    }
}

pub(super) fn diagnose(case: &Case) -> Option<OomCause> {
    let own = Some(case.state).filter(|_| !case.failure.in_pool);
    let still_there = |state: &&DeviceState| {
        let mut others = case.usage.others.iter();
        others.any(|other| other.tenant.pid == state.process.pid && other.tenant.bytes >= state.taken() / 2)
    };
    let others = neighbours(case.state, case.job.states).filter(still_there);
    let (holder, pool) = own.into_iter().chain(others).find_map(|state| Some((state, IdlePool::of(state)?)))?;
    let victim = match case.asker() {
        _ if !holder.is_of(&case.state.process) => Victim::BesideProcess(holder.process.pid),
        Some(held) => Victim::Library(held.library().into()),
        None => Victim::Unknown,
    };
    let would_fit = (pool.reserved - pool.peak).saturating_add(case.free()) >= case.failure.requested;
    would_fit.then_some(OomCause::Preallocation(pool, victim))
}
