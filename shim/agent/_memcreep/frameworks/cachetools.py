"""cachetools, whose caches all have a bound."""

from __future__ import annotations

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.walk import Walk


def _cache(walk: Walk, value: Any, holder: Holder) -> None:
    attributes: Any = native.attributes(value) or {}
    count, used, most = (
        dict.__len__(attributes["_Cache__data"]),
        attributes["_Cache__currsize"],
        attributes["_Cache__maxsize"],
    )
    holder.role, holder.items = "cache", holder.items + count
    # With `getsizeof`, the bound is in another unit than items. It may also be infinite.
    if {type(used), type(most)} <= {int, float} and used > 0 and most < 1 << 50:
        holder.capacity += int(most * count / used)


PROBES: dict[tuple[str, str], Probe] = {("cachetools", "Cache"): _cache}
