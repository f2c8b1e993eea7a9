"""Reads the errors that the job is handling or has ended with, and tells the shim whether it ran out of memory.

An error is read through its base class, so that no code of the job's runs.
"""

from __future__ import annotations

import sys

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any

# Libraries raise errors of their own: "DefaultCPUAllocator: can't allocate memory", "std::bad_alloc".
_WORDS = ("alloc", "memory", "No space left")
_LONGEST_CHAIN = 16


def report(_: None) -> None:
    error = _last_error()
    if error is not None:
        is_fatal = any(map(_is_about_memory, _chain(error)))
        native.settle_refusal(not is_fatal)
        if is_fatal:
            native.take_inventory("failure", 0)
    native.take_inventory("end", 0)


def errors(is_failure: bool) -> tuple[list[BaseException], list[BaseException]]:
    """The errors whose frames were running at the failure, outermost first, and those that had been handled before.

    An error that a `raise` statement has made of another only passes that one on.
    """
    chain = _chain(_last_error() if is_failure and sys.exc_info()[1] is None else sys.exc_info()[1])
    raised = (at for at, error in enumerate(chain) if _is_about_memory(error) and not _is_from_a_statement(error))
    end = next(raised, len(chain) - 1) + 1 if is_failure else 0
    return chain[:end], chain[end:]


def traceback_of(error: BaseException) -> TracebackType | None:
    entry: TracebackType | None = _field(error, "__traceback__")
    return entry


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """Outermost first, each with its instruction."""
    found, entry = [], traceback_of(error)
    while entry:
        found.append((entry.tb_frame, entry.tb_lasti))
        entry = entry.tb_next
    return found


def _is_from_a_statement(error: BaseException) -> bool:
    import opcode

    return any(frame.f_code.co_code[at] == opcode.opmap["RAISE_VARARGS"] for frame, at in frames_of(error)[-1:])


def _last_error() -> object:
    return (native.attributes(sys.modules.get("sys")) or {}).get("last_value")


def _chain(error: Any) -> list[BaseException]:
    """The error, and those that led to it."""
    chain = [error] if issubclass(type(error), BaseException) else []
    for known in chain:
        for earlier in (_field(known, "__cause__"), _field(known, "__context__")):
            if earlier is not None and len(chain) < _LONGEST_CHAIN and not any(earlier is it for it in chain):
                chain.append(earlier)
    return chain


def _is_about_memory(error: BaseException) -> bool:
    is_said = any(word in text for text in _field(error, "args") if type(text) is str for word in _WORDS)
    return is_said or issubclass(type(error), MemoryError)


def _field(error: BaseException, name: str) -> Any:
    return vars(BaseException)[name].__get__(error)
