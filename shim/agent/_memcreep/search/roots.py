"""Where a search starts: variables, modules, and at last the objects that nothing reaches."""

from __future__ import annotations

import sys

from _memcreep import native
from _memcreep.origins import base_name, is_installed, is_users
from _memcreep.search import kinds, steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

    from _memcreep.search.steps import Step
    from _memcreep.search.walk import Walk


def running_frames(with_last_error: bool) -> list[FrameType]:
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
    entry = None if is_in_notebook() or not with_last_error else _variables("sys").get("last_traceback")
    while kinds.short_name(type(entry)) == "traceback" and entry is not None:
        frames.append(entry.tb_frame)
        entry = entry.tb_next
    return frames


def user_files(frames: list[FrameType], modules: list[tuple[str, object]]) -> list[str]:
    files = [frame.f_code.co_filename for frame in frames] + [kinds.file_of(module) for _, module in modules]
    if is_in_notebook():
        files += reversed([file for file in _variables("linecache").get("cache", ()) if "/ipykernel_" in file])
    return [file for file in dict.fromkeys(files) if file.endswith(".py") and is_users(file)]


def offer_needed(
    walk: Walk, frames: list[FrameType], modules: list[tuple[str, object]], unused: dict[FrameType, set[str]]
) -> Iterator[None]:
    """An object belongs to the first root that reaches it. At each `yield` the shim walks from those so far.

    The `unused` variables of each frame are left out.
    """
    of_script = {name for frame, names in unused.items() if frame.f_code.co_name == "<module>" for name in names}
    users = dict.fromkeys(frame for frame in frames if is_users(frame.f_code.co_filename))
    for frame in frames:
        native.hide(frame)
    for name, module in modules:
        variables = native.attributes(module) or {}
        if _is_notebook(variables):
            variables = {name: it for name, it in variables.items() if type(name) is str and not _is_ipythons(name)}
        if variables is _main_variables() and of_script:
            variables = {name: it for name, it in variables.items() if name not in of_script}
        native.offer_variables("" if name in ("__main__", "__mp_main__") else name, module, variables)
    for frame in users:
        _offer_locals(walk, "user", frame, unused.get(frame, set()))
    if is_in_notebook():
        yield from _offer_notebook(walk)
    yield
    for frame in frames:
        _offer_stack(walk, "user" if frame in users else "library", frame)
    yield
    for frame in frames:
        if is_installed(frame.f_code.co_filename) and frame not in users:
            _offer_locals(walk, "library", frame, set())
    yield
    native.offer_libraries()
    yield
    # The standard library's threads have names of their own for the insides of a queue or a pool.
    for frame in frames:
        if not is_installed(frame.f_code.co_filename) and frame not in users:
            _offer_locals(walk, "library", frame, set())
    yield


def _offer_stack(walk: Walk, root: str, frame: FrameType) -> None:
    """No variable holds the generator that a `for` loop reads, or the list that a comprehension is building."""
    code = frame.f_code
    # From 3.11 a parameter that is captured has one place, and not two.
    cells = set(code.co_cellvars) - set(code.co_varnames) if sys.version_info >= (3, 11) else code.co_cellvars
    # Before 3.12 a comprehension is a function of its own.
    written_in = frame
    while written_in.f_back and written_in.f_code.co_name in ("<listcomp>", "<dictcomp>", "<setcomp>"):
        written_in = written_in.f_back
    variables, step = code.co_nlocals + len(cells) + len(code.co_freevars), ("unstored", written_in.f_code.co_name)
    for value in native.read_stack(frame, variables, code.co_stacksize, steps.ROOTS.index(root), steps.spell(step)):
        if any("__next__" in kinds.namespace(base) for base in kinds.bases(type(value))):
            walk.offer_root(value, root, ("iterator", code.co_name))


def _offer_notebook(walk: Walk) -> Iterator[None]:
    """What IPython keeps comes after the user's variables: clearing it frees only what they do not hold."""
    variables, system = _main_variables(), _variables("sys")
    kept = [("", "Out", variables["_oh"]), *(("", name, variables.get(name)) for name in ("_", "__", "___"))]
    kept += [("sys", name, system.get(name)) for name in ("last_traceback", "last_value")]
    # A traceback starts in the shell's own frames, which lead to everything.
    entry = system.get("last_traceback")
    while entry is not None and kinds.short_name(type(entry)) == "traceback":
        if is_users(entry.tb_frame.f_code.co_filename):
            break
        native.hide(entry.tb_frame)
        entry = entry.tb_next
    for module, name, value in kept:
        yield
        walk.offer_root(value, "user", ("global", module, name))


def _variables(module: str) -> dict[Any, Any]:
    return native.attributes(sys.modules.get(module)) or {}


def _main_variables() -> dict[Any, Any]:
    return _variables("__main__")


def is_in_notebook() -> bool:
    return _is_notebook(_main_variables())


def _is_notebook(variables: dict[Any, Any]) -> bool:
    return "_oh" in variables and "get_ipython" in variables


def _is_ipythons(name: str) -> bool:
    """The shell's own names lead to every result and to the whole kernel."""
    histories = ("In", "Out", "_ih", "_oh", "_dh", "_", "__", "___", "get_ipython", "exit", "quit", "open")
    return name in histories or name.startswith("_") and name[1:].isdigit()


def step_to(frame: FrameType, name: str) -> Step:
    code, variables = frame.f_code, native.variables_of(frame)
    if code.co_name == "<module>":
        return ("global", "", name) if variables is _main_variables() else ("script", base_name(code.co_filename), name)
    return "local", kinds.short_name(type(variables["self"])) if "self" in variables else "", code.co_name, name


def _offer_locals(walk: Walk, root: str, frame: FrameType, unused: set[str]) -> None:
    code = frame.f_code
    variables = native.variables_of(frame)
    # A module's own frame has its dictionary, which is a root already.
    if not native.hide(variables):
        return
    scope = step_to(frame, "")[:-1]
    for name, value in dict(variables).items():
        holder = None if name in unused else walk.offer_root(value, root, (*scope, str(name)))
        if holder:
            holder.scope, holder.mine = (code.co_filename, code.co_name, name), root == "user"
