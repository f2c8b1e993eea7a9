"""Finds the bound that the job's own code keeps a container under.

A replay buffer that is still filling grows just as a leak does, and only the code tells them apart. These count:

    if len(items) > size: items.pop(0)          a test of its length, with a removal
    if len(keys) > size: keys.pop(0); items.pop(0)   or of one that it is cut in step with
    if len(items) < size: items.append(new)     or around the storing
    items = items[-size:]                       a slice
    items[count % size] = new                   an index modulo a size

Every statement that adds to the container must be held by one of them. The bound's value is read from the copy of the
process, without running any of its code.
"""

from __future__ import annotations

from _memcreep.syntax import FUNCTIONS, LOOPS, around, constant, name_of, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Callable, Collection, Iterator

    # Gives the number that an expression stands for, or 0.
    Evaluate = Callable[[ast.AST], int]
else:
    import _ast as ast

_REMOVE_ONE = {"pop", "popleft", "popitem", "remove", "discard", "heappop"}
_ADD_MANY = {"extend", "extendleft", "update"}
_LEAVE = (ast.Return, ast.Continue, ast.Break)


class Bounds:
    """What one file does about the length of the containers with one name."""

    def __init__(self, tree: ast.AST, name: str, evaluate: Evaluate, has_run: Callable[[int], bool]) -> None:
        self._tree, self._name, self._evaluate, self._has_run = tree, name, evaluate, has_run
        self._nodes = walk(tree)

    def over(self, lines: list[int], is_list: bool) -> int:
        """The most items that the statements at these lines can leave in the container, or 0 if there is no limit."""
        trims = [trim for trim in self._trims() if self._runs(trim[0])]
        sizes = [size for _, size, takes_many in trims if takes_many]
        if sizes:
            return min(sizes)
        for line in lines:
            path = around(self._tree, line)
            index = self._index(path[-1]) if path else None
            size = self._guard(path) or index and self._modulus(index, line)
            if not size and index and is_list:
                # It only replaces an item.
                continue
            # A removal of one item makes up for one statement that adds one, in the same pass.
            paired = next((trim for trim in trims if self._is_in_pass(trim[0], path)), None)
            if not size and paired and not _adds_many(path[-1]):
                size = trims.pop(trims.index(paired))[1]
            if not size:
                return 0
            sizes.append(size)
        return max(sizes, default=0)

    def _is_it(self, node: ast.AST) -> bool:
        return isinstance(node, (ast.Name, ast.Attribute)) and name_of(node) == self._name

    def _length_test(self, test: ast.expr, beside: Collection[str] = ()) -> tuple[int, bool]:
        """The size that a test compares the length with, and whether it holds of a full container.

        The length of a container that is named in `beside` counts as this one's.
        """
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
            # `size and len(items) > size` tests nothing else.
            known = {name_of(node) for node in walk(test.values[-1])}
            if all(name_of(node) in known for other in test.values[:-1] for node in walk(other)):
                test = test.values[-1]
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            sides = [
                (test.left, test.comparators[0], (ast.Lt, ast.LtE)),
                (test.comparators[0], test.left, (ast.Gt, ast.GtE)),
            ]
            for length, size, is_below in sides:
                if isinstance(length, ast.Call) and name_of(length) == "len" and length.args:
                    what = length.args[0]
                    if self._is_it(what) or name_of(what) in beside or self._is_own_length(what, test.lineno):
                        return max(self._evaluate(size), 0), not isinstance(test.ops[0], (*is_below, ast.NotEq))
        return 0, False

    def _is_own_length(self, node: ast.AST, line: int) -> bool:
        """Whether this is `self`, in a class whose `__len__` gives the container's."""
        classes = [outer for outer in around(self._tree, line) if isinstance(outer, ast.ClassDef)]
        methods = [it for outer in classes for it in outer.body if isinstance(it, FUNCTIONS) and it.name == "__len__"]
        return name_of(node) == "self" and any(self._is_it(inner) for method in methods for inner in walk(method))

    def _guard(self, path: list[ast.stmt]) -> int:
        """The size at which the statement at the end of a path is no longer reached."""
        for outer, inner in zip(path, path[1:]):
            if isinstance(outer, (ast.If, ast.While)):
                size, when_full = self._length_test(outer.test)
                if size and when_full == (inner in outer.orelse):
                    return size
            body = getattr(outer, "body", [])
            for before in body[: body.index(inner)] if inner in body else ():
                if isinstance(before, ast.If) and isinstance(before.body[-1], _LEAVE):
                    size, when_full = self._length_test(before.test)
                    if size and when_full:
                        return size
        return 0

    def _index(self, statement: ast.stmt) -> ast.AST | None:
        """The `index` of `items[index] = new`."""
        for target in statement.targets if isinstance(statement, ast.Assign) else ():
            if (
                isinstance(target, ast.Subscript)
                and self._is_it(target.value)
                and not isinstance(target.slice, ast.Slice)
            ):
                # Before 3.9 it is wrapped.
                return getattr(target.slice, "value") if type(target.slice).__name__ == "Index" else target.slice  # noqa: B009
        return None

    def _modulus(self, index: ast.AST, line: int) -> int:
        """The `size` of an index that is `count % size`, or of a variable that is set to that."""
        if isinstance(index, ast.BinOp) and isinstance(index.op, ast.Mod):
            return max(self._evaluate(index.right), 0)
        for node in self._nodes if isinstance(index, (ast.Name, ast.Attribute)) else ():
            if isinstance(node, ast.Assign) and name_of(node.targets[0]) == name_of(index):
                if isinstance(node.value, ast.BinOp) and (self._runs(node) or abs(node.lineno - line) == 1):
                    return self._modulus(node.value, node.lineno)
        return 0

    def _trims(self) -> Iterator[tuple[ast.stmt, int, bool]]:
        """The statements that cut the container down, each with its size and whether it can take many items at once."""
        for node in self._nodes:
            size, takes_many = 0, True
            if isinstance(node, (ast.If, ast.While)):
                size, when_full = self._length_test(node.test, _shortened_by(node.body))
                body = node.body if size and when_full else []
                removals = [self._removal(it) for statement in body for it in _with_callees(statement, self._nodes)]
                size = size if any(removals) else 0
                takes_many = isinstance(node, ast.While) or "many" in removals
            elif isinstance(node, (ast.Assign, ast.Delete)) and self._removal(node):
                size = self._slice_size(node)
            if size and isinstance(node, ast.stmt):
                yield node, size, takes_many

    def _removal(self, node: ast.AST) -> str:
        """Whether a node takes out `one` item or `many`."""
        if isinstance(node, ast.Call) and any(map(self._is_it, [getattr(node.func, "value", node), *node.args[:1]])):
            return "many" if name_of(node) == "clear" else "one" if name_of(node) in _REMOVE_ONE else ""
        for target in node.targets if isinstance(node, (ast.Assign, ast.Delete)) else ():
            is_part = isinstance(target, ast.Subscript) and self._is_it(target.value)
            if self._is_it(target) or is_part and isinstance(getattr(target, "slice", None), ast.Slice):
                return "many"
            if is_part and isinstance(node, ast.Delete):
                return "one"
        return ""

    def _slice_size(self, node: ast.Assign | ast.Delete) -> int:
        """What `items = items[-size:]`, `items = sorted(items)[:size]` or `del items[:-size]` leaves."""
        part = node.value if isinstance(node, ast.Assign) else node.targets[0]
        if not isinstance(part, ast.Subscript) or not isinstance(part.slice, ast.Slice):
            return 0
        first, end = part.slice.lower, part.slice.upper
        from_end, from_start = (first, end) if isinstance(node, ast.Assign) else (end, first)
        if from_end and not from_start:
            return max(-self._evaluate(from_end), 0)
        return max(self._evaluate(from_start), 0) if from_start and not from_end else 0

    def _outers(self, node: ast.stmt) -> list[ast.stmt]:
        return [outer for outer in around(self._tree, node.lineno) if outer.lineno < node.lineno]

    def _runs(self, node: ast.stmt) -> bool:
        """A statement that allocates nothing is not seen to run, but a call of its function may be."""
        function = next((it.name for it in self._outers(node)[-1:] if isinstance(it, FUNCTIONS)), None)
        calls = [it.lineno for it in self._nodes if isinstance(it, ast.Call) and name_of(it) == function]
        return any(map(self._has_run, [node.lineno, *calls]))

    def _is_in_pass(self, trim: ast.stmt, path: list[ast.stmt]) -> bool:
        """Whether a statement comes once for each time that the one at the end of a path does."""
        scopes = [outer for outer in path if isinstance(outer, (*LOOPS, *FUNCTIONS))]
        outers = self._outers(trim)
        is_called = bool(scopes and outers) and any(outers[-1] is it for it in _with_callees(scopes[-1], self._nodes))
        return bool(outers) and (is_called or outers[-1] in path[path.index(scopes[-1]) if scopes else 0 :])


def _shortened_by(body: list[ast.stmt]) -> set[str]:
    """The names of the containers from which these statements themselves take one item."""
    calls = [it.value for it in body if isinstance(it, ast.Expr) and isinstance(it.value, ast.Call)]
    methods = [it.func for it in calls if name_of(it) in _REMOVE_ONE and isinstance(it.func, ast.Attribute)]
    return {name_of(it.value) for it in methods} - {""}


def _with_callees(statement: ast.AST, nodes: list[ast.AST]) -> list[ast.AST]:
    """The nodes of a statement, and of the file's functions that it calls."""
    own = walk(statement)
    called = {name_of(node) for node in own if isinstance(node, ast.Call)}
    return own + [
        inner for node in nodes if isinstance(node, FUNCTIONS) and node.name in called for inner in walk(node)
    ]


def _adds_many(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.AugAssign) or any(name_of(node) in _ADD_MANY for node in walk(statement))


def number(node: ast.AST, look_up: Callable[[ast.AST], object]) -> float:
    """The value of simple arithmetic on constants and on the variables that `look_up` knows, or 0."""
    if isinstance(node, ast.BinOp):
        left, right = number(node.left, look_up), number(node.right, look_up)
        results = {
            ast.Add: left + right,
            ast.Sub: left - right,
            ast.Mult: left * right,
            ast.FloorDiv: right and left // right,
        }
        return results.get(type(node.op), 0) if left and right else 0
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -number(node.operand, look_up)
    if isinstance(node, ast.Call) and name_of(node) == "int" and node.args:
        return number(node.args[0], look_up)
    value = constant(node) or look_up(node)
    return value if (type(value) is int or type(value) is float) and 0 < value < 1 << 50 else 0
