"""The shim's functions, from `shim/src/agent/functions.rs`. Structured values go in as JSON."""

from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

_A = TypeVar("_A")
_R = TypeVar("_R")

def source(file: str, /) -> str | None:
    """The text of one of the agent's files."""

def source_names() -> str:
    """The names that `source` knows, with spaces between them."""

def bytecode_folder() -> bytes | None:
    """A folder that only this user and this build of the library write to."""

def enter(function: Callable[[_A], _R], argument: _A, /) -> _R | None:
    """The way into the agent. Gives None in place of any exception that is the agent's own."""

def start(
    describe: Callable[[None], None],
    search: Callable[[None], tuple[bytes]],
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
    """Gives the standard library's folder, the packages' versions and any rank that a framework has."""

def limit_card(ordinal: int, fraction: float, /) -> None:
    """Gives the share of a card that the program has told PyTorch to keep to."""

def settle_refusal(survived: bool, /) -> None:
    """Says whether the job got over the last request for host memory that was refused, if there was one."""

def add_mine(path: bytes, /) -> None:
    """Says that an installed folder or file is the user's code."""

def owner_of(file: bytes, stdlib: bytes, mine: bytes, /) -> str | None:
    """None for the user's code, and otherwise its installed package, if it has one. `mine` has a path on each line."""

def add_known_frames(known_frames: bytes, /) -> None:
    """Gives a framework's `optimizers` and `workers`."""

def add_loop(description: bytes, /) -> int:
    """Registers a loop, and gives its number."""

def add_event(loop: int, leaves: bool, code: CodeType, offset: int, /) -> None:
    """Says that at this place an iteration of that loop begins, or the loop is left."""

def forget_events(code: CodeType, /) -> None:
    """Drops the events of any earlier code at the same address."""

def trace_code(code: CodeType, /) -> None:
    """Before 3.12 and after attaching: has a trace function report this code's lines. The caller keeps it alive."""

def event_value(loop: int, leaves: bool, /) -> float:
    """A number whose unary plus says the same."""

def line_value() -> float:
    """A new number, whose unary plus says that its line has run."""

def on_line(code: CodeType, line: int, /) -> object: ...
def on_instruction(code: CodeType, offset: int, /) -> object: ...
def on_start(code: CodeType, offset: int, /) -> object: ...
def on_return(code: CodeType, offset: int, value: object, /) -> object: ...
def mark(label: bytes, /) -> None: ...
def mark_cell(label: bytes, /) -> None:
    """Marks the start of a notebook's cell."""

def prepare_report() -> None:
    """Starts a holder search, if the cells have grown since the last one."""

def run_folder() -> bytes | None:
    """The folder that this process records in, or nothing once recording has stopped."""

def begin_trial(run: bytes, /) -> int:
    """Starts a series that is recorded as a run of its own, in that folder. Returns 0 inside another trial."""

def mark_trial(is_last: bool, /) -> None: ...
def end_trial(completed: bool, /) -> None: ...

# The rest is for a searching process.

def attributes(value: object, /) -> dict[object, object] | None:
    """An object's dictionary, without running any code of its class."""

def some_referents(base: type, container: object, first: int, stride: int, /) -> list[Any]:
    """A slice of what a container of that built-in type refers to. The other items are not touched."""

def iterators_in(frame: FrameType, variables: int, depth: int, /) -> list[object]:
    """The live objects that may be iterators on a running frame's stack, which follows so many variables."""

def visit(value: object, /) -> None:
    """Says whose the references and claims that follow are. None stands for a variable."""

def refer(value: object, holder: int, /) -> None:
    """Notes a reference to an object. One that is met for the first time has a holder, and any other has -1."""

def claim(holder: int, value: object, owns_small: bool, /) -> None:
    """Gives a holder the recorded blocks that an object lives in or points at."""

def claim_buffer(holder: int, address: int, /) -> None:
    """Gives a holder the recorded block around an address."""

def claim_behind(holder: int, value: object, size: int, /) -> None:
    """Gives a holder the nearest recorded block of that size that native pointers lead to from an object."""

def claimed() -> str:
    """A line for each holder, with commas between: its id, spread, retained share or -1, sharers, and its sites.

    Each site has its id, bytes and ages.
    """

def lingering() -> tuple[int, int, int]:
    """Lingering bytes: with no holder in blocks that an object could own, with none in small native ones, with one."""

def shared_bytes() -> int:
    """The bytes under items that have more references than the walk has met."""

def scan(is_extensions: bytes, /) -> str:
    """Follows pointers to the unclaimed blocks. Takes a digit for each holder, and gives the ids that lead to any."""

def leaked_sites() -> str:
    """After a scan: the sites of the objects that are alive though nothing points to them, and of their buffers."""

def has_copied_pages() -> int:
    """Whether the blocks include a sparse sample of those whose pages this forked process has copied."""

def has_room() -> int:
    """Whether the search may use more memory. Once it may not, the census says so."""

def storage_site(container: object, word: int, /) -> int:
    """The site of the block that this word of a container points at, or -1."""

def stack_of(site: int, /) -> str:
    """Its Python frames, innermost first: lines of a line's number and a file."""

def lines_run(file: str, /) -> str:
    """The numbers of the lines that are known to have run."""
