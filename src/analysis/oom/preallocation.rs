//! TensorFlow or JAX has reserved most of the card and uses little, and someone else needed it.

use super::{Case, Diagnosis};
use crate::analysis::books::neighbours;
use crate::analysis::device_state::DeviceState;
use crate::units::Bytes;

pub(super) fn diagnose(case: &Case) -> Option<Diagnosis> {
    let own = Some(case.state).filter(|_| !case.failure.in_pool);
    let still_there = |state: &&DeviceState| {
        case.books
            .others
            .iter()
            .any(|other| other.tenant.pid == state.process.pid && other.tenant.bytes >= state.taken() / 2)
    };
    let others = neighbours(case.state, case.job.states).filter(still_there);
    let holder = own.into_iter().chain(others).find(|state| state.has_idle_pool())?;
    let (pool, (facts, fix)) = (holder.device.pool.as_ref()?, describe(holder)?);
    let victim = match case.state.site(case.failure.site) {
        _ if !holder.is_of(&case.state.process) => {
            format!("That is in process {} of this job, and left this one too little.", holder.process.pid)
        }
        Some(held) => format!("This request came from {}, which cannot use that reserve.", held.library()),
        None => "This request was made outside that reserve.".into(),
    };
    let would_fit = (pool.reserved - pool.peak).saturating_add(case.free()) >= case.failure.requested;
    would_fit.then(|| Diagnosis {
        cause: "preallocation",
        explanation: format!("{facts} {victim}"),
        evidence: Vec::new(),
        fix,
    })
}

/// The facts of an idle pool, and the setting that stops it.
pub fn describe(state: &DeviceState) -> Option<(String, String)> {
    let pool = state.device.pool.as_ref().filter(|_| state.has_idle_pool())?;
    let (name, setting) = match pool.package.as_str() {
        "jax" => ("JAX", "XLA_PYTHON_CLIENT_PREALLOCATE=false"),
        _ => ("TensorFlow", "TF_FORCE_GPU_ALLOW_GROWTH=true"),
    };
    let [reserved, capacity, peak] = [pool.reserved, state.device.capacity?, pool.peak].map(Bytes::of);
    Some((
        format!("{name} reserved {reserved} of {}'s {capacity} and has used at most {peak}.", state.device.memory),
        format!("Set {setting}, so that {name} takes memory as it needs it."),
    ))
}
