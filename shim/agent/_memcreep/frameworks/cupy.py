"""CuPy."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.walk import Walk


def _array(walk: Walk, value: Any, holder: Holder) -> None:
    memory = value.data.mem
    holder.describe(value.shape, value.dtype, f"cuda:{value.data.device_id}")
    walk.views.claim(holder, memory.ptr, memory.size, value.nbytes, f"cuda:{value.data.device_id}")


PROBES: dict[tuple[str, str], Probe] = {("cupy", "ndarray"): _array}
