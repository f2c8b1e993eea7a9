"""TensorFlow."""

from __future__ import annotations

import sys

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.walk import Walk

COMPILERS = ["/python/autograph/", "/python/eager/", "/python/framework/"]
OPTIMIZERS = [("/eager/backprop.py", "gradient"), ("keras/", "apply_gradients")]
PURPOSES = {
    ("keras", "BaseOptimizer"): "optimizer",
    ("keras", "Variable"): "parameters",
    ("tensorflow", "BaseResourceVariable"): "parameters",
}

# Roughly what an operation takes in small native blocks, with the session's copies of it.
_OPERATION_BYTES = 10_000


def _graph(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "operations"
    count = value.num_operations() if hasattr(value, "num_operations") else len(value._nodes_by_id)
    holder.items += count
    walk.native_bytes += count * _OPERATION_BYTES


def _function(walk: Walk, value: Any, holder: Holder) -> None:
    count = (
        value._get_tracing_count() if hasattr(value, "_get_tracing_count") else value.experimental_get_tracing_count()
    )
    holder.role = "traces"
    holder.items += count
    holder.define_by(value._python_function)


def _tensor(walk: Walk, value: Any, holder: Holder) -> None:
    shape = value._shape_tuple()
    device = value.backing_device.rpartition("device:")[2].lower()
    holder.describe(shape, value.dtype.name, device)
    elements = value._num_elements()
    size = elements * value.dtype.size
    native.claim_behind(holder.id, value, elements, size)
    if walk.moment:
        # If its buffer was not recorded, the tensor stands for it. No block has an address in the upper half.
        native.claim_sized(holder.id, 1 << 63 | id(value), size, device.replace("gpu", "cuda"))


def _variable(walk: Walk, value: Any, holder: Holder) -> None:
    """Only an operation gives its buffer, as a tensor that shares it. On a device that would call the driver."""
    if walk.moment and type(value._handle).__name__ == "EagerTensor" and "CPU" in value._handle.device:
        operations = sys.modules["tensorflow.python.ops.gen_resource_variable_ops"]
        walk.kept.append(operations.read_variable_op(value._handle, value._dtype))
        _tensor(walk, walk.kept[-1], holder)


PROBES: dict[tuple[str, str], Probe] = {
    ("tensorflow", "BaseResourceVariable"): _variable,
    ("tensorflow", "EagerTensor"): _tensor,
    ("tensorflow", "Function"): _function,
    ("tensorflow", "Graph"): _graph,
}
