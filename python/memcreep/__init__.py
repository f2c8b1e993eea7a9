"""Marks iterations for memcreep, says what holds memory, and tests that code does not leak."""

from __future__ import annotations

from memcreep._holders import Holders, assert_released, holders
from memcreep._leak_test import LeakError, NotWatchedError, TooLittleEvidenceError, assert_no_leak
from memcreep._watcher import is_watched, mark

__all__ = [
    "Holders",
    "LeakError",
    "NotWatchedError",
    "TooLittleEvidenceError",
    "assert_no_leak",
    "assert_released",
    "holders",
    "is_watched",
    "mark",
]
