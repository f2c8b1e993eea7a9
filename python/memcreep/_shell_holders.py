"""Estimates what IPython keeps that no variable of the user's does. It need not grow to fill a card."""

from __future__ import annotations

import gc
import sys
from types import FunctionType, ModuleType
from typing import Any

_LEAST_BYTES = 1 << 20
_MOST_OBJECTS = 2_000_000
_MOST_ROWS = 8


def describe(shell: Any) -> str:
    variables = shell.user_ns
    results = variables.get("_oh", {})
    # Namespaces lead everywhere.
    seen: dict[int, object] = {id(value): value for value in (variables, results, shell, shell.user_ns_hidden)}
    seen.update((id(vars(module)), None) for module in list(sys.modules.values()) if type(module) is ModuleType)
    hidden = shell.user_ns_hidden
    _weigh([value for name, value in variables.items() if name not in hidden or hidden[name] is not value], seen)

    rows = []
    for number, value in list(results.items()):
        aliases = [name for name in ("_", "__", "___") if variables.get(name) is value]
        rows.append((_weigh([value], seen), " and ".join([f"Out[{number}]", *aliases]), "%reset -f out frees it"))
    rows += [(_weigh([variables.get(name)], seen), name, "later results replace it") for name in ("_", "__", "___")]
    frames, entry = [], getattr(sys, "last_traceback", None)
    while entry:
        frames.append(entry.tb_frame)
        entry = entry.tb_next
    held = [value for frame in frames if frame.f_code.co_name != "<module>" for value in frame.f_locals.values()]
    rows.append((_weigh(held, seen), "the last traceback", "the next error replaces it"))

    if len(seen) >= _MOST_OBJECTS:
        return "  The notebook has too many objects to weigh what IPython keeps.\n"
    large = sorted((row for row in rows if row[0] >= _LEAST_BYTES), reverse=True)
    lines = [f"    {name:<22}about {size / 2**20:,.0f} MiB   ({fix})\n" for size, name, fix in large[:_MOST_ROWS]]
    rest = [size for size, _, _ in large[_MOST_ROWS:]]
    if rest:
        lines.append(f"    {f'{len(rest)} more':<22}about {sum(rest) / 2**20:,.0f} MiB\n")
    return "  Kept only by IPython:\n" + "".join(lines) if lines else ""


def _weigh(queue: list[Any], seen: dict[int, object]) -> int:
    """The bytes of the objects that these lead to, and that have not been counted yet."""
    total = 0
    while queue and len(seen) < _MOST_OBJECTS:
        value = queue.pop()
        if id(value) in seen or issubclass(type(value), (type, ModuleType, FunctionType)):
            continue
        seen[id(value)] = value
        queue += gc.get_referents(value)
        try:
            total += _own_bytes(value, queue, seen)
        except Exception:  # A tensor without storage, or an object in an odd state.
            continue
    return total


def _own_bytes(value: Any, queue: list[Any], seen: dict[int, object]) -> int:
    kind = type(value)
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        storage = value.untyped_storage() if hasattr(value, "untyped_storage") else value.storage()
        # Views share a storage. Its address is negated so as not to meet an object's id.
        is_new = -storage.data_ptr() not in seen
        seen[-storage.data_ptr()] = None
        return int(storage.nbytes()) if is_new else 0
    if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
        queue.append(value.base)
        return int(value.nbytes) if value.base is None else 0
    # Another class's own measure may include its parts, or run any code.
    return sys.getsizeof(value) if kind.__module__ in ("builtins", "array", "collections") else object.__sizeof__(value)
