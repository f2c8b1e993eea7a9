"""Tells an object that is made from its predecessor from one that only takes its place.

Both are one block that is replaced by a larger one. `seen = cat([seen, new])` leaks, and a longer `batch` does not. The
difference is whether the loop or the function that makes the block reads the variable before it sets it.
"""

from __future__ import annotations

from _memcreep.syntax import FUNCTIONS, LOOPS, around, children, last_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Iterator
else:
    import _ast as ast


def is_read_first(tree: ast.AST, line: int, name: str, is_attribute: bool) -> bool | None:
    """For the code around an allocating line. None if that does not speak of the variable or attribute."""
    for scope in reversed([node for node in around(tree, line) if isinstance(node, (*LOOPS, *FUNCTIONS))]):
        if isinstance(scope, FUNCTIONS) and not is_attribute:
            if any(each.arg == name for each in (*scope.args.args, *scope.args.kwonlyargs)):
                return None
        for node, is_read in _uses(scope, line, False):
            if getattr(node, "attr" if is_attribute else "id", None) == name:
                return is_read
        if isinstance(scope, FUNCTIONS):
            break
    return None


def _uses(node: ast.AST, line: int, is_target: bool) -> Iterator[tuple[ast.AST, bool]]:
    """Each name and attribute in the order in which they run, and whether it is read."""
    is_target = is_target or isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))
    parts = list(children(node))
    if isinstance(node, ast.AugAssign):
        yield from ((inner, True) for part in parts for inner, _ in _uses(part, line, False))
        return
    if isinstance(node, ast.If) and node.lineno <= line:
        # A branch that is not on the way to the line, such as one for the first pass alone, decides nothing.
        taken = [
            block for block in (node.body, node.orelse) if block and block[0].lineno <= line <= last_line(block[-1])
        ]
        parts = [*(taken[0] if taken else ())]
    # A value is worked out before the target that it is given to.
    source = getattr(node, "iter", None) or getattr(node, "value", None)
    for part in sorted(parts, key=lambda part: part is not source):
        # Setting `table[key]` sets a part of `table`.
        yield from _uses(part, line, is_target and isinstance(node, ast.Subscript) and part is source)
    if isinstance(node, (ast.Name, ast.Attribute)):
        yield node, not is_target
