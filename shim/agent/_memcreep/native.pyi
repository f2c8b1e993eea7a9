"""The shim's functions, from `shim/src/agent/functions.rs`. Structured values go in as JSON."""

from collections.abc import Callable
from types import CodeType
from typing import TypeVar

_A = TypeVar("_A")
_R = TypeVar("_R")

def source(file: str, /) -> str | None:
    """The text of one of the agent's files."""

def source_names() -> str:
    """The names that `source` knows, with spaces between them."""

def enter(function: Callable[[_A], _R], argument: _A, /) -> _R | None:
    """The door into the agent. Gives None in place of any exception that is the agent's own."""

def start(
    describe: Callable[[None], None],
    search: Callable[[None], tuple[bytes, bool]],
    gc: object,
    disable: object,
    objects: bool,
    /,
) -> str | None:
    """Hands over the agent's callbacks, and records small objects if `objects`. Returns the requested loop."""

def read_stacks(prepare_script: Callable[[CodeType], CodeType], function: str, line: int, /) -> int:
    """Starts reading Python stacks, provided that the caller's frame reads as that function and line."""

def stop() -> None:
    """Writes what is left, and stops reading stacks."""

def after_fork() -> None:
    """Leaves small objects alone until this child takes a snapshot, as most workers never do."""

def note(text: bytes, /) -> None:
    """Tells the report's reader about a limit of this recording."""

def report(facts: bytes, /) -> None:
    """Gives the standard library's folder and the packages' versions."""

def add_landmarks(landmarks: bytes, /) -> None:
    """Gives a framework's `optimizers` and `workers`."""

def add_loop(description: bytes, /) -> int:
    """Registers a loop, and gives its number."""

def add_event(loop: int, leaves: bool, code: CodeType, offset: int, /) -> None:
    """Says that at this place an iteration of that loop begins, or the loop is left."""

def forget_events(code: CodeType, /) -> None:
    """Drops the events of any earlier code at the same address."""

def event_value(loop: int, leaves: bool, /) -> float:
    """A number whose unary plus says the same."""

def on_instruction(code: CodeType, offset: int, /) -> object: ...
def on_start(code: CodeType, offset: int, /) -> object: ...
def on_return(code: CodeType, offset: int, value: object, /) -> object: ...
def mark(label: bytes, /) -> None: ...
def mark_cell(label: bytes, /) -> None:
    """Marks the start of a notebook's cell."""

def run_folder() -> bytes | None:
    """The folder that this process records in, or nothing once recording has stopped."""

def begin_trial(run: bytes, /) -> int:
    """Starts a series that is recorded as a run of its own, in that folder. Returns 0 inside another trial."""

def mark_trial(is_last: bool, /) -> None: ...
def end_trial(completed: bool, /) -> None: ...

# The rest is for a searching process.

def attributes(value: object, /) -> dict[object, object] | None:
    """An object's dictionary, without running any code of its class."""

def claim(holder: int, value: object, owns_small: bool, /) -> None:
    """Gives a holder the recorded blocks that an object lives in or points at."""

def claim_buffer(holder: int, address: int, /) -> None:
    """Gives a holder the recorded block around an address."""

def claim_behind(holder: int, value: object, size: int, /) -> None:
    """Gives a holder the nearest recorded block of that size that native pointers lead to from an object."""

def claimed() -> str:
    """Lines of holder, site and bytes."""

def lingering() -> tuple[int, int, int]:
    """Lingering bytes: with no holder in blocks that an object could own, with none in small native ones, with one."""
