"""Probes know what the collector cannot tell about a type: its buffers, its native references and its role.

A probe is listed under the package and name of a class, and applies to its subclasses too. It returns true if it has
offered everything that the object refers to.
"""

from __future__ import annotations

from _memcreep import frameworks
from _memcreep.search import builtin_probes, kinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.walk import Walk

    Probe = Callable[[Walk, Any, Holder], object]

_PROBES: dict[tuple[str, str], Probe] = {**builtin_probes.PROBES, **frameworks.probes()}


def for_type(kind: type) -> list[Probe]:
    keys = [(kinds.module_name(base).partition(".")[0], kinds.short_name(base)) for base in kinds.bases(kind)]
    return list(dict.fromkeys(_PROBES[key] for key in keys if key in _PROBES))
