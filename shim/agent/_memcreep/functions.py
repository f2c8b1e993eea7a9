"""Finds the functions of modules that are already loaded.

Other threads may be running, so each dictionary is copied in one step before it is read. No code of the job's is run.
"""

from __future__ import annotations

import sys

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FunctionType
    from typing import Any

_FUNCTION = type(lambda: 0)
# A function is found through this many classes and decorators.
_MOST_DEPTH = 4


def variables_of(module: str) -> dict[Any, Any]:
    return native.attributes(sys.modules.get(module)) or {}


def among(values: list[Any], depth: int = _MOST_DEPTH) -> list[FunctionType]:
    """The functions among these values, those that they wrap, and these classes' methods."""
    functions: list[Any] = []
    inner = []
    for value in values:
        if type(value) is _FUNCTION:
            functions.append(value)
            inner.append(value.__dict__.get("__wrapped__"))
        elif type(value) is staticmethod or type(value) is classmethod:
            inner.append(value.__func__)
        elif issubclass(type(value), type):
            inner.extend(vars(type)["__dict__"].__get__(value).copy().values())
    return functions + among(inner, depth - 1) if inner and depth else functions


def of_file(file: str) -> list[FunctionType]:
    modules = [native.attributes(module) or {} for module in list(sys.modules.values())]
    own = [
        variables for variables in modules if type(variables.get("__file__")) is str and variables["__file__"] == file
    ]
    found = among([value for variables in own for value in list(variables.values())])
    return list(dict.fromkeys(function for function in found if function.__code__.co_filename == file))


def running() -> list[tuple[CodeType, dict[str, Any]]]:
    """The code and the globals of every frame of every thread.

    This function's own frame is among them. Left in a variable, it would make a cycle that keeps the job's frames, and
    their variables, alive until the next collection.
    """
    found, frames = [], list(sys._current_frames().values())
    try:
        while frames:
            found.append((frames[-1].f_code, frames[-1].f_globals))
            frames[-1:] = filter(None, [frames[-1].f_back])
    finally:
        frames.clear()
    return found
