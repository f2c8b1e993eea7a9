"""NumPy."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.walk import Walk


def _array(walk: Walk, value: Any, holder: Holder) -> None:
    ndarray = sys.modules["numpy"].ndarray

    def read(array: Any, name: str) -> Any:
        return getattr(ndarray, name).__get__(array)

    holder.describe(read(value, "shape"), read(value, "dtype"), "cpu")
    owner = value
    while issubclass(type(read(owner, "base")), ndarray):
        owner = read(owner, "base")
    if owner is not value or read(owner, "base") is not None or walk.moment:
        address = read(owner, "__array_interface__")["data"][0]
        walk.views.claim(holder, address, read(owner, "nbytes"), read(value, "nbytes"), "cpu")
        walk.offer(read(owner, "base"), holder, ("attribute", "base"))
    if read(value, "dtype").kind == "O":
        walk.offer_items(read(value, "flat"), holder)


PROBES: dict[tuple[str, str], Probe] = {("numpy", "ndarray"): _array}
