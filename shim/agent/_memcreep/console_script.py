"""Recognises a console script: the few lines that an installer writes, which import one function and call it."""

from __future__ import annotations

from _memcreep import syntax

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
else:
    import _ast as ast

# What installers have such a script call, beside the function.
_OF_A_STUB = ("exit", "sub", "endswith", "removesuffix")


def package_run_by(source: bytes, file: str) -> str | None:
    tree = syntax.parse(source, file)
    nodes = syntax.walk(tree) if tree else []
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    imported = {alias.asname or alias.name for node in imports for alias in node.names}
    calls = [node for node in nodes if isinstance(node, ast.Call) and syntax.name_of(node) not in _OF_A_STUB]
    defines = any(isinstance(node, (*syntax.LOOPS, *syntax.FUNCTIONS, ast.ClassDef)) for node in nodes)
    if len(imports) == len(calls) == 1 and not (defines or calls[0].args or calls[0].keywords):
        if imported & {syntax.name_of(node) for node in syntax.walk(calls[0])}:
            return str(imports[0].module).partition(".")[0]
    return None
