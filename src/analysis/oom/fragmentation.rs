//! The caching allocator has enough unused memory, but not in one piece.

use super::{Case, Diagnosis, rows};
use crate::units::Bytes;

/// Every allocator wastes a little. Under a tenth of what it has reserved, the job is simply too large.
const LEAST_PART: u64 = 10;

pub(super) fn fits(case: &Case) -> bool {
    case.shortfall() == 0 && case.books.unused > case.state.device.reserved / LEAST_PART
}

pub(super) fn diagnose(case: &Case) -> Option<Diagnosis> {
    fits(case).then_some(())?;
    let device = &case.state.device;
    let [reserved, allocated, unused, gap] =
        [device.reserved, device.allocated, case.books.unused, case.failure.largest_gap].map(Bytes::of);
    let obstacle = if case.is_direct() {
        format!("This request went straight to the driver, and cannot use the other {unused}.")
    } else if case.failure.largest_gap >= case.failure.requested {
        format!(
            "The other {unused} has a piece of {gap}, but in a pool that this request cannot use, such as another stream's or a CUDA graph's."
        )
    } else {
        format!(
            "The largest free block in the other {unused} is {gap}, and a segment cannot be given back while any tensor is in it."
        )
    };
    Some(Diagnosis {
        cause: "fragmentation",
        explanation: format!("Fragmentation: {reserved} is reserved and only {allocated} is in tensors. {obstacle}"),
        evidence: pinning_lines(case),
        fix: fix(case).into(),
    })
}

/// The lines whose blocks keep mostly empty segments from being released. Each segment goes to its largest site.
fn pinning_lines(case: &Case) -> Vec<(String, String)> {
    let pins = || {
        case.failure.segments.iter().filter_map(|segment| {
            let used = segment.blocks.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
            let (site, bytes) = segment.blocks.iter().max_by_key(|(_, bytes)| *bytes)?;
            (used <= segment.bytes / 2).then_some((&case.state.site(*site)?.stack, *bytes, segment.bytes))
        })
    };
    let own = case.by_line(pins().map(|(stack, bytes, _)| (stack, bytes)));
    let pinned = case.by_line(pins().map(|(stack, _, segment)| (stack, segment)));
    let large = pinned.into_iter().filter(|(_, bytes)| *bytes >= case.books.unused / 20);
    let describe = |(line, pinned): (String, u64)| {
        let (_, bytes) = own.iter().find(|(known, _)| *known == line)?;
        Some(format!("{} pins {}: {line}", Bytes::of(*bytes), Bytes::of(pinned)))
    };
    rows("segments", large.filter_map(describe))
}

fn fix(case: &Case) -> &'static str {
    let process = &case.state.process;
    let is_old = |version: &String| version.starts_with("1.") || version.starts_with("2.0.");
    let pool = case.state.device.pool.as_ref().filter(|_| case.is_direct()).map(|pool| pool.package.as_str());
    match case.pool().or(pool) {
        Some("jax") => {
            "Allocate long-lived arrays first, or set XLA_PYTHON_CLIENT_ALLOCATOR=platform, which is slower."
        }
        Some(_) => "Set TF_GPU_ALLOCATOR=cuda_malloc_async.",
        None if case.is_cupy() && case.is_direct() => {
            "Call cupy.get_default_memory_pool().free_all_blocks() before this line."
        }
        None if case.is_cupy() => {
            "Allocate long-lived arrays first, or call cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)."
        }
        None if case.is_direct() => "Call torch.cuda.empty_cache() before this line, or run it before the cache fills.",
        None if process.settings.values().any(|value| value.contains("expandable_segments:True")) => {
            "Allocate long-lived tensors first, and use fewer streams and CUDA graphs."
        }
        None if process.packages.get("torch").is_some_and(is_old) => {
            "Set PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128, or allocate long-lived tensors first."
        }
        None => "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or allocate long-lived tensors first.",
    }
}
