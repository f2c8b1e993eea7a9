//! A traced function is compiled again for each new argument, and keeps every trace.

use memcreep_format::Role;

use super::{Diagnosis, Evidence};
use crate::store::timeline::History;

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    let holder = evidence.pile.map(|pile| pile.holder()).filter(|holder| holder.role == Some(Role::Traces));
    if holder.is_none() && evidence.pile.is_some_and(|pile| !pile.stored_at().is_empty()) {
        return None;
    }
    let traces_in_jax = |history: &History| history.stack.calls("/jax/", "cache_miss");
    let traces_in_tensorflow = |history: &History| history.stack.calls("/tensorflow", "_maybe_define_function");
    let in_jax =
        holder.is_some_and(|holder| holder.type_name.contains("PjitFunction")) || evidence.share(traces_in_jax) > 0.5;
    let (explanation, fix) = match (holder.is_some(), in_jax) {
        (true, true) => (
            "JAX compiles this function again for each new static argument or shape, and keeps every version.",
            "Pass values that change as ordinary traced arguments, not static ones, and pad inputs to a few fixed shapes.",
        ),
        (true, false) => (
            "tf.function traces this function again for each new Python value or shape, and keeps every trace.",
            "Stop the retracing: pass values that change as tensors, and give an input_signature or reduce_retracing=True for shapes that vary.",
        ),
        (false, true) => (
            "JAX keeps compiling: a jitted function is made anew, or is called with new static arguments or shapes.",
            "Stop the recompiling: apply jax.jit once, outside the loop, and keep its static arguments and shapes fixed.",
        ),
        (false, false) if evidence.share(traces_in_tensorflow) > 0.3 => (
            "TensorFlow keeps tracing: a tf.function is made anew, or is called with new Python values or shapes.",
            "Stop the retracing: make each tf.function or tf.data pipeline once, outside the loop, and pass values that change as tensors.",
        ),
        (false, false) => return None,
    };
    Some(Diagnosis { names_holder: holder.is_some(), ..Diagnosis::new("retracing", explanation, fix) })
}
