"""Before 3.12: compiles the module again, with one call at the top of each loop's body.

The call is to a built-in name, and forgives its absence: the function may be pickled to a process without the agent.
"""

from __future__ import annotations

import builtins

from _memcreep import native, syntax

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import CodeType

    from _memcreep.loops.candidates import Loop

_NAME = "__memcreep__"
_CALL = "try:\n {name}({loop})\nexcept NameError:\n pass"


def instrument(code: CodeType, tree: ast.Module, loops: list[Loop]) -> CodeType:
    # The source may not be what the code was compiled from.
    if syntax.compile_quietly(tree, code.co_filename) != code:
        return code
    for loop in loops:
        call = syntax.parse(_CALL.format(name=_NAME, loop=native.add_loop(loop.describe(), None, 0)).encode(), "")
        assert call
        # On the loop's own line, so that a debugger or a coverage tool sees the body's lines as they were.
        for node in syntax.walk(call.body[0]):
            for start, end in (("lineno", "end_lineno"), ("col_offset", "end_col_offset")):
                if hasattr(node, start):
                    setattr(node, start, getattr(loop.node, start))
                    setattr(node, end, getattr(loop.node, start))
        loop.node.body.insert(0, call.body[0])
    setattr(builtins, _NAME, native.tick)
    changed: CodeType | None = syntax.compile_quietly(tree, code.co_filename)
    return changed or code
