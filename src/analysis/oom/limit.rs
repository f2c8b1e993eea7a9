//! A limit of the framework's own, which can refuse a request under any cause while the card has room.

use super::Case;

/// TensorFlow always has a limit, a little short of the card. With under a fifth free, the card is as good as full.
const LEAST_PART: u64 = 5;

/// Says why a card with free memory ran out.
pub(super) fn evidence(case: &Case) -> Option<(String, String)> {
    let (name, _) = describe(case)?;
    Some(("refused by".into(), format!("{name}'s own limit, and not by the card")))
}

/// The framework whose limit was met, and how to get past it.
pub(super) fn describe(case: &Case) -> Option<(&'static str, &'static str)> {
    let is_default = case.pool() == Some("tensorflow") && case.free() < case.capacity() / LEAST_PART;
    (case.is_capped() && !is_default).then(|| match case.pool() {
        Some("jax") => {
            ("JAX", "Raise XLA_PYTHON_CLIENT_MEM_FRACTION, which is 0.75 by default, or use a smaller batch.")
        }
        Some(_) => ("TensorFlow", "Raise the device's memory_limit if one is set, or use a smaller batch."),
        None if case.is_cupy() => {
            ("CuPy", "Raise CUPY_GPU_MEMORY_LIMIT or the limit given to the pool's set_limit, or use smaller arrays.")
        }
        None => {
            ("PyTorch", "Raise the limit given to torch.cuda.set_per_process_memory_fraction, or use a smaller batch.")
        }
    })
}
