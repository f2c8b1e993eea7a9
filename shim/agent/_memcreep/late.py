"""Finds the loops of a job that was running before the agent was: in its frames, and in its modules' functions.

It runs on a thread of the shim's, beside the job's own. So it copies each dictionary in one step before it reads it.
"""

from __future__ import annotations

import sys

from _memcreep import frameworks, functions, native, origins, project, start, syntax

if sys.version_info >= (3, 12):
    from _memcreep.loops.monitoring import let_go, watch_functions, watch_loops
else:
    from _memcreep.loops.tracing import let_go, watch_functions, watch_loops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

    from _memcreep.loops import Watcher

_watcher: Watcher | None = None
_files: set[str] = set()
_modules: set[str] = set()
# The shim knows code by its address.
_watched: list[CodeType] = []


def begin(started: float, mine: bytes) -> None:
    global _watcher
    origins.STARTED.append(started)
    is_tracing: Any = functions.variables_of("_tracemalloc").get("is_tracing")
    _watcher = start.connect(mine, bool(is_tracing and is_tracing()))
    main = functions.variables_of("__main__")
    project.meet_script(str(main.get("__file__")))
    project.meet_command(str((native.attributes(main.get("__spec__")) or {}).get("name")).partition(".")[0])


def look() -> None:
    """Watches the files that are new since the last look, the running ones first."""
    found: dict[str, tuple[list[CodeType], dict[Any, Any]]] = {}
    modules = _new_modules()
    for code, variables in functions.running():
        if code.co_filename not in _files:
            found.setdefault(code.co_filename, ([], variables))[0].append(code)
    for file, variables in modules:
        if origins.is_users(file) and file not in _files:
            found.setdefault(file, ([], variables))
    _files.update(found)
    for file, (running, variables) in found.items():
        if not file.startswith("<memcreep>"):
            _watch(file, running, variables)


def end() -> None:
    let_go(_watched)


def _new_modules() -> list[tuple[str, dict[Any, Any]]]:
    new = []
    for name in [name for name in list(sys.modules) if type(name) is str and name not in _modules]:
        _modules.add(name)
        variables = functions.variables_of(name)
        file = variables.get("__file__")
        if type(file) is str:
            frameworks.meet(name.partition(".")[0])
            project.meet_module(name.partition(".")[0], file)
            new.append((file, variables))
    return new


def _watch(file: str, running: list[CodeType], variables: dict[Any, Any]) -> None:
    defined = [function.__code__ for function in functions.among(list(variables.values()))]
    outer = [code for code in running + defined if code.co_filename == file]
    codes = list({id(inner): inner for code in outer for inner in syntax.codes(code)}.values())
    if not (_watcher and codes):
        return
    source = _watcher.source_to_search(codes, variables is functions.variables_of("__main__"))
    if source or origins.is_users(file):
        _watched.extend(codes)
    if source:
        _watcher.with_loops(source, file, lambda _, loops: watch_loops(codes, loops))
    if origins.is_users(file):
        watch_functions(codes)
        if running and origins.is_changed(file):
            name = origins.base_name(file)
            native.note(f"{name} has changed since the job started, so its loops were not looked for.".encode())
