"""What a probe can tell the shim's walk."""

from __future__ import annotations

from _memcreep import native
from _memcreep.origins import base_name
from _memcreep.search import kinds, steps
from _memcreep.search.census import Census
from _memcreep.search.views import Views

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from _memcreep.search.census import Holder
    from _memcreep.search.steps import Step


class Walk:
    def __init__(self) -> None:
        self.census = Census()
        self.views = Views(self.census)
        # An estimate of the small native blocks that the objects met so far own.
        self.native_bytes = 0
        # What a probe has made, and may not release: that could free memory.
        self.kept: list[object] = []
        # When this inventory is taken, or nothing for a search for what grows.
        self.moment = native.moment()
        # What probes have put off, by the stage that it waits for, and what is to run when the walk is over.
        self._waiting: dict[str, list[tuple[int, Callable[[], object]]]] = {"later": [], "cached": [], "handled": []}
        self.at_end: list[Callable[[], None]] = []

    def put_off(self, stage: str, offer: Callable[[], object]) -> bool:
        """In an inventory, has some references of the current object wait for a stage. Gives whether they do."""
        waits = bool(self.moment) and stage in self._waiting
        if waits:
            self._waiting[stage].append((native.current_node(), offer))
        else:
            offer()
        return waits

    def release(self, stage: str) -> bool:
        """Offers what has waited, and gives whether there was any. Only `later` comes more than once."""
        waiting = self._waiting.pop(stage)
        self._waiting.setdefault("later", [])
        for node, offer in waiting:
            try:
                native.visit(node)
                offer()
            except Exception as error:
                note_fault(error, "an object that had waited")
        return bool(waiting)

    def wait_no_more(self) -> None:
        self._waiting.clear()

    def offer_root(self, value: object, root: str, step: Step) -> Holder | None:
        """Gives the object's holder, if this is the first path to it."""
        number = native.offer_root(value, steps.ROOTS.index(root), steps.spell(step))
        return None if number is None else self.census.get(number)

    def offer(self, value: object, parent: Holder, step: Step) -> Holder | None:
        """The same for a reference of the object that is being probed."""
        number = None if value is None else native.offer(value, parent.id, steps.spell(step))
        return None if number is None else self.census.get(number)

    def offer_items(self, values: Iterable[object], parent: Holder) -> None:
        item = steps.spell(steps.ITEM)
        for value in values:
            parent.items += 1
            native.offer(value, parent.id, item)


def describe_error(error: Exception) -> str:
    """Its class and its place in the agent. Its message could have the job's data in it."""
    entry, place = error.__traceback__, ""
    while entry:
        file = entry.tb_frame.f_code.co_filename
        place = f" at {base_name(file)}:{entry.tb_lineno}" if file.startswith("<memcreep>") else place
        entry = entry.tb_next
    return f"a {kinds.short_name(type(error))}{place}"


def note_fault(error: Exception, what: str) -> None:
    """For an error that costs only one object or one holder."""
    native.note_fault(f"{describe_error(error)}, for {what}".encode(errors="replace"))
