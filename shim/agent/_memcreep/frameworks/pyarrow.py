"""Arrow, whose pool keeps its mappings whatever is in them."""

from __future__ import annotations

import sys

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _in_use() -> int | None:
    count: Any = (native.attributes(sys.modules.get("pyarrow.lib")) or {}).get("total_allocated_bytes")
    # A function that the job has put in its place could run anything.
    return int(count()) if type(count).__name__.startswith(("cython_", "builtin_")) else None


POOLS = [_in_use]
