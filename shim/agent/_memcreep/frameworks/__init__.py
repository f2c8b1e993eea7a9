"""What the agent knows of each framework: one file each, named for a part of its packages' names.

A file may define any of these, and imports nothing from `search`, as it is loaded when the job imports the framework.

- `OPTIMIZERS`: pairs of a part of a path and a function, which run a backward pass or update weights.
- `WORKERS`: the same, for the main functions of processes that only serve another.
- `LOOPS`: by the end of a file's path, the function and the unit of a training loop whose header names no unit.
- `COMPILERS`: parts of the paths of its compiler, whose loops are never the job's.
- `BEFORE_IMPORT`: by a module's name, a function to call just before that module runs.
- `RANKS`: functions that give this process's rank, once the framework has one.
- `SWITCHES`: the names of calls that turn on a recorder in its native code.
- `POOLS`: functions that give the bytes in use in a pool of its own on the host. They run at each dump.
- `PURPOSES`: by package and class, what the memory under its objects is for. An empty name stands for any class.
- `EVALUATING`: functions that tell from a frame's function and variables whether a model there is evaluating.
- `PROBES`: by package and class, functions that tell a holder search what the collector cannot. See `search/probes.py`.
"""

from __future__ import annotations

from _memcreep import native
from _memcreep.encode import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_FOLDER = "_memcreep/frameworks/"
_NAMES = [
    file[len(_FOLDER) :] for file in native.source_names().split() if file.startswith(_FOLDER) and "__" not in file
]

_met: set[str] = set()
_announced: set[str] = set()
_ranks: list[Callable[[], int | None]] = []
pools: list[Callable[[], int | None]] = []
loops: dict[str, tuple[str, str]] = {}
compilers: list[str] = []
before_import: dict[str, Callable[[], None]] = {}


def meet(package: str) -> None:
    """Hears that the job is importing from a top-level package."""
    if package not in _met:
        _met.add(package)
        for name in _NAMES:
            if name in package and name not in _announced:
                _announced.add(name)
                loops.update(_table(name, "LOOPS"))
                compilers.extend(_table(name, "COMPILERS"))
                _ranks.extend(_table(name, "RANKS"))
                pools.extend(_table(name, "POOLS"))
                before_import.update(_table(name, "BEFORE_IMPORT"))
                native.add_known_frames(
                    encode({key.lower(): list(_table(name, key)) for key in ("OPTIMIZERS", "WORKERS")})
                )


def rank() -> int | None:
    return next((number for number in (ask() for ask in _ranks) if number is not None), None)


def probes() -> dict[Any, Any]:
    return {key: probe for name in _NAMES for key, probe in _table(name, "PROBES").items()}


def switches() -> list[str]:
    return [call for name in _announced for call in _table(name, "SWITCHES")]


def purpose_of(kind: type | None) -> str | None:
    from _memcreep.search import kinds

    table = {key: purpose for name in _NAMES for key, purpose in _table(name, "PURPOSES").items()}
    names = [(kinds.module_name(base).partition(".")[0], kinds.short_name(base)) for base in kinds.bases(kind or type)]
    return next(filter(None, (table.get((package, name)) or table.get((package, "")) for package, name in names)), None)


def is_evaluating(frames: list[FrameType]) -> bool | None:
    """Of the outermost model that is running, if one is."""
    asks = [ask for name in _NAMES for ask in _table(name, "EVALUATING")]
    answers = (ask(frame.f_code.co_name, dict(native.variables_of(frame))) for frame in frames for ask in asks)
    return next((answer for answer in answers if answer is not None), None)


def _table(framework: str, name: str) -> Any:
    return getattr(__import__(f"_memcreep.frameworks.{framework}"), name, {})
