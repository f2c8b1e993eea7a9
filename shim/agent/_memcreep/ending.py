"""Tells the shim whether the exception that ended the job came of a request for memory."""

from __future__ import annotations

import sys

from _memcreep import native

# Libraries raise errors of their own: "DefaultCPUAllocator: can't allocate memory", "std::bad_alloc".
_WORDS = ("alloc", "memory", "No space left")
_LONGEST_CHAIN = 16


def report(_: None) -> None:
    error = (native.attributes(sys.modules.get("sys")) or {}).get("last_value")
    if error is not None:
        native.settle_refusal(not _is_about_memory(error, _LONGEST_CHAIN))


def _is_about_memory(error: object, depth: int) -> bool:
    """Reads it through the base class, so that no code of the job's runs."""
    if depth == 0 or not issubclass(type(error), BaseException):
        return False
    arguments, *earlier = (vars(BaseException)[name].__get__(error) for name in ("args", "__cause__", "__context__"))
    is_said = any(word in text for text in arguments if type(text) is str for word in _WORDS)
    return is_said or issubclass(type(error), MemoryError) or any(_is_about_memory(it, depth - 1) for it in earlier)
