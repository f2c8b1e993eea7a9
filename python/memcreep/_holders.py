"""Asks what holds this process's memory now, and tests that a block of code leaves nothing behind.

Production code imports this for `mark`, so what it needs is imported late.
"""

from __future__ import annotations

import os
from typing import Any

from memcreep._leak_test import LeakError, NotWatchedError
from memcreep._watcher import is_watched, native

# Small blocks are sampled, and caches and lazy imports take a few MiB in a healthy block.
MOST_KEPT = 4 << 20
WARM_UP = "If a library keeps this only the first time that it is used, run the same code once before the block."


class Holders:
    """What holds each memory. It prints as a table."""

    def __init__(self, answer: dict[str, Any]) -> None:
        self._answer = answer

    def as_dict(self) -> dict[str, Any]:
        """As in `memcreep holders --json`."""
        return self._answer

    def __repr__(self) -> str:
        return str(self._answer["text"]).rstrip()


def holders() -> Holders:
    """What holds this process's memory now. A process that memcreep is not watching is attached to for a moment."""
    return _take(0) if is_watched() else _ask(str(os.getpid()))


class assert_released:
    """Raises `LeakError` if more than `max_bytes` of what the block has allocated outlives it."""

    def __init__(self, max_bytes: int = MOST_KEPT) -> None:
        self._max_bytes, self._since = max_bytes, 0

    def __enter__(self) -> None:
        if not is_watched():
            raise NotWatchedError("assert_released needs `memcreep run -- COMMAND` or `pytest --memcreep`")
        self._since = native.new_stamp()

    def __exit__(self, kind: object, *_: object) -> None:
        __tracebackhide__ = True
        import gc

        if kind is not None:
            return
        gc.collect()
        found = _take(self._since)
        for moment in found.as_dict()["moments"]:
            if moment["bytes"] > self._max_bytes:
                raise LeakError(f"memory that the block allocated has outlived it.\n{found}\n{WARM_UP}")


def _take(since: int) -> Holders:
    import fcntl

    started = native.take_inventory("now", since)
    if not started:
        raise RuntimeError("memcreep could not start a search of this process. Its standard error may say why")
    # The search keeps its draft locked until it ends.
    try:
        with open(started + b".pending", "rb") as draft:
            fcntl.flock(draft, fcntl.LOCK_SH)
    except FileNotFoundError:
        pass
    return _ask(os.fsdecode(started))


def _ask(subject: str) -> Holders:
    import json

    from memcreep import _cli

    return Holders(json.loads(_cli.run("holders", subject, "--json").stdout))
