"""Probes know what the collector cannot tell about a class: its buffers, its native references and its role.

A probe is listed under the package and name of a class, and applies to its subclasses too. It returns true if it has
offered everything that the object refers to.
"""

from __future__ import annotations

from _memcreep import frameworks, native
from _memcreep.search import builtin_probes, kinds
from _memcreep.search.walk import note_fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.walk import Walk

    Probe = Callable[[Walk, Any, Holder], object]


def register(walk: Walk) -> None:
    table = {**builtin_probes.PROBES, **frameworks.probes()}
    guarded = {probe: _guarded(walk, probe) for probe in table.values()}
    for (package, name), probe in table.items():
        native.add_probe(package, name, guarded[probe])


def _guarded(walk: Walk, probe: Probe) -> Callable[[object, int], bool | None]:
    def ask(value: object, holder: int) -> bool | None:
        try:
            return True if probe(walk, value, walk.census.get(holder)) else None
        except Exception as error:  # A library of another version, or an object in an odd state.
            note_fault(error, f"a {kinds.short_name(type(value))}")
            return None

    return ask
