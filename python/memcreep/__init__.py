"""Marks iterations for memcreep, and tests that a step does not leak."""

from __future__ import annotations

from memcreep._leak_test import LeakError, NotWatchedError, TooLittleEvidenceError, assert_no_leak
from memcreep._watcher import is_watched, mark

__all__ = ["LeakError", "NotWatchedError", "TooLittleEvidenceError", "assert_no_leak", "is_watched", "mark"]
