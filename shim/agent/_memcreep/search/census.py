"""The tree of paths that a search builds. All objects reached by the same steps share one holder."""

from __future__ import annotations

from _memcreep.search import steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.steps import Step

    Place = tuple[str, int]

_MOST_DEPTH = 24


class Holder:
    __slots__ = (
        "capacity",
        "children",
        "closed_by",
        "defined_at",
        "depth",
        "first",
        "id",
        "items",
        "kind",
        "mine",
        "objects",
        "owner",
        "parent",
        "role",
        "root",
        "sample",
        "scope",
        "step",
        "storage",
    )

    def __init__(self, number: int, parent: Holder | None, step: Step, root: str) -> None:
        self.id, self.parent, self.step, self.root = number, parent, step, root
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[Step, Holder] = {}
        self.objects = self.items = 0
        # Its first object, and the type of that.
        self.first: Any = None
        self.kind: type | None = None
        # For an attribute: the class that has it. The parent's objects may be of several.
        self.owner: type | None = None
        # Whether it is a variable of the user's code.
        self.mine = False
        self.capacity = 0
        # The sites that allocated its containers' own storage.
        self.storage: tuple[int, ...] = ()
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
        if type(function) is type(steps.export):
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
