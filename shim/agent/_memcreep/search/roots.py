"""Where a search starts: variables, modules, and at last the objects that nothing reaches."""

from __future__ import annotations

import gc
import sys

from _memcreep import native
from _memcreep.origins import base_name, is_users
from _memcreep.search import kinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from _memcreep.search.walk import Walk


def running_frames() -> list[FrameType]:
    """The frames of every thread, each thread's outermost first."""
    frames: list[FrameType] = []
    for innermost in sys._current_frames().values():
        stack = []
        frame: FrameType | None = innermost
        while frame:
            stack.append(frame)
            frame = frame.f_back
        frames.extend(frame for frame in reversed(stack) if not frame.f_code.co_filename.startswith("<memcreep>"))
    # When an exception has ended the job, only its traceback has the loop's variables.
    entry = None if _is_notebook(_main_variables()) else _variables("sys").get("last_traceback")
    while kinds.short_name(type(entry)) == "traceback" and entry is not None:
        frames.append(entry.tb_frame)
        entry = entry.tb_next
    return frames


def users_modules() -> list[tuple[str, object]]:
    files = ((name, module, kinds.file_of(module)) for name, module in _modules())
    return [(name, module) for name, module, file in files if name == "__main__" or file and is_users(file)]


def user_files(frames: list[FrameType], modules: list[tuple[str, object]]) -> list[str]:
    files = [frame.f_code.co_filename for frame in frames] + [kinds.file_of(module) for _, module in modules]
    if _is_notebook(_main_variables()):
        files += reversed([file for file in _variables("linecache").get("cache", ()) if "/ipykernel_" in file])
    return [file for file in dict.fromkeys(files) if file.endswith(".py") and is_users(file)]


def offer_users(walk: Walk, frames: list[FrameType], modules: list[tuple[str, object]]) -> None:
    # A module's dictionary is a root, however it is reached.
    for namespace in [sys.modules, *(native.attributes(module) for module in list(sys.modules.values()))]:
        walk.seen[id(namespace)] = namespace
    for frame in frames:
        walk.seen[id(frame)] = frame
    for name, module in modules:
        _offer_module(walk, "user", "" if name in ("__main__", "__mp_main__") else name, module)
    for frame in frames:
        if is_users(frame.f_code.co_filename):
            _offer_locals(walk, "user", frame)
    if _is_notebook(_main_variables()):
        _offer_notebook(walk)
    walk.run()
    for frame in frames:
        if is_users(frame.f_code.co_filename):
            _offer_iterators(walk, frame)
    walk.run()


def _offer_iterators(walk: Walk, frame: FrameType) -> None:
    """No variable holds the generator that a `for` loop reads."""
    code = frame.f_code
    # From 3.11 a parameter that is captured has one place, and not two.
    cells = set(code.co_cellvars) - set(code.co_varnames) if sys.version_info >= (3, 11) else code.co_cellvars
    for value in native.iterators_in(frame, code.co_nlocals + len(cells) + len(code.co_freevars), code.co_stacksize):
        if any("__next__" in kinds.namespace(base) for base in kinds.bases(type(value))):
            walk.offer_root(value, "user", ("iterator", code.co_name))


def _offer_notebook(walk: Walk) -> None:
    """What IPython keeps comes after the user's variables: clearing it frees only what they do not hold."""
    variables, system = _main_variables(), _variables("sys")
    kept = [("", "Out", variables["_oh"]), *(("", name, variables.get(name)) for name in ("_", "__", "___"))]
    kept += [("sys", name, system.get(name)) for name in ("last_traceback", "last_value")]
    # A traceback starts in the shell's own frames, which lead to everything.
    entry = system.get("last_traceback")
    while entry is not None and kinds.short_name(type(entry)) == "traceback":
        if is_users(entry.tb_frame.f_code.co_filename):
            break
        walk.seen[id(entry.tb_frame)] = entry.tb_frame
        entry = entry.tb_next
    for module, name, value in kept:
        walk.run()
        walk.offer_root(value, "user", ("global", module, name))


def _variables(module: str) -> dict[Any, Any]:
    return native.attributes(sys.modules.get(module)) or {}


def _main_variables() -> dict[Any, Any]:
    return _variables("__main__")


def _is_notebook(variables: dict[Any, Any]) -> bool:
    return "_oh" in variables and "get_ipython" in variables


def _is_ipythons(name: str) -> bool:
    """The shell's own names lead to every result and to the whole kernel."""
    histories = ("In", "Out", "_ih", "_oh", "_dh", "_", "__", "___", "get_ipython", "exit", "quit", "open")
    return name in histories or name.startswith("_") and name[1:].isdigit()


def offer_libraries_frames(walk: Walk, frames: list[FrameType]) -> None:
    for frame in frames:
        _offer_locals(walk, "library", frame)
    walk.run()


def offer_libraries(walk: Walk) -> None:
    walk.in_libraries = True
    for name, module in _modules():
        _offer_module(walk, "library", name, module)
    walk.run()


def walk_unreachable(walk: Walk) -> None:
    """Walks what no variable reaches: first what native code refers to, and then the cycles that are left."""
    if walk.is_stopped:
        return
    ours = set(map(id, gc.get_objects()))
    gc.unfreeze()
    rest = [value for value in gc.get_objects() if id(value) not in walk.seen and id(value) not in ours]
    referred: dict[int, int] = {}
    for referent in map(id, gc.get_referents(*rest)):
        referred[referent] = referred.get(referent, 0) + 1
    # The control has no reference but ours, and so shows how many those are.
    rest.append([])
    outside = [sys.getrefcount(value) - referred.get(id(value), 0) for value in rest]
    for value, count in zip(rest, outside):
        if count > outside[-1]:
            walk.offer_root(value, "native", ("object", kinds.short_name(type(value))))
    walk.run()
    for value in sorted((value for value in rest if id(value) not in walk.seen), key=_recognisability):
        holder = walk.offer_root(value, "garbage", ("object", kinds.short_name(type(value))))
        if holder:
            walk.cycle = (value, holder)
            walk.run()


def _recognisability(value: object) -> int:
    """A cycle is best named after the user's class, and worst after a built-in container."""
    return 0 if kinds.is_users_class(type(value)) else 2 if kinds.module_name(type(value)) == "builtins" else 1


def _modules() -> list[tuple[str, object]]:
    named = [(name, module) for name, module in list(sys.modules.items()) if type(name) is str]
    return sorted(
        (entry for entry in named if not entry[0].startswith("_memcreep")), key=lambda entry: entry[0] != "__main__"
    )


def _offer_module(walk: Walk, root: str, module_name: str, module: object) -> None:
    variables = native.attributes(module) or {}
    in_notebook = root == "user" and _is_notebook(variables)
    for name, value in list(variables.items()):
        if in_notebook and type(name) is str and _is_ipythons(name):
            continue
        if type(name) is str and not (name.startswith("__") and name.endswith("__")):
            holder = walk.offer_root(value, root, ("global", module_name, name))
            if holder:
                holder.scope, holder.mine = (kinds.file_of(module), "<module>", name), root == "user"


def _offer_locals(walk: Walk, root: str, frame: FrameType) -> None:
    code = frame.f_code
    variables = frame.f_locals
    if id(variables) in walk.seen:
        return
    variables = dict(variables)
    owner = kinds.short_name(type(variables["self"])) if "self" in variables else ""
    scope = ("script", base_name(code.co_filename)) if code.co_name == "<module>" else ("local", owner, code.co_name)
    for name, value in variables.items():
        holder = walk.offer_root(value, root, (*scope, str(name)))
        if holder:
            holder.scope, holder.mine = (code.co_filename, code.co_name, name), root == "user"
