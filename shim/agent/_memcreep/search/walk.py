"""A breadth-first walk over objects, so that each belongs to the shortest path that reaches it."""

from __future__ import annotations

import gc

from _memcreep import native
from _memcreep.search import kinds, probes
from _memcreep.search.steps import HIDDEN, ITEM, LONG
from _memcreep.search.views import Views

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from _memcreep.search.census import Census, Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.steps import Step

# The search's memory is checked after this many objects.
_STRETCH = 4096
_MOST_PASSES = 64
_ATOMS = {id(kind) for kind in (str, bytes, int, float, complex, bool, type(None), range, type((lambda: 0).__code__))}
_OWNERS_OF_SMALL_BLOCKS = (list, dict, set, bytearray)
_MEMBER = type(type(lambda: 0).__dict__["__globals__"])
_MODULE = type(gc)
_FUNCTION = type(lambda: 0)
_DESCRIPTORS = {
    id(type(each)) for each in (str.join, str.__len__, vars(type)["__name__"], vars(_FUNCTION)["__globals__"])
}


class Walk:
    def __init__(self, census: Census) -> None:
        self.census = census
        # Holding the objects keeps their ids from being reused.
        self.seen: dict[int, object] = {id(self): self}
        # An estimate of the small native blocks that the objects met so far own.
        self.native_bytes = 0
        # Whether the attributes of libraries' classes are followed.
        self.in_libraries = False
        # The object whose cycle is being walked, and its holder.
        self.cycle: tuple[object, Holder] | None = None
        self.views = Views(census)
        # The long containers with items left to visit: each with its built-in type, its holder and its stride.
        self.postponed: list[tuple[type, object, Holder, int]] = []
        self.is_stopped = False
        self._count = 0
        # The type of the object that is being expanded.
        self._kind: type = object
        self._queue: list[tuple[object, Holder]] = []
        self._plans: dict[int, tuple[list[Probe], list[tuple[Step, Any]]]] = {}

    def offer_root(self, value: object, root: str, step: Step) -> Holder | None:
        native.visit(None)
        if self.in_libraries and _holds_nothing(value):
            self.seen[id(value)] = value
        if id(value) in self.seen or not self._is_followed(value):
            native.refer(value, -1)
            return None
        holder = self.census.root(root, step)
        self._add(value, holder)
        return holder

    def offer(self, value: object, parent: Holder, step: Step) -> Holder | None:
        """Gives the object's holder, if this is the first path to it."""
        if id(value) in self.seen:
            native.refer(value, -1)
            if self.cycle and value is self.cycle[0] and not self.cycle[1].closed_by:
                self.cycle[1].closed_by = (parent, step)
        elif id(type(value)) in _ATOMS:
            native.claim(parent.id, value, False)
        elif self.in_libraries and _holds_nothing(value):
            self.seen[id(value)] = value
        elif self._is_followed(value):
            holder = self.census.child(parent, step, type(value))
            if not holder.owner and step[0] == "attribute":
                holder.owner = self._kind
            self._add(value, holder)
            return holder
        return None

    def offer_items(self, values: Iterable[object], parent: Holder) -> None:
        parent.role = parent.role or "container"
        for value in values:
            parent.items += 1
            self.offer(value, parent, ITEM)

    def offer_some(self, base: type, container: object, length: int, holder: Holder) -> None:
        """For a long container. The stride is odd, as a dictionary's keys and values take turns."""
        stride = length // LONG + 1 | 1
        holder.role, holder.items = holder.role or "container", holder.items + length
        self.postponed.append((base, container, holder, stride))
        for value in native.some_referents(base, container, 0, stride):
            self.offer(value, holder, ITEM)

    def meet(self, value: object, holder: Holder) -> bool:
        """Notes a reference to an object that the caller will expand itself. Returns whether it is new."""
        is_new = id(value) not in self.seen
        self.seen[id(value)] = value
        native.refer(value, holder.id if is_new else -1)
        return is_new

    def _is_followed(self, value: object) -> bool:
        kind = type(value)
        if issubclass(kind, type):
            return self.in_libraries or kinds.is_users_class(value)  # type: ignore[arg-type]
        return not issubclass(kind, _MODULE)

    def _add(self, value: object, holder: Holder) -> None:
        self.seen[id(value)] = value
        native.refer(value, holder.id)
        holder.objects += 1
        if not holder.kind:
            holder.first, holder.kind = value, type(value)
        self._queue.append((value, holder))

    def proceeds(self) -> bool:
        """Counts one object, and says whether there is room for more."""
        self._count += 1
        if self._count % _STRETCH == 0:
            self.is_stopped = not native.has_room()
        return not self.is_stopped

    def run(self) -> None:
        while self._queue:
            level, self._queue = self._queue, []
            for value, holder in level:
                if self.proceeds():
                    self._expand(value, holder)

    def run_postponed(self) -> None:
        while self.postponed:
            base, container, holder, stride = self.postponed.pop()
            # Each pass goes over the whole container.
            stride = min(stride, _MOST_PASSES)
            for first in range(stride):
                self.is_stopped = not native.has_room()
                if self.is_stopped:
                    return
                native.visit(container)
                for value in native.some_referents(base, container, first, stride):
                    self.offer(value, holder, ITEM)
                self.run()

    def _expand(self, value: object, holder: Holder) -> None:
        native.visit(value)
        kind = type(value)
        # A class's own attributes count as its instances' do.
        self._kind = value if issubclass(kind, type) else kind  # type: ignore[assignment]
        if id(kind) not in self._plans:
            self._plans[id(kind)] = (probes.for_type(kind), _slots(kind))
        chosen, slots = self._plans[id(kind)]
        complete = False
        for probe in chosen:
            try:
                complete = bool(probe(self, value, holder)) or complete
            except Exception:  # A library of another version, or an object in an odd state.
                native.visit(value)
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
        # A subclass of a long container would show every item here.
        is_long = self.postponed and self.postponed[-1][1] is value
        for referent in () if is_long else gc.get_referents(value):
            if referent is not kind:
                self.offer(referent, holder, HIDDEN)

    def offer_attributes(self, value: object, holder: Holder) -> None:
        attributes = native.attributes(value)
        if attributes is not None and id(attributes) not in self.seen:
            self.seen[id(attributes)] = attributes
            native.claim(holder.id, attributes, True)
            for name, attribute in list(dict.items(attributes)):
                self.offer(attribute, holder, ("attribute", name) if type(name) is str else ITEM)


def _holds_nothing(value: Any) -> bool:
    """Half of a library's objects are plain functions and descriptors, which are not worth a holder each."""
    if type(value) is _FUNCTION:
        return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__ or value.__dict__)
    return id(type(value)) in _DESCRIPTORS


def _slots(kind: type) -> list[tuple[Step, Any]]:
    spaces = [kinds.namespace(base) for base in kinds.bases(kind)]
    return [
        (("attribute", name), member)
        for space in spaces
        if "__slots__" in space
        for name, member in space.items()
        if type(member) is _MEMBER
    ]
