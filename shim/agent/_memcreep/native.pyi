"""The shim's functions, from `shim/src/agent/functions.rs`. Structured values go in as JSON."""

from collections.abc import Callable
from types import CodeType

def source(file: str, /) -> str | None:
    """The text of one of the agent's files."""

def start(
    describe: Callable[[], None],
    search: Callable[[], tuple[bytes, bool]],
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

def add_loop(description: bytes, code: CodeType | None, offset: int, /) -> int:
    """Registers a loop for `tick_value`, or for `on_instruction` at that place. The code must stay alive."""

def tick_value(loop: int, /) -> float:
    """A number whose unary plus counts one iteration of that loop."""

def on_instruction(code: CodeType, offset: int, /) -> object: ...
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
