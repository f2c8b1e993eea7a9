//! CuPy.

use super::{Allocator, Framework};

pub const FRAMEWORK: Framework = Framework {
    name: "CuPy",
    package: "cupy",
    libraries: &["/cupy_backends/", "/cupy/"],
    allocator: Some(Allocator {
        is_bypassed: |_| false,
        may_be_one_of_many: true,
        always_has_limit: false,
        cap: |process, _, capacity| {
            let limit = super::setting(process, "CUPY_GPU_MEMORY_LIMIT");
            let (number, unit) = limit.strip_suffix('%').map_or((limit, 1.0), |percent| (percent, capacity / 100.0));
            Some(number.parse::<f64>().ok()? * unit)
        },
        limit_cure: "Raise CUPY_GPU_MEMORY_LIMIT or the limit given to the pool's set_limit, or use smaller arrays.",
        on_demand: None,
        fragmentation_cure: |_| "Allocate long-lived arrays first, or call cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc).",
        starvation_cure: "Call cupy.get_default_memory_pool().free_all_blocks() before this line.",
    }),
    ..Framework::PLAIN
};
