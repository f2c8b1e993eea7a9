"""Before 3.12: compiles the module again, with one statement at the top of each loop's body.

The statement is arithmetic on constants, which the shim notices. A call would make `torch.compile` and Numba fail, as
they read bytecode, and would fail in a function that is pickled to a process without the agent.
"""

from __future__ import annotations

from _memcreep import native, syntax

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import CodeType

    from _memcreep.loops.candidates import Loop

# The `or` keeps the compiler from working it out.
_TICK = "+(0 or {!r})"


def instrument(code: CodeType, tree: ast.Module, loops: list[Loop]) -> CodeType:
    # The source may not be what the code was compiled from.
    if syntax.compile_quietly(tree, code.co_filename) != code:
        return code
    for loop in loops:
        value = native.tick_value(native.add_loop(loop.describe(), None, 0))
        tick = syntax.parse(_TICK.format(value).encode(), "")
        assert tick
        # On the loop's own line, so that a debugger or a coverage tool sees the body's lines as they were.
        for node in syntax.walk(tick.body[0]):
            for start, end in (("lineno", "end_lineno"), ("col_offset", "end_col_offset")):
                if hasattr(node, start):
                    setattr(node, start, getattr(loop.node, start))
                    setattr(node, end, getattr(loop.node, start))
        loop.node.body.insert(0, tick.body[0])
    changed: CodeType | None = syntax.compile_quietly(tree, code.co_filename)
    return changed or code
