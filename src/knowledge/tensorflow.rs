//! TensorFlow and Keras.

use memcreep_format::Process;

use super::{Advice, Allocator, Framework, Models, Tracing, setting};

pub const FRAMEWORK: Framework = Framework {
    name: "TensorFlow",
    package: "tensorflow",
    relatives: &["keras", "tf_keras", "tensorflow_core", "google/protobuf", "google/_upb", "optree"],
    libraries: &["/libtensorflow"],
    tracing: Some(Tracing {
        type_name: "Function",
        tracer: ("/tensorflow", "_maybe_define_function"),
        // Much of what a trace keeps is allocated later, when its graph first runs.
        least_share: 0.3,
        of_one_function: Advice {
            explanation: "tf.function traces this function again for each new Python value or shape, and keeps every trace.",
            cure: "Stop the retracing: pass values that change as tensors, and give an input_signature or \
                reduce_retracing=True for shapes that vary.",
        },
        of_many: Advice {
            explanation: "TensorFlow keeps tracing: a tf.function is made anew, or is called with new Python values or shapes.",
            cure: "Stop the retracing: make each tf.function or tf.data pipeline once, outside the loop, and pass \
                values that change as tensors.",
        },
        of_control_flow: None,
    }),
    models: Some(Models {
        builder: "Keras",
        make_weights: &[("keras/", "add_weight"), ("keras/", "add_variable"), ("keras/", "add_slot")],
        share_a_graph: |process| !has_keras_3(process),
        cure: |process| match has_keras_3(process) {
            true => {
                "Build and compile the model once, and reuse it by resetting its weights and optimizer state; or train \
                 each model in a process of its own. In Keras 3, clear_session() frees only a part."
            }
            false => "Call tf.keras.backend.clear_session() after you finish with each model.",
        },
    }),
    allocator: Some(Allocator {
        is_bypassed: |process| setting(process, "TF_GPU_ALLOCATOR").starts_with("cuda_malloc"),
        may_be_one_of_many: false,
        always_has_limit: true,
        cap: |_, _, _| None,
        limit_cure: "Raise the device's memory_limit if one is set, or use a smaller batch.",
        on_demand: Some("TF_FORCE_GPU_ALLOW_GROWTH=true"),
        fragmentation_cure: |_| LEAVE_THE_POOL,
        starvation_cure: LEAVE_THE_POOL,
    }),
    ..Framework::PLAIN
};

pub const BUILD_ONCE: &str = "Build each operation once, before the loop, and only run it inside. After \
    graph.finalize(), any later addition raises an error.";
const LEAVE_THE_POOL: &str = "Set TF_GPU_ALLOCATOR=cuda_malloc_async.";

fn has_keras_3(process: &Process) -> bool {
    process.packages.get("keras").is_some_and(|version| !version.starts_with("2."))
}
