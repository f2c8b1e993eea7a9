"""Tells an object that is made from its predecessor from one that only takes its place.

Both are one block that is replaced by a larger one. `seen = cat([seen, new])` leaks, and a longer `batch` does not. The
difference is whether, in one pass of the loop or function that makes the block, the old value flows into the new.
"""

from __future__ import annotations

from _memcreep.syntax import FUNCTIONS, LOOPS, around, blocks, last_line, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
else:
    import _ast as ast


def is_carried_over(tree: ast.AST, line: int, name: str, is_attribute: bool) -> bool | None:
    """For the code around an allocating line. None if that does not speak of the variable or attribute."""
    variable = "." + name if is_attribute else name
    for scope in reversed([node for node in around(tree, line) if isinstance(node, (*LOOPS, *FUNCTIONS))]):
        if isinstance(scope, FUNCTIONS):
            if any(each.arg == variable for each in (*scope.args.args, *scope.args.kwonlyargs)):
                return None
        if variable in _names(scope):
            flow = _Flow(variable, line)
            flow.run(scope, True)
            return variable in flow.derived and (not flow.parts or any(flow.parts))
        if isinstance(scope, FUNCTIONS):
            break
    return None


class _Flow:
    """Follows the variable's old value through the statements of one pass."""

    def __init__(self, variable: str, line: int) -> None:
        self._variable, self._line = variable, line
        # The names whose values come from the old value.
        self.derived = {variable}
        # For each `variable[key] = value`, whether the value does.
        self.parts: list[bool] = []
        self._set_in_this_pass: set[str] = set()

    def run(self, node: ast.AST, is_certain: bool) -> None:
        """A statement that may not run can pass the old value on, but cannot be relied on to drop it."""
        if isinstance(node, ast.Assign):
            for target in node.targets:
                self._assign(target, node.value, is_certain)
        elif isinstance(node, ast.AnnAssign) and node.value:
            self._assign(node.target, node.value, is_certain)
        elif isinstance(node, ast.AugAssign):
            self._assign(node.target, node, False)
        elif isinstance(node, (ast.For, ast.AsyncFor)):
            self._assign(node.target, node.iter, is_certain)
        elif isinstance(node, ast.Expr) and self.derived & _names(node):
            # As in `copyto(larger, old)`, a call may fill a new object that it is given.
            self.derived |= _names(node) & self._set_in_this_pass
        inner = [block for block in blocks(node) if block]
        taken = [block for block in inner if self._has_line(block)]
        # A branch beside the one with the line, such as one for the first pass alone, decides nothing.
        for block in taken if taken and isinstance(node, ast.If) else inner:
            for statement in block:
                self.run(statement, is_certain and (block in taken or isinstance(node, ast.With)))

    def _has_line(self, block: list[ast.stmt]) -> bool:
        return getattr(block[0], "lineno", 0) <= self._line <= last_line(block[-1])

    def _assign(self, target: ast.AST, value: ast.AST, is_certain: bool) -> None:
        targets, values = getattr(target, "elts", [target]), getattr(value, "elts", [])
        values = values if len(values) == len(targets) > 1 else [value] * len(targets)
        # Every value is worked out before the first target is set.
        for each, is_derived in [(each, bool(self.derived & _names(given))) for each, given in zip(targets, values)]:
            whole = each
            while isinstance(whole, ast.Subscript):
                whole = whole.value
            for name in _names(whole) if hasattr(whole, "elts") else {_name(whole)}:
                if whole is not each and name == self._variable:
                    self.parts.append(is_derived)
                elif is_derived:
                    self.derived.add(name)
                elif is_certain and whole is each:
                    self.derived.discard(name)
                    self._set_in_this_pass.add(name)


def _name(node: ast.AST) -> str:
    return "." + node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _names(node: ast.AST) -> set[str]:
    return {_name(inner) for inner in walk(node)} - {""}
