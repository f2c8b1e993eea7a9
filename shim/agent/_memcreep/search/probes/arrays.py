"""Probes for NumPy's and CuPy's arrays, and the rule for views that all tensors share."""

from __future__ import annotations

import sys

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.walk import Walk

# A view pins its base when it shows less than this share of it.
_NARROW = 4
_LEAST_BASE_BYTES = 4096


class _Views:
    """The views of one holder. Many narrow views that together cover their bases waste nothing."""

    def __init__(self, base: Holder) -> None:
        self.base, self.shown = base, 0
        self.sizes: dict[int, int] = {}

    def judge(self) -> None:
        if self.shown * _NARROW <= sum(self.sizes.values()):
            self.base.role = "view-base"


_views: dict[int, _Views] = {}


def claim_storage(walk: Walk, holder: Holder, address: int, size: int, shown: int) -> None:
    """Claims the buffer behind a tensor that shows `shown` bytes of it."""
    if size >= max(shown * _NARROW, _LEAST_BASE_BYTES):
        if holder.id not in _views:
            _views[holder.id] = _Views(walk.census.child(holder, " -> base"))
            walk.at_finish.append(_views[holder.id].judge)
        views = _views[holder.id]
        views.shown += shown
        views.sizes[address] = size
        holder = views.base
        holder.objects = len(views.sizes)
    native.claim_buffer(holder.id, address)


def _numpy(walk: Walk, value: Any, holder: Holder) -> None:
    ndarray = sys.modules["numpy"].ndarray

    def read(array: Any, name: str) -> Any:
        return getattr(ndarray, name).__get__(array)

    holder.describe(read(value, "shape"), read(value, "dtype"), "cpu")
    owner = value
    while issubclass(type(read(owner, "base")), ndarray):
        owner = read(owner, "base")
    if owner is not value or read(owner, "base") is not None:
        address = read(owner, "__array_interface__")["data"][0]
        claim_storage(walk, holder, address, read(owner, "nbytes"), read(value, "nbytes"))
        walk.offer(read(owner, "base"), holder, ".base")
    if read(value, "dtype").kind == "O":
        walk.offer_items(read(value, "flat"), holder)


def _cupy(walk: Walk, value: Any, holder: Holder) -> None:
    memory = value.data.mem
    holder.describe(value.shape, value.dtype, f"cuda:{value.data.device_id}")
    claim_storage(walk, holder, memory.ptr, memory.size, value.nbytes)


PROBES: dict[tuple[str, str], Probe] = {
    ("numpy", "ndarray"): _numpy,
    ("cupy", "ndarray"): _cupy,
}
