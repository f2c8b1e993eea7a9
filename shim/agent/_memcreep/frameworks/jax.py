"""JAX."""

from __future__ import annotations

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.walk import Walk

COMPILERS = ["/jax/_src/"]
PURPOSES = {("optax", ""): "optimizer", ("flax", "Param"): "parameters"}
# A compiled step passes through it only while it is traced, in its loop's first iteration.
OPTIMIZERS = [("/jax/", "value_and_grad_f")]


def _compiled(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "traces"
    holder.define_by((native.attributes(value) or {}).get("__wrapped__"))
    holder.items += value._cache_size()


def _array(walk: Walk, value: Any, holder: Holder) -> None:
    """On a GPU a buffer's address is known without waiting for its contents or calling the driver."""
    devices = list(value.sharding.addressable_devices)
    if not devices or devices[0].platform != "gpu":
        holder.describe(value.shape, value.dtype, "")
        # On the host, asking for the address waits for the contents.
        if not value.is_deleted() and value.is_ready():
            for shard in value._arrays:
                native.claim_sized(holder.id, shard.unsafe_buffer_pointer(), shard.nbytes, "cpu")
    elif not value.is_deleted():
        holder.describe(value.shape, value.dtype, f"cuda:{devices[0].local_hardware_id}" if len(devices) == 1 else "")
        for shard, device in zip(value._arrays, devices):
            native.claim_sized(
                holder.id, shard.unsafe_buffer_pointer(), shard.nbytes, f"cuda:{device.local_hardware_id}"
            )


PROBES: dict[tuple[str, str], Probe] = {("jaxlib", "PjitFunction"): _compiled, ("jaxlib", "ArrayImpl"): _array}
