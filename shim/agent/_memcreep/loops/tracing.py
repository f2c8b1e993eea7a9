"""Before 3.12, for code that is already running: finds the places that the shim's trace function is to report."""

from __future__ import annotations

import sys

from _memcreep import native, syntax

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

    from _memcreep.loops.candidates import Loop

# What stands for the offset at a function's returns.
_RETURN = -2
# Generators and coroutines seem to return whenever they wait.
_RESUMES = 0x20 | 0x80 | 0x200
_SIGN = 128


def watch_loops(codes: list[CodeType], loops: list[Loop]) -> None:
    for loop in loops:
        for code in codes:
            if code.co_name == loop.function and (not loop.is_function or code.co_firstlineno == loop.first_line):
                _watch(code, loop)


def watch_functions(codes: list[CodeType]) -> None:
    for code in codes:
        native.trace_code(code)


def let_go(codes: list[CodeType]) -> None:
    """The shim takes its trace function away."""


def _watch(code: CodeType, loop: Loop) -> None:
    """An iteration begins at the first instruction of the body. A body on the header's line has no event of its own."""
    starts, first = _line_starts(code), loop.start[1]
    is_on_header = first.lineno == loop.node.lineno and not loop.is_function
    body = [offset for offset, line in starts if first.lineno <= line <= loop.last_line]
    if body and not is_on_header and not (syntax.is_text(first) and len(loop.node.body) == 1):
        number = native.add_loop(loop.describe())
        native.add_event(number, False, code, body[0])
        if loop.block is not None:
            later = [offset for offset, line in starts if offset > body[0] and line > loop.last_line]
            for offset in later[:1] if code.co_flags & _RESUMES else (_RETURN, *later[:1]):
                native.add_event(number, True, code, offset)
        native.trace_code(code)


def _line_starts(code: CodeType) -> list[tuple[int, int]]:
    if sys.version_info >= (3, 10):
        return [(offset, line) for offset, end, line in code.co_lines() if line and end > offset]
    offset, line, lines = 0, code.co_firstlineno, {0: code.co_firstlineno}
    for step, change in zip(code.co_lnotab[::2], code.co_lnotab[1::2]):
        offset, line = offset + step, line + change - 2 * (change & _SIGN)
        lines[offset] = line
    return list(lines.items())
