//! What a reader should know about the job's devices although nothing died of it.

use memcreep_format::Kind;

use super::device_state::DeviceState;
use super::oom::{Job, Oom, preallocation};
use crate::units::{Bytes, counted};

/// A framework takes this much for itself outside its allocator.
const HOUSEKEEPING_BYTES: u64 = 16 << 20;

/// Ranks behave alike, so each note is given for the first that earns it.
pub fn of(job: &Job, oom: Option<&Oom>) -> Vec<String> {
    let explained = oom.is_some_and(|oom| oom.cause == "preallocation");
    let notes = [
        job.states.iter().filter(|_| oom.is_none()).find_map(|state| caught(job, state)),
        job.standing().filter(|_| !explained).find_map(idle_pool),
        job.standing().find_map(segments_only),
    ];
    notes.into_iter().flatten().collect()
}

/// A command can succeed without having survived, as when a shell pipes the job into `tee`.
fn caught(job: &Job, state: &DeviceState) -> Option<String> {
    let (failure, oom) = (state.failure.as_ref()?, job.explain(state)?);
    let place = job.place(state, failure.site).map(|place| format!(" at {place}")).unwrap_or_default();
    let (count, requested) = (counted(failure.count.into(), "failed allocation"), Bytes::of(oom.requested));
    let facts = format!("{count} on {}. The last asked for {requested}{place}", oom.memory);
    Some(match failure.survived {
        true => format!("The job carried on after {facts} (cause: {}).", oom.cause),
        false => format!("The command succeeded despite {facts}. {} {}", oom.explanation, oom.fix),
    })
}

fn idle_pool(state: &DeviceState) -> Option<String> {
    let (facts, fix) = preallocation::describe(state)?;
    Some(format!("{facts} Whatever allocates outside it, such as cuDNN or another process, could be starved. {fix}"))
}

/// A framework whose memory comes straight from the driver either caches nothing, or has an allocator that we cannot see.
fn segments_only(state: &DeviceState) -> Option<String> {
    let direct = |library: &str| -> u64 {
        let sites = state.live.iter().filter(|held| held.kind == Kind::Direct && held.library() == library);
        sites.map(|held| held.bytes).sum()
    };
    let unseen =
        |library: &&str| direct(library) >= HOUSEKEEPING_BYTES && (*library == "CuPy" || state.device.reserved == 0);
    let library = ["PyTorch", "TensorFlow", "JAX", "CuPy"].into_iter().find(unseen)?;
    let setting = |name: &str| state.process.settings.get(name).map_or("", String::as_str);
    let uncached = match library {
        "PyTorch" => {
            ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"]
                .iter()
                .any(|name| setting(name).contains("cudaMallocAsync"))
                || !["", "0"].contains(&setting("PYTORCH_NO_CUDA_MEMORY_CACHING"))
        }
        "TensorFlow" => setting("TF_GPU_ALLOCATOR").starts_with("cuda_malloc"),
        "JAX" => ["platform", "cuda_async"].contains(&setting("XLA_PYTHON_CLIENT_ALLOCATOR")),
        _ => false,
    };
    (!uncached).then(|| {
        format!(
            "memcreep saw only the segments that {library} took from the driver, not the arrays inside them. Where it \
             caches memory, a line named here is one that made the cache grow, and may not be the one that leaks."
        )
    })
}
