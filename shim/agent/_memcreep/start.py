"""Connects the agent to the shim and to the interpreter."""

from __future__ import annotations

import atexit
import gc
import posix
import sys

from _memcreep import ending, facts, loops, native, project

_may_discover = True


def hear_of_exit() -> None:
    # Registered first, so it runs last. Daemon threads' states are freed soon after.
    atexit.register(native.stop)
    atexit.register(native.enter, ending.report, None)


def start() -> None:
    is_traced = "tracemalloc" in sys._xoptions or bool(posix.environ.get(b"PYTHONTRACEMALLOC"))
    watcher = connect(posix.environ.get(b"MEMCREEP_MINE", b""), is_traced)
    if watcher:
        watcher.watch_imports()


def connect(mine: bytes, is_traced: bool) -> loops.Watcher | None:
    """Gives nothing if this Python's frames cannot be read."""
    disable = getattr(getattr(sys, "monitoring", None), "DISABLE", None)
    # Stopping tracemalloc puts back the allocators that it found, which would drop ours and strand its records.
    requested = native.start(facts.describe, _discover, _search, gc, disable, not is_traced)
    project.start(mine)
    facts.describe(None)
    watcher = loops.Watcher(requested)
    if native.read_stacks(watcher.prepare_script, "connect", sys._getframe().f_lineno):
        return watcher
    native.note(b"memcreep cannot read this Python's frames, so stacks are native only and loops are not found.")
    return None


def _discover(lead: tuple[bytes, int]) -> None:
    global _may_discover
    try:
        if _may_discover:
            # Most jobs have a loop of their own, and never need it.
            from _memcreep.loops import discovery

            discovery.follow(lead)
    except Exception as error:
        _may_discover = not _is_refusal(error)
        if _may_discover:
            raise


def _is_refusal(error: Exception) -> bool:
    """Whether an audit hook of the job's has raised it. That gets an event's name, and a signal handler a number."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename.startswith("<memcreep>"):
        entry = entry.tb_next
    if not entry:
        return False
    code, variables = entry.tb_frame.f_code, entry.tb_frame.f_locals
    return any(type(variables.get(name)) is str for name in code.co_varnames[: min(code.co_argcount, 2)])


def _search(_: None) -> tuple[bytes]:
    sys.settrace(None)
    sys.setprofile(None)
    from _memcreep.search import take_step

    return (take_step(),)
