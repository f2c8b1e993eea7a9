"""Reads what a loop waits for: work from another thread or process, or only for time to pass."""

from __future__ import annotations

from _memcreep.syntax import blocks, name_of, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast

    # A statement, with the block that it is in.
    Start = tuple[list[ast.stmt], ast.stmt]
else:
    import _ast as ast

_RECEIVING_CALLS = {"get", "get_nowait", "recv", "recv_bytes", "recv_multipart", "recv_pyobj", "receive", "accept"}
_WAITING_CALLS = {"sleep", "wait", "join", "poll", "select"}
# What a loop calls that only watches others work.
_WATCHING_CALLS = {*_WAITING_CALLS, *"all any done exists is_alive is_set len monotonic print ready time".split()}
_JUMPS = (ast.Break, ast.Continue, ast.Return)


def start_of_serving(loop: ast.AST) -> Start | None:
    """Where a loop that waits for its work has got some. A wait that has timed out never gets that far."""
    if isinstance(loop, ast.For):
        is_iter = isinstance(loop.iter, ast.Call) and name_of(loop.iter) == "iter" and len(loop.iter.args) == 2
        receives = is_iter and any(name_of(node) in _RECEIVING_CALLS for node in walk(loop.iter))
        return (loop.body, loop.body[0]) if receives else None
    if not isinstance(loop, ast.While):
        return None
    has_received = _receives(loop.test)
    for block, node in _in_a_row(loop.body):
        is_guard = isinstance(node, ast.If) and isinstance(node.body[-1], _JUMPS) and not node.orelse
        if has_received and not is_guard:
            return block, node
        has_received = has_received or not any(blocks(node)) and _receives(node)
    return (loop.body, loop.body[0]) if has_received else None


def waits(nodes: list[ast.AST]) -> bool:
    """A string's `join` has an argument."""
    calls = [node for node in nodes if isinstance(node, ast.Call) and name_of(node) in _WAITING_CALLS]
    return any(not (name_of(call) == "join" and call.args) for call in calls)


def only_watches(loop: ast.AST) -> bool:
    """Whether a loop does nothing but wait. If it does so in its body, its test may ask anything."""
    body = [node for block in blocks(loop) for statement in block for node in walk(statement)]
    nodes = body if waits(body) else walk(loop)
    calls = {name_of(node) for node in nodes if isinstance(node, ast.Call)}
    return calls <= _WATCHING_CALLS and not any(
        isinstance(it, (ast.Assign, ast.AugAssign, ast.AnnAssign)) for it in nodes
    )


def _in_a_row(block: list[ast.stmt]) -> list[Start]:
    """The statements that run one after another when nothing is raised."""
    found = []
    for node in block:
        if isinstance(node, (ast.Try, ast.With, ast.AsyncWith)):
            found += _in_a_row(node.body) + _in_a_row(getattr(node, "orelse", []))
        else:
            found.append((block, node))
    return found


def _receives(node: ast.AST) -> bool:
    """A dictionary's `get` has an argument."""
    calls = [inner for inner in walk(node) if isinstance(inner, ast.Call) and isinstance(inner.func, ast.Attribute)]
    return any(name_of(call) in _RECEIVING_CALLS and not (name_of(call) == "get" and call.args) for call in calls)
