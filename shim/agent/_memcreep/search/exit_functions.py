"""The functions that `atexit` keeps, which no variable leads to."""

from __future__ import annotations

import atexit

from _memcreep import native
from _memcreep.search import kinds
from _memcreep.search.walk import note_fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.walk import Walk


def offer(walk: Walk) -> None:
    """`atexit` has no way to list them, but it compares each with what it is asked to forget."""

    class Listener:
        def __eq__(self, function: Any) -> bool:
            owner = function.__self__ if kinds.short_name(type(function)) == "method" else function
            holder = walk.offer_root(owner, "library", ("object", f"atexit -> {kinds.short_name(type(owner))}"))
            if holder and holder.need:
                # The second of its class. Where there is only one, what grows is something inside it.
                holder.role = "exit-functions"
            elif holder:
                holder.need = "at-exit"
            native.hide(function)
            return False

    listener: Any = Listener()
    try:
        atexit.unregister(listener)
    except Exception as error:  # A callable object has its own `__eq__`, which is asked first.
        note_fault(error, "the functions that atexit keeps")
