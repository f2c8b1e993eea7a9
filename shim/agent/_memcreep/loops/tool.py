"""Holds one of the six tool ids of `sys.monitoring`, and gives it up when the job wants it.

A tracer may take any id that would be free without memcreep, and many do not ask first. The interpreter has no id that
is hidden from them. So the functions that take an id are wrapped: ours looks free, and when the job reaches for it our
events move to another.
"""

from __future__ import annotations

import sys
from _weakref import ref

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

# Those that the standard library reserves for nobody come first.
_IDS = (4, 3, 5, 2, 1, 0)
_WRAPPED = ("get_tool", "use_tool_id", "free_tool_id", "clear_tool_id", "register_callback")

# The module's functions as they were.
_real: dict[str, Any] = dict(vars(sys.monitoring))
_wrappers: dict[str, Callable[..., object]] = {}
_CALLBACKS: dict[int, Callable[..., object]] = {
    sys.monitoring.events.INSTRUCTION: native.on_instruction,
    sys.monitoring.events.LINE: native.on_line,
    sys.monitoring.events.PY_START: native.on_start,
    sys.monitoring.events.PY_RETURN: native.on_return,
}

_id: int | None = None
# The code that has events of ours, by its address.
_watched: dict[int, ref[CodeType]] = {}


def claim() -> bool:
    """Whether we have an id."""
    if _id is None:
        _move_to(_free_id())
    if _id is not None and not _wrappers:
        _wrappers.update({name: _wrap(name) for name in _WRAPPED if name in _real})
        vars(sys.monitoring).update(_wrappers)
    return _id is not None


def events_of(code: CodeType) -> int:
    events: int = _real["get_local_events"](_id, code)
    return events


def add_events(code: CodeType, events: int) -> None:
    _watched[id(code)] = ref(code)
    before = events_of(code)
    # The instructions that have run were switched off, and only this switches them on again.
    if before & events:
        _real["set_local_events"](_id, code, before & ~events)
    _real["set_local_events"](_id, code, before | events)


def release() -> None:
    """Leaves the interpreter as it was."""
    _move_to(None)
    module = vars(sys.monitoring)
    module.update({name: _real[name] for name, wrapper in _wrappers.items() if module.get(name) is wrapper})


def note_lack() -> None:
    native.note(b"Some loops were not watched: other tools hold every id of sys.monitoring.")


def _wrap(name: str) -> Callable[..., object]:
    def wrapper(*arguments: object) -> object:
        if arguments and _id is not None and arguments[0] == _id:
            if name == "get_tool":
                return None
            native.enter(_give_way, None)
        return _real[name](*arguments)

    wrapper.__name__ = wrapper.__qualname__ = name
    return wrapper


def _free_id() -> int | None:
    return next((each for each in _IDS if _real["get_tool"](each) is None), None)


def _give_way(_: None) -> None:
    _move_to(_free_id())
    if _id is None:
        note_lack()


def _move_to(new: int | None) -> None:
    global _id
    if new is not None:
        _real["use_tool_id"](new, "memcreep")
        for event, callback in _CALLBACKS.items():
            _real["register_callback"](new, event, callback)
    old, _id = _id, new
    if old is None:
        return
    for code in filter(None, [reference() for reference in list(_watched.values())]):
        events = _real["get_local_events"](old, code)
        _real["set_local_events"](old, code, 0)
        if new is not None:
            _real["set_local_events"](new, code, events)
    for event in _CALLBACKS:
        _real["register_callback"](old, event, None)
    _real["free_tool_id"](old)
