"""A breadth-first walk over objects, so that each belongs to the shortest path that reaches it."""

from __future__ import annotations

import gc
import time

from _memcreep import native
from _memcreep.search import kinds, probes
from _memcreep.search.steps import HIDDEN, ITEM
from _memcreep.search.views import Views

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from _memcreep.search.census import Census, Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.steps import Step

_CPU_SECONDS_ALLOWED = 20
# Of a longer container only the newest items are visited.
_MOST_ITEMS = 500_000
_ATOMS = {id(kind) for kind in (str, bytes, int, float, complex, bool, type(None), range, type((lambda: 0).__code__))}
_OWNERS_OF_SMALL_BLOCKS = (list, dict, set, bytearray)
_MEMBER = type(type(lambda: 0).__dict__["__globals__"])
_MODULE = type(gc)


class Walk:
    def __init__(self, census: Census) -> None:
        self.census = census
        # Holding the objects keeps their ids from being reused.
        self.seen: dict[int, object] = {}
        # An estimate of the small native blocks that the objects met so far own.
        self.native_bytes = 0
        # Whether the attributes of libraries' classes are followed.
        self.in_libraries = False
        # The object whose cycle is being walked, and its holder.
        self.cycle: tuple[object, Holder] | None = None
        self.views = Views(census)
        self._queue: list[tuple[object, Holder]] = []
        self._plans: dict[int, tuple[list[Probe], list[tuple[Step, Any]]]] = {}
        self._deadline = time.process_time() + _CPU_SECONDS_ALLOWED

    def offer_root(self, value: object, root: str, step: Step) -> Holder | None:
        if id(value) in self.seen or not self._is_followed(value):
            return None
        holder = self.census.root(root, step)
        self._add(value, holder)
        return holder

    def offer(self, value: object, parent: Holder, step: Step) -> None:
        if id(value) in self.seen:
            if self.cycle and value is self.cycle[0] and not self.cycle[1].closed_by:
                self.cycle[1].closed_by = (parent, step)
        elif id(type(value)) in _ATOMS:
            native.claim(parent.id, value, False)
        elif self._is_followed(value):
            self._add(value, self.census.child(parent, step, type(value)))

    def offer_items(self, values: Iterable[object], parent: Holder) -> None:
        items = list(values)
        parent.role = parent.role or "container"
        parent.items += len(items)
        for value in items[-_MOST_ITEMS:]:
            self.offer(value, parent, ITEM)

    def _is_followed(self, value: object) -> bool:
        kind = type(value)
        if issubclass(kind, type):
            return self.in_libraries or kinds.is_users_class(value)  # type: ignore[arg-type]
        return not issubclass(kind, _MODULE)

    def _add(self, value: object, holder: Holder) -> None:
        self.seen[id(value)] = value
        holder.objects += 1
        holder.kind = holder.kind or type(value)
        self._queue.append((value, holder))

    def run(self) -> None:
        while self._queue and time.process_time() < self._deadline:
            level, self._queue = self._queue, []
            for value, holder in level:
                self._expand(value, holder)

    def _expand(self, value: object, holder: Holder) -> None:
        kind = type(value)
        if id(kind) not in self._plans:
            self._plans[id(kind)] = (probes.for_type(kind), _slots(kind))
        chosen, slots = self._plans[id(kind)]
        complete = False
        for probe in chosen:
            try:
                complete = bool(probe(self, value, holder)) or complete
            except Exception:  # A library of another version, or an object in an odd state.
                continue
        # After the probes, which know better what a buffer belongs to.
        native.claim(holder.id, value, issubclass(kind, _OWNERS_OF_SMALL_BLOCKS))
        if complete or id(kind) in _ATOMS:
            return
        for step, member in slots:
            try:
                self.offer(member.__get__(value), holder, step)
            except AttributeError:
                continue
        self.offer_attributes(value, holder)
        for referent in gc.get_referents(value):
            if referent is not kind:
                self.offer(referent, holder, HIDDEN)

    def offer_attributes(self, value: object, holder: Holder) -> None:
        attributes = native.attributes(value)
        if attributes is not None and id(attributes) not in self.seen:
            self.seen[id(attributes)] = attributes
            native.claim(holder.id, attributes, True)
            for name, attribute in list(dict.items(attributes)):
                self.offer(attribute, holder, ("attribute", name) if type(name) is str else ITEM)


def _slots(kind: type) -> list[tuple[Step, Any]]:
    spaces = [kinds.namespace(base) for base in kinds.bases(kind)]
    return [
        (("attribute", name), member)
        for space in spaces
        if "__slots__" in space
        for name, member in space.items()
        if type(member) is _MEMBER
    ]
