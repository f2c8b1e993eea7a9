"""Turns the holders that matter into rows, as `Holder` in `shim/format/src/census.rs` has them.

The shim chooses the holders, and afterwards adds their blocks.
"""

from __future__ import annotations

from _memcreep import native
from _memcreep.search import kinds, releases, steps, stores
from _memcreep.search.intent import Intent
from _memcreep.search.libraries import Libraries
from _memcreep.search.walk import note_fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from _memcreep.search.census import Census, Holder, Place
    from _memcreep.search.statements import Statements

# By a class's id, since its metaclass could do anything with a hash.
_classes: dict[int, tuple[str, str | None, bool]] = {}


def export(
    census: Census, statements: Statements, frames: list[FrameType], with_libraries: bool
) -> list[dict[str, object]]:
    for holder in census.holders.values():
        native.add_counts(holder.id, holder.objects, holder.items)
    special = " ".join(str(number) for number, holder in census.holders.items() if holder.role and holder.items)
    chosen = [(census.complete(each[0]), *each[1:]) for each in native.choose(special, with_libraries)]
    intent, libraries, rows = Intent(statements, frames), Libraries(frames), {}
    methods: dict[int, list[tuple[str, bool]]] = {}
    for holder, is_suspect, replaced, weight, site in sorted(chosen, key=lambda each: -each[3]):
        read: dict[str, object] = {}
        try:
            if replaced >= 0:
                read["is_carried_over"] = intent.is_carried_over(holder, replaced)
            if is_suspect:
                intent.find_bound(holder)
                stored_at, seen_at, read["stored_by"] = stores.of(holder, statements)
                read["stored_at"], read["seen_at"] = _places(stored_at), _places(seen_at)
                inside = seen_inside = stores.seen_in_libraries(holder)
                if weight and (inside or not stored_at):
                    inside, seen_inside = libraries.lines_of(holder, site)
                # One without weight may lead to native blocks.
                if inside or not stored_at:
                    read["is_used"] = holder.root == "library" and not holder.parent and libraries.is_used(holder)
                read["stored_inside"], read["seen_inside"] = _places(inside), _places(seen_inside)
                if weight and holder.root == "user":
                    methods = {**releases.on_the_way_to(holder), **methods}
        except Exception as error:
            note_fault(error, "the lines of a holder")
        row = {key: it for key, it in {**own_fields(holder), **read}.items() if it or key == "is_carried_over"}
        rows[holder.id] = {"parent": holder.parent and holder.parent.id, **row}
    for number in methods.keys() & rows.keys():
        rows[number]["releases"] = methods[number]
    return [rows[holder.id] for holder, *_ in chosen]


def own_fields(holder: Holder) -> dict[str, Any]:
    name, package, _ = _of_class(holder.kind)
    owner = holder.owner if _of_class(holder.owner)[2] else None
    return {
        "step": steps.export(holder.step),
        "root": None if holder.parent else holder.root,
        "type": name,
        "package": package,
        "role": holder.role,
        "objects": holder.objects,
        "items": holder.items,
        "capacity": holder.capacity,
        "mine": holder.mine or owner is not None,
        "owner": None if owner is None else kinds.short_name(owner),
        "sample": holder.sample,
    }


def _of_class(kind: type | None) -> tuple[str, str | None, bool]:
    """Its full name, its package, and whether it is the user's."""
    if kind is not None and id(kind) not in _classes:
        _classes[id(kind)] = kinds.full_name(kind), kinds.package_of(kind), kinds.is_users_class(kind)
    return _classes.get(id(kind), ("", None, False))


def _places(places: list[Place]) -> list[dict[str, object]]:
    return [{"file": file, "line": line} for file, line in places]
