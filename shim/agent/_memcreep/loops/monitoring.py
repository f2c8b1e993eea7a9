"""From 3.12: has `sys.monitoring` report the first instruction of each loop's body. The code is not changed.

Every other instruction of the same function reports once, and is then switched off.
"""

from __future__ import annotations

import sys

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import CodeType

    from _memcreep.loops.candidates import Loop
else:
    import _ast as ast

# The ids that the standard library reserves for nobody.
_FREE_TOOLS = (4, 3)

_tool: int | None = None
# The shim knows code by its address, so none may be freed.
_watched: list[CodeType] = []


def instrument(code: CodeType, tree: ast.Module, loops: list[Loop]) -> CodeType:
    tool = _claim_tool()
    if tool is None:
        native.note(b"Loops were not found: other tools hold every free slot of sys.monitoring.")
        return code
    codes = [code]
    for outer in codes:
        codes.extend(inner for inner in outer.co_consts if isinstance(inner, type(code)))
    for loop in loops:
        owners = [
            inner for inner in codes if inner.co_name == loop.function and inner.co_firstlineno <= loop.node.lineno
        ]
        for owner in owners:
            offset = _body_offset(owner, loop)
            if offset is not None:
                _watched.append(owner)
                native.add_loop(loop.describe(), owner, offset)
                sys.monitoring.set_local_events(tool, owner, sys.monitoring.events.INSTRUCTION)
    return code


def _claim_tool() -> int | None:
    global _tool
    if _tool is None:
        _tool = next((tool for tool in _FREE_TOOLS if sys.monitoring.get_tool(tool) is None), None)
        if _tool is not None:
            sys.monitoring.use_tool_id(_tool, "memcreep")
            sys.monitoring.register_callback(_tool, sys.monitoring.events.INSTRUCTION, native.on_instruction)
    return _tool


def _body_offset(code: CodeType, loop: Loop) -> int | None:
    """The first instruction that belongs to a `for` loop's target, or to a `while` loop's body."""
    node = loop.node
    first, last = (node.body[0], node.body[-1]) if isinstance(node, ast.While) else (node.target, node.target)
    start, end = (first.lineno, first.col_offset), (last.end_lineno or 0, last.end_col_offset or 0)
    for index, (line, _, column, _) in enumerate(code.co_positions()):
        if line is not None and column is not None and start <= (line, column) < end:
            return index * 2
    return None
