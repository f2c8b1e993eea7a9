"""Has the interpreter report the job's loops to the shim, as each file is loaded.

A short command that runs only the standard library has nothing to watch, so what reads source is imported late.
"""

from __future__ import annotations

import sys
import time
from _frozen_importlib_external import SourceFileLoader

from _memcreep import frameworks, native, project
from _memcreep.origins import is_installed, is_users, patched_copy, read_source

if sys.version_info >= (3, 12):
    # It keeps the functions of `sys.monitoring` as they are before the job can patch them.
    from _memcreep.loops import tool  # noqa: F401

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Callable
    from types import CodeType
    from typing import Any, TypeVar

    from _memcreep.loops.candidates import Loop
    from _memcreep.loops.request import Request

    _R = TypeVar("_R")

# After this much parsing, a large code base is searched only in the files that speak of training.
_GENEROUS_SECONDS = 0.2
_TRAINING_WORDS = (b"epoch", b"episode", b".backward(", b"_step(")


def _parse_request(text: str) -> Request | None:
    from _memcreep.loops import request

    return request.Request.parse(text)


def _method() -> Any:
    """The module that has this version of Python report a loop."""
    if sys.version_info >= (3, 12):
        from _memcreep.loops import monitoring as method
    else:
        from _memcreep.loops import insertion as method
    return method


def _may_repeat(source: bytes) -> bool:
    return b"for " in source or b"while" in source or b"def " in source


def _has_trainer(codes: list[CodeType]) -> bool:
    from _memcreep.loops import candidates

    return any(map(candidates.is_trainer, codes))


class Watcher:
    def __init__(self, requested: str | None) -> None:
        self._request = _parse_request(requested) if requested else None
        self._seconds = 0.0
        self._watches_runpy = False
        if requested and not self._request:
            native.note(f"The requested loop {requested!r} was ignored: expected FILE:LINE.".encode())

    def prepare_script(self, code: CodeType) -> CodeType:
        """The code to run in place of the main script's."""
        # Python 3.7 sets it after the agent has copied `sys`.
        arguments = getattr(sys.modules["sys"], "argv", [""])
        if arguments[0] == "-c" and code.co_filename == "<string>":
            words = (read_source("/proc/self/cmdline") or b"").split(b"\0")[:-1]
            program = words[-len(arguments)] if len(words) > len(arguments) else b""
            is_wanted = program and not project.meet_typed(program) and _may_repeat(program)
            return self._instrument(code, program) if is_wanted else code
        project.meet_script(code.co_filename)
        # A program that embeds Python may run a file outside `__main__`, which is where the new code would run.
        if code.co_filename == (native.attributes(sys.modules.get("__main__")) or {}).get("__file__"):
            return self._prepare(code, is_script=True)
        return code

    def watch_imports(self) -> None:
        """Code is changed only after the loader has cached it, so bytecode files stay as they would be."""
        original = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            code = original(loader, fullname)
            return code and (native.enter(self._prepare_module, (fullname, code)) or code)

        # The interpreter hides the import system's frames from a traceback by their file name.
        if sys.version_info >= (3, 8):
            get_code.__code__ = get_code.__code__.replace(co_filename=original.__code__.co_filename)
        SourceFileLoader.get_code = get_code  # type: ignore[assignment,method-assign]

    def _prepare_module(self, module: tuple[str, CodeType]) -> CodeType:
        name, code = module
        self._watch_runpy()
        package = name.partition(".")[0] if type(name) is str else ""
        frameworks.meet(package)
        if package and name in frameworks.before_import:
            frameworks.before_import.pop(name)()
        project.meet_module(package, code.co_filename)
        return self._prepare(code, is_script=False)

    def _watch_runpy(self) -> None:
        """`runpy.run_path` compiles by itself. It is how a spawned process loads the main script."""
        runpy: Any = sys.modules.get("runpy")
        if self._watches_runpy or not hasattr(runpy, "_get_code_from_file"):
            return
        self._watches_runpy = True
        original = runpy._get_code_from_file

        def get_code_from_file(*arguments: object) -> object:
            found = original(*arguments)
            return native.enter(prepare, found) or found

        def prepare(found: Any) -> object:
            code = found[0] if isinstance(found, tuple) else found
            project.meet_script(code.co_filename)
            code = self._prepare(code, is_script=True)
            return (code, *found[1:]) if isinstance(found, tuple) else code

        runpy._get_code_from_file = get_code_from_file

    def _prepare(self, code: CodeType, is_script: bool) -> CodeType:
        if patched_copy(code.co_filename):
            from _memcreep import patched

            code = patched.code_for(code)
        code = self._watch_loops(code, is_script)
        if is_users(code.co_filename):
            _method().watch_lines(code)
        return code

    def _watch_loops(self, code: CodeType, is_script: bool) -> CodeType:
        source = self.source_to_search([code], is_script)
        return self._instrument(code, source) if source else code

    def source_to_search(self, codes: list[CodeType], is_script: bool) -> bytes | None:
        """The source of the file that this code is from, if it may have a loop to watch."""
        file = codes[0].co_filename
        if self._request:
            wanted = self._request.matches(file)
        else:
            wanted = is_script or is_users(file) or is_installed(file) and _has_trainer(codes)
        source = read_source(file) if wanted else None
        if not source or not _may_repeat(source):
            return None
        if self._seconds > _GENEROUS_SECONDS and not (is_script or any(word in source for word in _TRAINING_WORDS)):
            return None
        return source

    def with_loops(self, source: bytes, file: str, use: Callable[[ast.Module, list[Loop]], _R]) -> _R | None:
        from _memcreep import syntax
        from _memcreep.loops.candidates import find_loops

        began = time.thread_time()
        tree = syntax.parse(source, file)
        try:
            return use(tree, find_loops(tree, source, file, self._request)) if tree else None
        finally:
            self._seconds += time.thread_time() - began

    def _instrument(self, code: CodeType, source: bytes) -> CodeType:
        instrument = _method().instrument
        return (
            self.with_loops(source, code.co_filename, lambda tree, found: instrument(code, tree, source, found)) or code
        )
