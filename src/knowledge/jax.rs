//! JAX.

use super::{Advice, Allocator, Framework, Tracing, setting};

pub const FRAMEWORK: Framework = Framework {
    name: "JAX",
    package: "jax",
    relatives: &["jaxlib", "jax_plugins"],
    libraries: &["/xla_cuda_plugin"],
    tracing: Some(Tracing {
        type_name: "PjitFunction",
        tracer: ("/jax/", "cache_miss"),
        least_share: 0.5,
        of_one_function: Advice {
            explanation: "JAX compiles this function again for each new static argument or shape, and keeps every version.",
            cure: "Pass values that change as ordinary traced arguments, not static ones, and pad inputs to a few fixed shapes.",
        },
        of_many: Advice {
            explanation: "JAX keeps compiling: a jitted function is made anew, or is called with new static arguments or shapes.",
            cure: "Stop the recompiling: apply jax.jit once, outside the loop, and keep its static arguments and shapes fixed.",
        },
        of_control_flow: Some((
            &[("/jax/_src/lax/control_flow/", "")],
            Advice {
                explanation: "Outside jax.jit, lax.cond, lax.scan and their like compile again for each new function that \
                    they are given, and JAX keeps every version.",
                cure: "Wrap the whole step, or the function that calls it, in jax.jit, once and outside the loop.",
            },
        )),
    }),
    features: &[
        ("lax.cond", &[("/jax/_src/lax/control_flow/conditionals.py", "")]),
        ("lax.scan or a loop of lax", &[("/jax/_src/lax/control_flow/loops.py", "")]),
    ],
    allocator: Some(Allocator {
        is_bypassed: |process| ["platform", "cuda_async"].contains(&setting(process, "XLA_PYTHON_CLIENT_ALLOCATOR")),
        may_be_one_of_many: false,
        always_has_limit: false,
        cap: |process, device, capacity| {
            let names = ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"];
            let fraction = names.iter().find_map(|name| setting(process, name).parse().ok()).unwrap_or(0.75);
            device.pool.as_ref().filter(|pool| pool.package == "jax").map(|_| fraction * capacity)
        },
        limit_cure: "Raise XLA_PYTHON_CLIENT_MEM_FRACTION, which is 0.75 by default, or use a smaller batch.",
        on_demand: Some("XLA_PYTHON_CLIENT_PREALLOCATE=false"),
        fragmentation_cure: |_| LEAVE_THE_POOL,
        starvation_cure: LEAVE_THE_POOL,
    }),
    ..Framework::PLAIN
};

const LEAVE_THE_POOL: &str =
    "Allocate long-lived arrays first, or set XLA_PYTHON_CLIENT_ALLOCATOR=platform, which is slower.";
