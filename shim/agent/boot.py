"""Runs as the built-in module `sitecustomize`: starts the agent, then gives way to the real `sitecustomize`.

The job may patch anything: `open`, `__import__`, `os.stat`, `time.thread_time`, `sys.meta_path`. So the agent has a
copy of the built-ins, and an `import` of its own that gives copies of the interpreter's modules as they were at the
start. Its modules are not in `sys.modules`.

After `memcreep attach` it is no module at all, and the shim calls `call_late`.
"""

import marshal
import posix
import sys
from _frozen_importlib import BuiltinImporter, ModuleSpec, module_from_spec
from _imp import create_builtin, exec_builtin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, ModuleType
    from typing import Any

    from _memcreep import native

    is_late: object
else:
    ModuleType = type(sys)

# All are built in, or loaded before this runs.
_COPIED = ("_frozen_importlib_external", "_warnings", "_weakref", "atexit", "gc", "posix", "sys", "time")
_AST = ModuleSpec("_ast", None)
# Importing `__future__` would cost time and show in `sys.modules`, so the feature's flag is passed instead.
_POSTPONED_ANNOTATIONS = 0x1000000 if sys.version_info >= (3, 8) else 0x100000

_builtins: "dict[str, Any]" = globals()["__builtins__"]
_usual_import = __import__
_loaded: "dict[str, ModuleType]" = {}


def compile_own(file: str) -> "CodeType":
    source = (native.source(file) or "").replace("from __future__ import annotations", "", 1)
    code: CodeType = compile(source, f"<memcreep>/{file}.py", "exec", _POSTPONED_ANNOTATIONS, True, 0)
    return code


def store_bytecode(path: bytes) -> None:
    """Compiling the agent takes longer than most searches, so the first process of each Python does it for all."""
    parts = [marshal.dumps(compile_own(file)) for file in native.source_names().split()]
    offsets = [4 * (len(parts) + 1)]
    for part in parts:
        offsets.append(offsets[-1] + len(part))
    draft = b"%s.%s" % (path, posix.urandom(8).hex().encode())
    try:
        try:
            with open(draft, "xb") as stored:
                stored.write(b"".join([offset.to_bytes(4, "little") for offset in offsets] + parts))
            posix.rename(draft, path)
        except OSError:
            posix.unlink(draft)
    except OSError:
        pass


def execute(file: str, module: ModuleType) -> None:
    vars(module)["__builtins__"] = _builtins
    native.run_code(native.stored_code(file) or compile_own(file), vars(module))


def load(name: str) -> "ModuleType | None":
    file = name.replace(".", "/")
    if name not in _loaded and name == "_ast":
        # Making its classes takes over a millisecond, which a process that has no source to read is spared.
        module = create_builtin(_AST)
        exec_builtin(module)
        _loaded.setdefault(name, module)
    elif name not in _loaded and native.source(f"{file}/__init__") is not None:
        # Its own modules import from it.
        execute(f"{file}/__init__", _loaded.setdefault(name, ModuleType(name)))
    elif name not in _loaded and native.source(file) is not None:
        # Another thread must not see it before it is whole.
        module = ModuleType(name)
        execute(file, module)
        _loaded.setdefault(name, module)
    return _loaded.get(name)


def private_import(
    name: str, variables: "Any" = None, local: "Any" = None, names: "Sequence[str]" = (), level: int = 0
) -> object:
    module = load(name)
    if module is None:
        # Native code imports through the built-ins of whoever called it.
        return _usual_import(name, variables, local, names, level)
    for inner in names or ():
        if inner not in vars(module) and load(f"{name}.{inner}"):
            setattr(module, inner, load(f"{name}.{inner}"))
    return module


class StandInFinder:
    """Serves `memcreep` to a program that lacks the package. It comes last, so an installed one wins."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        return ModuleSpec(name, self) if name == "memcreep" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        execute("_memcreep/public", module)

    def invalidate_caches(self) -> None:
        pass


def prepare() -> None:
    posix.register_at_fork(after_in_child=native.after_fork)
    for name in _COPIED:
        _loaded[name] = ModuleType(name)
        vars(_loaded[name]).update(vars(_usual_import(name)))
    _loaded["_memcreep.native"] = native
    _builtins["__import__"] = private_import
    from _memcreep.start import hear_of_exit

    hear_of_exit()


def start_agent(_: None) -> None:
    path = native.missing_bytecode()
    if path:
        store_bytecode(path)
    prepare()
    # The `memcreep` package looks for it there.
    sys.modules["_memcreep.native"] = native
    sys.meta_path.append(StandInFinder())
    from _memcreep.start import start

    start()


def call_late(words: "tuple[Any, ...]") -> None:
    """Calls the function of `late.py` that the first word names."""
    if not _loaded:
        prepare()
    try:
        getattr(load("_memcreep.late"), words[0])(*words[1:])
    finally:
        # What the agent's modules remember is about this recording.
        for name in list(_loaded) if words[0] == "end" else ():
            if name not in (*_COPIED, "_memcreep.native"):
                del _loaded[name]


def import_real_sitecustomize() -> None:
    name = "sitecustomize"
    for finder in sys.meta_path:
        spec = finder is not BuiltinImporter and hasattr(finder, "find_spec") and finder.find_spec(name, None)
        if spec and spec.loader:
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
            return
    raise ModuleNotFoundError(f"No module named {name!r}", name=name)


if is_late is None:  # noqa: F821
    if native is not None:
        native.enter(start_agent, None)
    import_real_sitecustomize()
