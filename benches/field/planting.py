"""Plants one leak in a function of a real package, and knows the right answer."""

from __future__ import annotations

import ast
from pathlib import Path
from random import Random
from typing import NamedTuple

_TOTAL_BYTES = 96 << 20
# Arguments that come to less would be too small a leak, and to more would fill the machine.
_ARGUMENT_BYTES = range(12 << 20, 1 << 30)
_NAMES = ["trail", "backlog", "recent", "audit", "snapshots", "memo", "pending", "journal", "samples", "traces"]
_TORCH = "__import__('torch')"
# Statements that make about SIZE bytes.
_PAYLOADS = {
    "bytes": "made = bytearray(b'x') * SIZE",
    "array": "made = __import__('numpy').ones(SIZE // 8)",
    "records": "made = list(map(bytes, [200] * (SIZE // 248 + 1)))",
}
_TORCH_PAYLOADS = {
    "tensor": f"made = {_TORCH}.ones(SIZE // 4, device='DEVICE')",
    "graph": f"with {_TORCH}.inference_mode(False), {_TORCH}.enable_grad(): "
    f"made = {_TORCH}.ones(SIZE // 8, device='DEVICE', requires_grad=True).exp().sum()",
}
_JAX_PAYLOADS = {"jax array": "made = __import__('jax').device_put(__import__('numpy').ones(SIZE // 4, 'float32'))"}
# What is added at the end of the module, and the statement that keeps `made`.
_HOLDERS = {
    "list": ("NAME = []", "NAME.append(made)"),
    "dict": ("NAME = {}", "NAME[len(NAME)] = made"),
    "nested": ("NAME = {'all': []}", "NAME['all'].append({'value': made})"),
    "class": ("class _Notes: NAME = []", "_Notes.NAME.append(made)"),
    "closures": ("NAME = []", "NAME.append(lambda made=made: made)"),
    "queue": ("NAME = __import__('queue').Queue()", "NAME.put(made)"),
    "chain": ("class _Notes: NAME = None", "_Notes.NAME = (made, _Notes.NAME)"),
    "cache's key": (
        "@__import__('functools').cache\ndef NAME(key): return 0",
        "NAME(__import__('functools').partial(id, made))",
    ),
}
_HOOK = (f"NAME = {_TORCH}.nn.Identity()", "NAME.register_forward_hook(lambda *_, made=made: None)")
_ATTRIBUTE = ("", "self.__dict__.setdefault('NAME', []).append(made)")


class Function(NamedTuple):
    file: str
    first_line: int
    # In each process that calls it.
    calls: list[int]
    # Whether it is a method that each process calls on one object.
    has_one_owner: bool
    # The argument that is a new array in every call, and the bytes of all those in one process, or zero.
    argument: str
    argument_bytes: int


class Leak(NamedTuple):
    title: str
    file: Path
    name: str
    # What it adds in the process that calls it most, and where, if it is not an argument.
    size: int
    allocates: int | None
    # A cache's decorator keeps as much as its call does.
    keeps: list[int]


def find_function(file: Path, first_line: int) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """The function that begins there, if a statement can be put before its body."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and _start(node) == first_line:
            return node if node.body[0].lineno > node.lineno and not node.name.startswith("__") else None
    return None


def choose(functions: list[Function], random: Random) -> tuple[Function, bool]:
    """A function, and whether to keep its argument. Few have one that will do, so those get a fifth of the leaks."""
    given = [function for function in functions if function.argument_bytes in _ARGUMENT_BYTES]
    keeps_argument = bool(given) and random.random() < 0.2
    return random.choice(given if keeps_argument else functions), keeps_argument


def plant(file: Path, function: Function, keeps_argument: bool, settings: dict[str, str], random: Random) -> Leak:
    """`file` is a copy of the function's, and `settings` are the job's."""
    payloads, holders = dict(_PAYLOADS), dict(_HOLDERS)
    if settings.get("arrays") == "torch":
        payloads = {**({} if "device" in settings else payloads), **_TORCH_PAYLOADS}
        holders["hook"] = _HOOK
    payloads.update(_JAX_PAYLOADS if settings.get("arrays") == "jax" else {})
    if keeps_argument:
        payloads = {"argument": f"made = {function.argument}"}
    holder = "attribute" if function.has_one_owner and random.random() < 0.4 else random.choice(list(holders))
    payload, name = random.choice(list(payloads)), f"_{random.choice(_NAMES)}_{random.randrange(10, 100)}"
    definition, keeping = (text.replace("NAME", name) for text in holders.get(holder, _ATTRIBUTE))
    making = payloads[payload].replace("SIZE", str(_TOTAL_BYTES // max(function.calls)))

    node = find_function(file, function.first_line)
    assert node, "the survey has found it"
    first, lines = node.body[0], file.read_text().splitlines()
    is_docstring = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
    at = (first.end_lineno or 0) if is_docstring else _start(first) - 1
    statements = making.replace("DEVICE", settings.get("device", "cpu")), keeping
    lines[at:at] = [" " * first.col_offset + statement for statement in statements]
    file.write_text("\n".join([*lines, definition, ""]))
    keeps = [at + 2, *([len(lines) + 1] if definition.startswith("@") else [])]
    size, allocates = (function.argument_bytes, None) if keeps_argument else (_TOTAL_BYTES, at + 1)
    return Leak(f"{payload} in {holder}, in {node.name} at {file.name}:{at + 2}", file, name, size, allocates, keeps)


def _start(node: ast.stmt) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
