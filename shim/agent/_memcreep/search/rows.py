"""Turns the holders that matter into rows, as `Holder` in `shim/format/src/census.rs` has them."""

from __future__ import annotations

from _memcreep import native
from _memcreep.search import kinds, steps, stores

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.census import Census, Holder, Place
    from _memcreep.search.intent import Intent
    from _memcreep.search.statements import Statements

_MOST_EXPORTED = 20_000
_MOST_REPLACED = 16
# A library has thousands of small containers. One that leaks gets longer than this, or owns recorded blocks.
_LEAST_LIBRARY_ITEMS = 16


def export(
    census: Census, statements: Statements, intent: Intent, named: list[int]
) -> tuple[list[dict[str, object]], dict[int, int]]:
    """The rows, and the position there of each holder's id. Those that are `named` are among them."""
    holders, claimed = census.holders, _claimed()
    sharers = [holders[other] for fields in claimed.values() for other in fields["shared_with"]]
    special = [holder for holder in holders if holder.role not in (None, "container") and holder.items]
    weighty = _with_ancestors([holders[number] for number in (*claimed, *named)] + sharers + special)
    counted = [
        holder
        for holder in holders
        if max(holder.items, holder.objects - 1) >= (1 if holder.root == "user" else _LEAST_LIBRARY_ITEMS)
    ]
    kept = sorted(weighty | _with_ancestors(counted[:_MOST_EXPORTED]))
    position = {number: index for index, number in enumerate(kept)}
    rows, replaced = [], _largest_of_one_age(claimed)
    for holder in (holders[number] for number in kept):
        if holder.id in weighty:
            intent.find_bound(holder)
        row = {**_own_fields(holder), **claimed.get(holder.id, {})}
        if holder.id in replaced:
            row["is_carried_over"] = intent.is_carried_over(holder, replaced[holder.id])
        row["shared_with"] = [position[other] for other in row.get("shared_with", ())]
        if holder.id in weighty or holder.storage or holder.root == "user" and holder.depth < 4:
            stored_at, seen_at, row["stored_by"] = stores.of(holder, statements)
            row["stored_at"], row["seen_at"] = _places(stored_at), _places(seen_at)
        row = {key: value for key, value in row.items() if value or key in ("retained", "is_carried_over")}
        rows.append({"parent": holder.parent and position[holder.parent.id], **row})
    return rows, position


def _largest_of_one_age(claimed: dict[int, dict[str, Any]]) -> dict[int, int]:
    """The holders with the most bytes from one site and one span, which may be replaced in turn, and those sites."""
    blocks = [
        (size, number, site)
        for number, fields in claimed.items()
        for (site, size), ages in zip(fields["blocks"], fields["ages"])
        if ages > 1 and ages & (ages - 1) == 0
    ]
    return {number: site for _, number, site in sorted(blocks)[-_MOST_REPLACED:]}


def _own_fields(holder: Holder) -> dict[str, Any]:
    owner = holder.owner if holder.owner and kinds.is_users_class(holder.owner) else None
    return {
        "step": steps.export(holder.step),
        "root": None if holder.parent else holder.root,
        "type": holder.kind and kinds.full_name(holder.kind),
        "package": holder.kind and kinds.package_of(holder.kind),
        "role": holder.role,
        "objects": holder.objects,
        "items": holder.items,
        "capacity": holder.capacity,
        "mine": holder.mine or bool(owner),
        "owner": owner and kinds.short_name(owner),
        "sample": holder.sample,
    }


def _claimed() -> dict[int, dict[str, Any]]:
    found = {}
    for line in native.claimed().splitlines():
        number, spread, retained, sharers, *sites = line.split(",")
        blocks = [list(map(int, site.split())) for site in sites]
        found[int(number)] = {
            "spread": float(spread),
            "retained": float(retained) if float(retained) >= 0 else None,
            "shared_with": list(map(int, sharers.split())),
            "blocks": [block[:2] for block in blocks],
            "ages": [block[2] for block in blocks],
        }
    return found


def _places(places: list[Place]) -> list[dict[str, object]]:
    return [{"file": file, "line": line} for file, line in places]


def _with_ancestors(holders: list[Holder]) -> set[int]:
    found: set[int] = set()
    for start in holders:
        holder: Holder | None = start
        while holder and holder.id not in found:
            found.add(holder.id)
            holder = holder.parent
    return found
