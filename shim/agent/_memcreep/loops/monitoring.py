"""From 3.12: has `sys.monitoring` report where each iteration begins and each loop is left. The code is not changed.

Every other instruction of a function with a loop reports once, and is then switched off. So does each line of
the user's other functions, which shows the lines that ran.
"""

from __future__ import annotations

import sys

from _memcreep import functions, native, syntax
from _memcreep.loops import tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import CodeType

    from _memcreep.loops.candidates import Loop
else:
    import _ast as ast

# What stands for the offset at a function's start and at its returns.
_START, _RETURN = -1, -2

# Finding a line takes a scan of this table. That is about a thousand lines; in a longer function, only stacks show any.
_LONGEST_LINE_TABLE = 32_768


def instrument(code: CodeType, tree: ast.Module, source: bytes, loops: list[Loop]) -> CodeType:
    if loops:
        watch_loops(syntax.codes(code), loops)
    return code


def watch_lines(code: CodeType) -> None:
    # What a module does outside its loops does not repeat.
    watch_functions(syntax.codes(code)[1:])


def watch_loops(codes: list[CodeType], loops: list[Loop]) -> None:
    if not tool.claim():
        tool.note_lack()
        return
    by_name: dict[str, list[CodeType]] = {}
    for code in codes:
        by_name.setdefault(code.co_name, []).append(code)
    for loop in loops:
        for owner in by_name.get(loop.function, ()):
            _watch(owner, loop)


def watch_running(loop: Loop) -> bool:
    """For a loop or a function of a module that is loaded. Gives whether it is now watched."""
    outer = [function.__code__ for function in functions.of_file(loop.file)]
    outer += [code for code, _ in functions.running() if code.co_filename == loop.file]
    codes = {id(inner): inner for code in outer for inner in syntax.codes(code)}
    watch_loops(list(codes.values()), [loop])
    return True


def watch_functions(codes: list[CodeType]) -> None:
    events = sys.monitoring.events
    for code in codes if tool.claim() else ():
        if not tool.events_of(code) & events.INSTRUCTION and len(code.co_linetable) < _LONGEST_LINE_TABLE:
            tool.add_events(code, events.LINE)


def let_go(codes: list[CodeType]) -> None:
    tool.release()


def _watch(code: CodeType, loop: Loop) -> None:
    """Does nothing if the loop is in another function of the same name."""
    events = sys.monitoring.events
    if loop.is_function:
        start, wanted = _START if code.co_firstlineno == loop.first_line else None, events.PY_START
    else:
        start, wanted = _body_offset(code, loop), events.INSTRUCTION
    if start is None:
        return
    if not tool.events_of(code):
        native.forget_events(code)
    number = native.add_loop(loop.describe())
    native.add_event(number, False, code, start)
    if loop.block is not None:
        wanted |= events.PY_RETURN
        later = [offset for offset, _, line in code.co_lines() if offset > start and (line or 0) > loop.last_line]
        for offset in (_RETURN, *later[:1]):
            native.add_event(number, True, code, offset)
    tool.add_events(code, wanted)


def _body_offset(code: CodeType, loop: Loop) -> int | None:
    """The first instruction that belongs to a `for` loop's target, or to a `while` loop's body."""
    node = loop.node
    assert isinstance(node, syntax.LOOPS)
    first, last = (loop.start[1], node.body[-1]) if isinstance(node, ast.While) else (node.target, node.target)
    start, end = (first.lineno, first.col_offset), (last.end_lineno or 0, last.end_col_offset or 0)
    for index, (line, _, column, _) in enumerate(code.co_positions()):
        if line is not None and column is not None and start <= (line, column) < end:
            return index * 2
    return None
