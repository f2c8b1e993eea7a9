"""Parses source with the built-in half of `ast`, and without the warnings that the program has already had."""

from __future__ import annotations

import _ast
import _warnings
import sys

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any
else:
    ast = _ast

LOOPS = (ast.For, ast.AsyncFor, ast.While)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# The methods that add to a container.
ADDERS = {"append", "appendleft", "add", "extend", "extendleft", "insert", "put", "put_nowait", "setdefault", "update"}


def compile_quietly(source: Any, file: str, flags: int = 0) -> Any:
    """None if the source does not compile."""
    filters: Any = (native.attributes(sys.modules.get("warnings")) or {}).get("filters", _warnings.filters)
    # Filters are shared by all threads. The compiler's warnings have the file's name for their module, or from 3.15
    # are told it.
    module = file[:-3] if file.endswith(".py") else file
    ignore = ("ignore", None, Warning, module, 0)
    named: Any = {"module": module} if sys.version_info >= (3, 15) else {}
    filters.insert(0, ignore)
    try:
        return compile(source, file, "exec", flags, dont_inherit=True, **named)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        # With a frame below this one, it comes from a signal handler of the job's.
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        return None
    finally:
        if ignore in filters:
            filters.remove(ignore)


def parse(source: bytes, file: str) -> ast.Module | None:
    tree: ast.Module | None = compile_quietly(source, file, ast.PyCF_ONLY_AST)
    return tree


def children(node: ast.AST) -> Iterator[ast.AST]:
    for field in node._fields:
        value = getattr(node, field, None)
        for child in value if isinstance(value, list) else (value,):
            if isinstance(child, ast.AST):
                yield child


def walk(node: ast.AST) -> list[ast.AST]:
    nodes = [node]
    for parent in nodes:
        nodes.extend(children(parent))
    return nodes


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """The lists of statements directly inside a node, and those of its `except` and `case` clauses."""
    for field in ("body", "handlers", "cases", "orelse", "finalbody"):
        yield getattr(node, field, [])


def last_line(node: ast.AST) -> int:
    return getattr(node, "end_lineno", None) or max(getattr(inner, "lineno", 0) for inner in walk(node))


def around(tree: ast.AST, line: int) -> list[ast.stmt]:
    """The statements that a line is in, outermost first."""
    path: list[ast.stmt] = []
    parents = [tree]
    for parent in parents:
        for node in [node for block in blocks(parent) for node in block]:
            # A `case` has no line of its own.
            if not hasattr(node, "lineno"):
                parents.append(node)
            elif node.lineno <= line <= last_line(node):
                parents.append(node)
                path.append(node)
                break
    return path


def constant(node: ast.AST) -> Any:
    """The value of a literal, or None. Before 3.9 a subscript's is wrapped, and before 3.8 each type has a class."""
    field = {"Constant": "value", "Str": "s", "Num": "n", "Index": "value"}.get(type(node).__name__)
    value = getattr(node, field) if field else None
    return constant(value) if isinstance(value, ast.AST) else value


def is_text(node: ast.stmt) -> bool:
    """Whether a statement is a bare constant, as a docstring is."""
    return isinstance(node, ast.Expr) and type(node.value).__name__ in ("Constant", "Str")


def codes(code: CodeType) -> list[CodeType]:
    """A module's code, and that of everything defined in it."""
    found = [code]
    for outer in found:
        found.extend(inner for inner in outer.co_consts if isinstance(inner, type(code)))
    return found


def name_of(node: ast.AST | None) -> str:
    """The last name in `a`, `x.a` or `x.a(...)`."""
    while isinstance(node, ast.Call):
        node = node.func
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
