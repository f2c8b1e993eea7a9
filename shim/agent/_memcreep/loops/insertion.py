"""Before 3.12: compiles the module again, with one statement where each iteration begins and where each loop is left.
Another stands before the user's statements that may keep something, and shows that they ran.

The statement is arithmetic on constants, which the shim notices. A call would make `torch.compile` and Numba fail, as
they read bytecode, and would fail in a function that is pickled to a process without the agent.
"""

from __future__ import annotations

from _memcreep import functions, native, syntax
from _memcreep.loops.candidates import compiled_functions, is_left_alone
from _memcreep.origins import STARTED, is_users, read_source

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import CodeType

    from _memcreep.loops.candidates import Loop
else:
    import _ast as ast

# The `or` keeps the compiler from working it out.
_EVENT = "+(0 or {!r})"


def instrument(code: CodeType, tree: ast.Module, source: bytes, loops: list[Loop]) -> CodeType:
    stores = _stores(tree, compiled_functions(tree, source), False) if is_users(code.co_filename) else []
    # The source may not be what the code was compiled from.
    if not (loops or stores) or syntax.compile_quietly(tree, code.co_filename) != code:
        return code
    for block, store in stores:
        block.insert(block.index(store), _plus(native.line_value(), store))
    for loop in loops:
        number, body = native.add_loop(loop.describe()), loop.node.body
        if loop.is_function:
            _insert_start(number, body)
        elif not loop.serves or not isinstance(loop.node, ast.While):
            body.insert(0, _event(number, False, loop.node))
        else:
            block, statement = loop.start
            block.insert(block.index(statement), _event(number, False, statement))
        if loop.block is not None:
            _insert_exits(number, loop.node, loop.block)
    changed: CodeType | None = syntax.compile_quietly(tree, code.co_filename)
    return changed or code


def watch_running(loop: Loop) -> bool:
    """Gives a function of a module that is loaded new code, which reports its calls. Gives whether that could be done.

    A running loop keeps the code that it has. After attaching, nothing is changed that could not be undone.
    """
    named = functions.of_file(loop.file) if loop.is_function and not STARTED else []
    own = [function for function in named if _is_of(loop, function.__code__)]
    tree = syntax.parse(read_source(loop.file) or b"", loop.file) if own else None
    # The source may not be what the code was compiled from, and the code may have been given such statements before.
    if not tree or _compiled(loop, tree) != own[0].__code__:
        return False
    around = [node for node in syntax.around(tree, loop.node.lineno) if isinstance(node, syntax.FUNCTIONS)]
    _insert_start(native.add_loop(loop.describe()), around[-1].body)
    changed = _compiled(loop, tree)
    for function in own if changed else ():
        function.__code__ = changed  # type: ignore[assignment]
    return bool(changed)


def _is_of(function: Loop, code: CodeType) -> bool:
    return (code.co_name, code.co_firstlineno) == (function.function, function.first_line)


def _compiled(function: Loop, tree: ast.Module) -> CodeType | None:
    module = syntax.compile_quietly(tree, function.file)
    return next((code for code in syntax.codes(module) if _is_of(function, code)), None) if module else None


def _insert_start(number: int, body: list[ast.stmt]) -> None:
    first = int(syntax.is_text(body[0]) and len(body) > 1)
    body.insert(first, _event(number, False, body[first]))


def watch_lines(code: CodeType) -> None:
    """`instrument` has done that."""


def _stores(parent: ast.AST, compiled: set[str], repeats: bool) -> list[tuple[list[ast.stmt], ast.stmt]]:
    """The statements that add to something or set an attribute, with their blocks. Of several in a row, the first."""
    found = []
    for block in syntax.blocks(parent):
        follows_one = False
        for node in block:
            if repeats and _is_store(node) and not follows_one:
                found.append((block, node))
            follows_one = _is_store(node)
            # A loop that calls nothing is arithmetic, which this would slow by half.
            if isinstance(node, syntax.LOOPS) and not any(_has_call(statement) for statement in node.body):
                continue
            if not isinstance(node, syntax.FUNCTIONS):
                found += _stores(node, compiled, repeats or isinstance(node, syntax.LOOPS))
            elif not is_left_alone(node, compiled):
                found += _stores(node, compiled, node.name != "__init__")
    return found


def _has_call(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Call) for inner in syntax.walk(node))


def _is_store(node: ast.AST) -> bool:
    if isinstance(node, ast.Assign):
        return isinstance(node.targets[0], (ast.Attribute, ast.Subscript))
    if isinstance(node, ast.AugAssign):
        return type(node.value).__name__ not in ("Constant", "Num")
    return (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and syntax.name_of(node.value) in syntax.ADDERS
    )


def _insert_exits(number: int, loop: ast.stmt, block: list[ast.stmt]) -> None:
    after = block.index(loop) + 1
    block.insert(after, _event(number, True, block[after] if after < len(block) else loop))
    blocks = list(syntax.blocks(loop))
    for inner in blocks:
        for node in list(inner):
            if isinstance(node, ast.Return):
                inner.insert(inner.index(node), _event(number, True, node))
            elif not isinstance(node, syntax.FUNCTIONS):
                blocks.extend(syntax.blocks(node))


def _event(number: int, leaves: bool, beside: ast.AST) -> ast.stmt:
    return _plus(native.event_value(number, leaves), beside)


def _plus(value: float, beside: ast.AST) -> ast.stmt:
    """On a line that runs at that moment anyway, so that a debugger or a coverage tool sees the lines as they were."""
    module = syntax.parse(_EVENT.format(value).encode(), "")
    assert module
    for node in syntax.walk(module.body[0]):
        for start, end in (("lineno", "end_lineno"), ("col_offset", "end_col_offset")):
            if hasattr(node, start):
                setattr(node, start, getattr(beside, start))
                setattr(node, end, getattr(beside, start))
    return module.body[0]
