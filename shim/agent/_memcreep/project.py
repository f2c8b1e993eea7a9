"""Finds the user's own code where it is installed: the package that the command runs, and what `--mine` names."""

from __future__ import annotations

import sys

from _memcreep import origins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

# These run other people's code, so being the command does not make them the user's. So too `jupyter_core` and the like.
_LAUNCHERS = tuple(
    "IPython _pytest accelerate celery colossalai coverage dask debugpy deepspeed distributed fastapi flask gradio "
    "granian gunicorn horovod hypercorn ipykernel jupyter kernprof lightning line_profiler marimo memcreep memray "
    "mlflow mpi4py nbclient nbconvert notebook papermill pip py_spy pydevd pyinstrument pytest pytorch_lightning ray "
    "scalene streamlit submitit tensorboard tensorflow torch uvicorn viztracer wandb".split()
)
_LONGEST_CONSOLE_SCRIPT = 1024

_met: set[str] = set()
_of_script: list[str] = []


def start(mine: bytes) -> None:
    for path in mine.decode(errors="replace").split(":"):
        if path:
            origins.add_mine(path.rstrip("/"))


def meet_script(file: str) -> None:
    source = origins.base_name(origins.folder_of(file)) == "bin" and origins.read_source(file) or b""
    if 0 < len(source) <= _LONGEST_CONSOLE_SCRIPT:
        from _memcreep import console_script

        package = console_script.package_run_by(source, file)
        if package:
            origins.add_launcher(file)
            _of_script.append(package)


def meet_typed(program: bytes) -> bool:
    """Hears what `python -c` was given. Gives whether that is how `multiprocessing` starts a new interpreter."""
    is_spawned = program.replace(b"import sys; ", b"", 1).startswith(b"from multiprocess") and b"\n" not in program
    if is_spawned and b"main(" in program:
        origins.add_launcher("<string>")
    return not origins.is_users("<string>")


def meet_command(package: str) -> None:
    """Hears which package `python -m` has run."""
    _of_script.append(package)


def meet_module(package: str, file: str) -> None:
    """Hears that the job is about to run a file of a top-level package."""
    if package in _met:
        return
    _met.add(package)
    folder = origins.installed_package(file)
    is_launcher = any(package == name or package.startswith(f"{name}_") for name in _LAUNCHERS)
    if folder and not is_launcher and (package in _of_script or package in _run_as_modules()):
        head, _, tail = file.rpartition(f"-packages/{folder}")
        origins.add_mine(f"{head}-packages/{folder}" if tail.startswith("/") else file)


def _run_as_modules() -> list[str]:
    """`python -m` finds its module through `runpy`. So do a spawned process, and the `-m` of many launchers."""
    packages = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "_get_module_details" and "runpy" in frame.f_code.co_filename:
            packages.append(str(frame.f_locals.get("mod_name")).partition(".")[0])
        frame = frame.f_back
    return packages
