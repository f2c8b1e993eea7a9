"""Connects the agent to the shim and to the interpreter."""

from __future__ import annotations

import atexit
import gc
import posix
import sys

from _memcreep import ending, facts, loops, native, project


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
    # Most jobs have a loop of their own, and never need it.
    from _memcreep.loops import discovery

    discovery.follow(lead)


def _search(_: None) -> tuple[bytes]:
    sys.settrace(None)
    sys.setprofile(None)
    from _memcreep.search import take_step

    return (take_step(),)
