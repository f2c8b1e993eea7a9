//! CUDA's own libraries.

/// Those that take memory for themselves: a part of the path, and the name.
const LIBRARIES: &[(&str, &str)] =
    &[("/libcublas", "cuBLAS"), ("/libcudnn", "cuDNN"), ("/libcufft", "cuFFT"), ("/libnccl", "NCCL")];
/// Those that only pass a request on to the driver.
const GO_BETWEENS: &[&str] = &["/libcudart", "/libcuda.", "/libffi", "/cuda/bindings/"];

pub fn library(path: &str) -> Option<&'static str> {
    LIBRARIES.iter().find(|(part, _)| path.contains(part)).map(|(_, name)| *name)
}

pub fn is_go_between(path: &str) -> bool {
    GO_BETWEENS.iter().any(|part| path.contains(part))
}

/// No setting of an allocator lets other tensors into a graph's pool.
pub const GRAPH_POOL_CURE: &str = "A CUDA graph keeps all the room that it needed while it was captured. Delete the \
    graphs that are no longer replayed, capture smaller ones, or let them share a pool.";

pub const REUSE_GRAPHS_AND_KERNELS: &str = "Capture each CUDA graph once and replay it, or delete the old ones. Compile and \
    load each kernel once, outside the loop, and trim any pool of the driver's that keeps what is freed.";
