"""Connects the agent to the shim and to the interpreter."""

from __future__ import annotations

import atexit
import gc
import posix
import sys

from _memcreep import ending, facts, loops, native, project


def start() -> None:
    # Stopping tracemalloc puts back the allocators that it found, which would drop ours and strand its records.
    traced = "tracemalloc" in sys._xoptions or bool(posix.environ.get(b"PYTHONTRACEMALLOC"))
    disable = getattr(getattr(sys, "monitoring", None), "DISABLE", None)
    requested = native.start(facts.describe, _search, gc, disable, not traced)
    # Registered first, so it runs last. Daemon threads' states are freed soon after.
    atexit.register(native.stop)
    atexit.register(native.enter, ending.report, None)
    posix.register_at_fork(after_in_child=native.after_fork)
    project.start()
    facts.describe(None)
    watcher = loops.Watcher(requested)
    if native.read_stacks(watcher.prepare_script, "start", sys._getframe().f_lineno):
        watcher.watch_imports()
    else:
        native.note(b"memcreep cannot read this Python's frames, so stacks are native only and loops are not found.")


def _search(_: None) -> tuple[bytes]:
    sys.settrace(None)
    sys.setprofile(None)
    from _memcreep.search import search

    return (search(),)
