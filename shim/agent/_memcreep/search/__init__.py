"""Finds what holds the recorded blocks. Runs only in a copy of the process, which is thrown away afterwards.

The shim walks the objects. This half says where to start, knows the frameworks, and reads the source for the holders
that are reported. It runs no method of the user's classes and frees no object of the job's: a finaliser could delete a
file that the job still needs.
"""

from __future__ import annotations

import sys

from _memcreep import frameworks, native
from _memcreep.encode import encode
from _memcreep.search import exit_functions, probes, roots, rows
from _memcreep.search.statements import Statements
from _memcreep.search.walk import Walk, describe_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def take_step() -> bytes:
    """Gives nothing while the shim is to walk from what has been offered, and at last the census's fields as JSON."""
    try:
        return next(_steps) or b""
    except Exception as error:
        return encode({"error": describe_error(error)})


def _search() -> Iterator[bytes | None]:
    walk = Walk()
    probes.register(walk)
    # The agent's own modules lead to all that the search has in hand.
    for module in vars(native)["_loaded"].values():
        native.hide(vars(module))
    modules: list[tuple[str, object]] = [(name, sys.modules[name]) for name in native.find_modules(sys.modules, Walk)]
    if walk.moment:
        from _memcreep.search import inventory

        yield encode((yield from inventory.take(walk, walk.moment, modules)))
        return
    frames = roots.running_frames(with_last_error=True)
    yield from roots.offer_needed(walk, frames, modules, {})
    exit_functions.offer(walk)
    native.offer_unreachable()
    yield None
    walk.views.judge()
    lacks_holders = bool(native.scan_if_needed(walk.native_bytes))
    statements = Statements(roots.user_files(frames, modules))
    holders = rows.export(walk.census, statements, frames, lacks_holders)
    found: dict[str, object] = {"holders": holders, "graphs_retained": statements.retaining_graphs()}
    calls = [(name, place) for name in frameworks.switches() if lacks_holders for place in statements.calling(name)]
    found["switches"] = [(name, {"file": file, "line": line}) for name, (file, line) in calls]
    yield encode({**found, "hand_overs": statements.hand_overs(), "passed_on": _passed_on(statements)})


def _passed_on(statements: Statements) -> list[dict[str, object]]:
    if not native.leaked_sites():
        return []
    # Few searches need it, and each loads its imports afresh.
    from _memcreep.search import passing

    return passing.of_leaked_objects(statements)


_steps = _search()
