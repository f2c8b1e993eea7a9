"""Finds the calls that leaked objects were passed to. Taking a reference leaves no trace, so it reads the source."""

from __future__ import annotations

import sys

from _memcreep import native
from _memcreep.origins import installed_package, is_users
from _memcreep.search import kinds, stores
from _memcreep.syntax import FUNCTIONS, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from typing import Any

    from _memcreep.search.statements import Statements
else:
    import _ast as ast


def of_leaked_objects(statements: Statements) -> list[dict[str, object]]:
    """As `PassedOn` in `shim/format/src/scan.rs` has them."""
    places = set(map(_users_place, native.leaked_sites()))
    return [
        {"made_at": {"file": file, "line": line}, "at": {"file": file, "line": at}, "package": package}
        for file, line in sorted(filter(None, places))
        for at, package in _calls(statements, file, line).items()
    ]


def _users_place(site: int) -> tuple[str, int] | None:
    return next((place for place in stores.frames_of(site) if is_users(place[0])), None)


def _calls(statements: Statements, file: str, line: int) -> dict[int, str | None]:
    """The later lines of the same function that pass on a variable which `line` assigns, each with a package.

    The line itself is among them, if it calls into a package.
    """
    tree = statements.tree_of(file)
    scopes = [walk(node) for node in (walk(tree) if tree else ()) if isinstance(node, (ast.Module, *FUNCTIONS))]
    nodes = next((nodes for nodes in reversed(scopes) if any(_is_on(node, line) for node in nodes)), [])
    made = {name for node in nodes if _assigns(node, line) for name in _names(node, ast.Store)}
    found: dict[int, str | None] = {}
    for call in nodes:
        if isinstance(call, ast.Call) and call.lineno == line and line not in found and _package(call.func, file):
            found[line] = _package(call.func, file)
        if isinstance(call, ast.Call) and call.lineno > line and statements.has_run(file, call.lineno):
            is_given = any(made & _names(value, ast.Load) for value in (*call.args, *call.keywords))
            is_built_in = isinstance(call.func, ast.Name) and call.func.id in _variables("builtins")
            if is_given and not is_built_in:
                found[call.lineno] = found.get(call.lineno) or _package(call.func, file)
    return found


def _is_on(node: ast.AST, line: int) -> bool:
    return isinstance(node, ast.expr) and node.lineno == line


def _assigns(node: ast.AST, line: int) -> bool:
    is_assignment = isinstance(node, (ast.Assign, ast.AnnAssign))
    return is_assignment and any(getattr(inner, "lineno", 0) == line for inner in walk(node))


def _names(node: ast.AST, use: type) -> set[str]:
    return {inner.id for inner in walk(node) if isinstance(inner, ast.Name) and isinstance(inner.ctx, use)}


def _package(function: ast.expr, file: str) -> str | None:
    """Of the module, function or object that a call starts from, if that is a global variable."""
    while isinstance(function, ast.Attribute):
        function = function.value
    module = next((name for name, module in list(sys.modules.items()) if kinds.file_of(module) == file), "__main__")
    start: Any = _variables(module).get(getattr(function, "id", ""))
    source = start.__code__.co_filename if type(start) is type(_package) else kinds.file_of(start)
    return installed_package(source) or kinds.package_of(type(start))


def _variables(module: str) -> dict[object, object]:
    return native.attributes(sys.modules.get(module)) or {}
