"""The tree of paths that a search builds. All objects reached by the same steps share one holder."""

from __future__ import annotations

from _memcreep import native
from _memcreep.search import steps
from _memcreep.search.kinds import full_name, package_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from _memcreep.search.steps import Step

    Place = tuple[str, int]

_MOST_DEPTH = 24
_MOST_EXPORTED = 20_000
# A library has thousands of small containers. One that leaks gets longer than this, or owns recorded blocks.
_LEAST_LIBRARY_ITEMS = 16


class Holder:
    __slots__ = (
        "children",
        "closed_by",
        "defined_at",
        "depth",
        "id",
        "items",
        "kind",
        "objects",
        "parent",
        "role",
        "root",
        "sample",
        "scope",
        "step",
    )

    def __init__(self, number: int, parent: Holder | None, step: Step, root: str) -> None:
        self.id, self.parent, self.step, self.root = number, parent, step, root
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[Step, Holder] = {}
        self.objects = self.items = 0
        self.kind: type | None = None
        self.role: str | None = None
        self.sample: dict[str, object] | None = None
        # For a root: the file, function and name of the variable.
        self.scope: tuple[str, str, str] | None = None
        # For a cache or a traced function: its decorator.
        self.defined_at: Place | None = None
        # For a cycle: the holder and step that lead back to its start.
        self.closed_by: tuple[Holder, Step] | None = None

    def define_by(self, function: object) -> None:
        """Notes the first line of a plain function: its decorator's, if it has one."""
        if type(function) is type(_row):
            self.defined_at = function.__code__.co_filename, function.__code__.co_firstlineno

    def describe(self, shape: object, dtype: object, device: object) -> None:
        self.role = self.role or "tensor"
        if not self.sample:
            self.sample = {"shape": shape, "dtype": str(dtype), "device": str(device)}


class Census:
    def __init__(self) -> None:
        self.holders: list[Holder] = []
        self._roots: dict[tuple[str, Step], Holder] = {}

    def root(self, root: str, step: Step) -> Holder:
        if (root, step) not in self._roots:
            self._roots[root, step] = self._add(None, step, root)
        return self._roots[root, step]

    def child(self, parent: Holder, step: Step, kind: type | None = None) -> Holder:
        known = parent.children.get(step)
        if known:
            return known
        if parent.depth >= _MOST_DEPTH:
            return parent
        # A linked list is one holder, however long.
        ancestor: Holder | None = parent
        for _ in range(3 if kind and steps.attribute_of(step) else 0):
            if ancestor and ancestor.step == step and ancestor.kind is kind:
                return parent.children.setdefault(step, ancestor)
            ancestor = ancestor and ancestor.parent
        return parent.children.setdefault(step, self._add(parent, step, parent.root))

    def _add(self, parent: Holder | None, step: Step, root: str) -> Holder:
        self.holders.append(Holder(len(self.holders), parent, step, root))
        return self.holders[-1]

    def export(self, stores: Callable[[Holder], list[Place]]) -> list[dict[str, object]]:
        blocks: dict[int, list[tuple[int, int]]] = {}
        for line in native.claimed().splitlines():
            number, site, size = map(int, line.split())
            blocks.setdefault(number, []).append((site, size))
        weighty = self._with_ancestors(
            [
                holder
                for holder in self.holders
                if holder.id in blocks or holder.role not in (None, "container") and holder.items
            ]
        )
        counted = [
            holder
            for holder in self.holders
            if max(holder.items, holder.objects - 1) >= (1 if holder.root == "user" else _LEAST_LIBRARY_ITEMS)
        ]
        kept = sorted(weighty | self._with_ancestors(counted[:_MOST_EXPORTED]))
        position = {number: index for index, number in enumerate(kept)}
        rows = []
        for number in kept:
            holder = self.holders[number]
            places = stores(holder) if number in weighty or holder.root == "user" and holder.depth < 4 else []
            rows.append(_row(holder, position, blocks.get(number, []), places))
        return rows

    def _with_ancestors(self, holders: list[Holder]) -> set[int]:
        found: set[int] = set()
        for start in holders:
            holder: Holder | None = start
            while holder and holder.id not in found:
                found.add(holder.id)
                holder = holder.parent
        return found


def _row(
    holder: Holder, position: dict[int, int], blocks: list[tuple[int, int]], places: list[Place]
) -> dict[str, object]:
    row: dict[str, object] = {
        "step": steps.export(holder.step),
        "root": None if holder.parent else holder.root,
        "type": holder.kind and full_name(holder.kind),
        "package": holder.kind and package_of(holder.kind),
        "role": holder.role,
        "objects": holder.objects,
        "items": holder.items,
        "blocks": blocks,
        "sample": holder.sample,
        "stored_at": [{"file": file, "line": line} for file, line in places],
    }
    return {
        "parent": holder.parent and position[holder.parent.id],
        **{key: value for key, value in row.items() if value},
    }
