//! PyTorch and TorchMetrics.

use memcreep_format::{Device, Process};

use super::{Advice, Allocator, Framework, Switch, setting};

pub const FRAMEWORK: Framework = Framework {
    name: "PyTorch",
    package: "torch",
    libraries: &["/libc10", "/libtorch"],
    large_blocks_are_claimed: true,
    copy: ".clone()",
    allocator: Some(Allocator {
        is_bypassed,
        may_be_one_of_many: false,
        always_has_limit: false,
        cap,
        limit_cure: "Raise the limit given to torch.cuda.set_per_process_memory_fraction, or use a smaller batch.",
        on_demand: None,
        fragmentation_cure,
        starvation_cure: "Call torch.cuda.empty_cache() before this line, or run it before the cache fills.",
    }),
    pinned_cache: Some(Advice {
        explanation: "No tensor was found to use these blocks, so they are in PyTorch's cache of pinned memory. It keeps \
            each freed block, rounded up to a power of two, and so grows whenever more or larger ones are needed at once.",
        cure: "Bound the size and the number of pinned batches, or set pin_memory=False. torch._C._host_emptyCache() \
            empties the cache, in the versions that have it.",
    }),
    features: &[
        (
            "torch.compile",
            &[
                ("/torch/_dynamo/eval_frame.py", "compile_wrapper"),
                ("/torch/_dynamo/convert_frame.py", ""),
                ("/torch/_inductor/", ""),
                ("/_aot_autograd/", ""),
            ],
        ),
        ("checkpointing", &[("/torch/utils/checkpoint.py", "")]),
        (
            "a collective",
            &[("/torch/distributed/distributed_c10d.py", ""), ("/torch/distributed/_functional_coll", "")],
        ),
    ],
    switches: &[
        Switch {
            call: "profile",
            recorder: "profiler::",
            advice: Advice {
                explanation: "PyTorch's profiler is on, and keeps every event until it stops.",
                cure: "Profile only a few steps: leave the `with` block sooner, or give it a schedule and call its step().",
            },
        },
        Switch {
            call: "_record_memory_history",
            recorder: "CapturedTraceback",
            advice: Advice {
                explanation: "PyTorch's memory history is on, and keeps a stack for each allocation.",
                cure: "Give _record_memory_history a small max_entries, or turn it off with enabled=None.",
            },
        },
    ],
    ..Framework::PLAIN
};

pub const NO_GRAD: &str = "Compute them under torch.no_grad(), as validation should be. If they need gradients first, \
    keep .item() or .detach() of them.";
pub const RELEASE_THE_GRAPH: &str = "Keep .item() or .detach() of the result, in place of the tensor. Drop \
    retain_graph=True unless backward runs through the same graph again.";
pub const KEEP_WITHOUT_GRAPH: &str =
    "Keep .item() or .detach() of them. If they need no gradients, compute them under torch.no_grad().";
pub const VALIDATE_WITHOUT_GRAD: &str = "Run it under torch.no_grad(); model.eval() alone does not turn autograd off.";
pub const KEEP_THE_NUMBER: &str =
    "Use the number, with .item(), in place of the tensor. For a value that must stay a tensor, .detach() it.";
pub const DETACH_THE_STATE: &str =
    "Call .detach() on the value before you carry it over, or update it under torch.no_grad().";
pub const DETACH_EACH: &str = "Keep .detach() of the tensor, and drop the ones that you no longer need.";
pub const SAVE_FOR_BACKWARD: &str =
    "Pass the tensors to ctx.save_for_backward() and read ctx.saved_tensors, in place of an attribute of ctx.";
pub const UNTIE_THE_GRADIENT: &str =
    "Use torch.autograd.grad() in place of backward(), or set each leaf's .grad to None once you have used it.";
pub const DETACH_IN_THE_HOOK: &str = "Have the pack hook return tensor.detach(), in place of the tensor itself.";
pub const REMOVE_THE_HOOK: &str =
    "Register the hook once, before the loop, or keep its handle and call handle.remove() when you are done with it.";
pub const RESET_THE_METRIC: &str = "Call the metric's reset() after compute().";
pub const ONE_CARD_EACH: &str = "Give each process a card of its own: call torch.cuda.set_device(local_rank) before \
    any other use of CUDA, or set CUDA_VISIBLE_DEVICES for each.";

/// The names that its modules usually go by, and the functions of those that take plain numbers.
pub const MODULES: &[&str] = &["torch", "nn", "F", "dist"];
pub const TAKE_NUMBERS: &[&str] = &["tensor", "as_tensor", "save"];
/// A tensor's methods and attributes whose results have no graph.
pub const WITHOUT_GRAPH: &[&str] = &["detach", "data", "item", "tolist", "numpy", "shape", "size", "dtype", "device"];

/// Whether a function's name says so, as `backward`, `manual_backward` and `autograd.grad` do.
pub fn takes_gradients(name: &str) -> bool {
    name.ends_with("backward") || ["grad", "jacobian", "hessian", "vjp"].contains(&name)
}

pub fn registers_a_hook(name: &str) -> bool {
    name.starts_with("register_") && name.ends_with("hook")
}

const CONFIGURATIONS: [&str; 2] = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];

fn is_configured(process: &Process, option: &str) -> bool {
    CONFIGURATIONS.iter().any(|name| setting(process, name).contains(option))
}

fn cap(process: &Process, device: &Device, capacity: f64) -> Option<f64> {
    let mut options = CONFIGURATIONS.iter().flat_map(|name| setting(process, name).split(','));
    let configured =
        || options.find_map(|it| it.trim().strip_prefix("per_process_memory_fraction:")?.trim().parse().ok());
    process.fractions.get(&device.memory).copied().or_else(configured).map(|fraction| fraction * capacity)
}

fn is_bypassed(process: &Process) -> bool {
    is_configured(process, "cudaMallocAsync")
        || !["", "0"].contains(&setting(process, "PYTORCH_NO_CUDA_MEMORY_CACHING"))
}

fn fragmentation_cure(process: &Process) -> &'static str {
    let is_old = |version: &String| version.starts_with("1.") || version.starts_with("2.0.");
    if is_configured(process, "expandable_segments:True") {
        "Allocate long-lived tensors first, and use fewer streams and CUDA graphs."
    } else if process.packages.get("torch").is_some_and(is_old) {
        "Set PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128, or allocate long-lived tensors first."
    } else {
        "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or allocate long-lived tensors first."
    }
}
