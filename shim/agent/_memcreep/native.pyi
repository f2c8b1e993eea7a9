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

def stored_code(file: str, /) -> CodeType | None:
    """One of those files as an earlier process compiled it."""

def run_code(code: CodeType, variables: dict[str, Any], /) -> None:
    """Like `exec`, which an audit hook of the job's may refuse."""

def missing_bytecode() -> bytes | None:
    """The file that `stored_code` reads, if this process should write it. Only this user and this build write there."""

def enter(function: Callable[[_A], _R], argument: _A, /) -> _R | None:
    """The way into the agent. Gives None in place of any exception that is the agent's own."""

def start(
    describe: Callable[[None], None],
    discover: Callable[[tuple[bytes, int]], None],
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

def count_pools(size: int, /) -> None:
    """Gives the bytes in use in libraries' own pools, for the next dump."""

def limit_card(ordinal: int, fraction: float, /) -> None:
    """Gives the share of a card that the program has told PyTorch to keep to."""

def settle_refusal(survived: bool, /) -> None:
    """Says whether the job got over the last request for host memory that was refused, if there was one."""

def add_mine(path: bytes, /) -> None:
    """Says that an installed folder or file is the user's code."""

def add_launcher(file: bytes, /) -> None:
    """Says that a script only starts a package's function, and so is nobody's code."""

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

def take_inventory(when: str, since: int, /) -> bytes | None:
    """Starts one of the blocks from that stamp on, and gives its file. One at the `end` needs `--holders`."""

def new_stamp() -> int:
    """The stamp of the blocks that are allocated from now on."""

def run_folder() -> bytes | None:
    """The folder that this process records in, or nothing once recording has stopped."""

def begin_trial(run: bytes, /) -> int:
    """Starts a series that is recorded as a run of its own, in that folder. Returns 0 inside another trial."""

def mark_trial(is_last: bool, /) -> None: ...
def end_trial(completed: bool, /) -> None: ...
def attributes(value: object, /) -> dict[object, object] | None:
    """An object's dictionary, without running any code of its class."""

# The rest is for a searching process, from `shim/src/agent/walk/functions.rs`. A holder is a number, a root
# its place in `steps.ROOTS`, and a step as `steps.spell` writes it. The walk keeps every object that it is given.

def add_probe(package: str, name: str, probe: Callable[[object, int], bool | None], /) -> None:
    """The probe gets each object of that class with its holder. It gives None unless it has offered every reference."""

def find_modules(modules: object, example: type, /) -> list[str]:
    """Takes `sys.modules` and any class from a `class` statement. Gives the user's modules, the main script first."""

def offer_variables(name: str, module: object, variables: dict[Any, Any], /) -> None:
    """Makes roots of the variables of a module of the user's."""

def offer_libraries() -> None:
    """The same for every module."""

def offer_unreachable() -> None:
    """Has the walk end with the objects that no root has led to."""

def offer_root(value: object, root: int, step: bytes, /) -> int | None:
    """Gives the object's holder, if this is the first path to it."""

def offer(value: object, parent: int, step: bytes, /) -> int | None:
    """The same for a reference of the current object."""

def offer_attributes(value: object, holder: int, /) -> None: ...
def child(parent: int, step: bytes, /) -> int: ...
def meet(value: object, holder: int, is_expanded: bool, /) -> int | None:
    """Like `offer`, but gives the object's node, to `visit`. One that `is_expanded` is left to the caller."""

def visit(node: int, /) -> None:
    """Says whose the references and claims that follow are. Zero stands for the object that is being probed."""

def hide(value: object, /) -> int | None:
    """Keeps the walk out of an object that is a part of another. Gives None if it has met the object before."""

def variables_of(frame: FrameType, /) -> dict[str, Any]:
    """Its `f_locals`. Refreshing those drops their old values, which could run a finaliser, so this keeps them."""

def read_stack(frame: FrameType, variables: int, depth: int, root: int, step: bytes, /) -> list[object]:
    """Reads a running frame's stack of values, which follows so many variables. Gives the iterators on a user's.

    Any other object there gets this root and step, if it turns out that nothing else accounts for its references.
    """

def claim_buffer(holder: int, address: int, /) -> None:
    """Gives a holder the recorded block around an address."""

def claim_behind(holder: int, tensor: object, elements: int, size: int, /) -> None:
    """Gives a holder the recorded block that native pointers lead to from a tensor of TensorFlow's."""

def claim_sized(holder: int, address: int, size: int, device: str, /) -> None:
    """Like `claim_buffer`. In an inventory after attaching, a buffer in no recorded block has this size."""

def mark_purpose(address: int, purpose: str, /) -> None:
    """Says what the buffer at an address is for, whoever holds it."""

def mark_shared(address: int, /) -> None:
    """Says that native code has the buffer too."""

def current_node() -> int: ...
def moment() -> str:
    """When this inventory is taken, or nothing for a search for what grows."""

def take_stock(spare: str, /) -> list[tuple[int, list[int], int]]:
    """An inventory's `choose`. Takes the holders that are not needed.

    Gives each holder, those that share its memory, and whether the job would miss anything under them.
    """

def note_fault(fault: bytes, /) -> None:
    """Says what went wrong with one object."""

def scan_if_needed(native_bytes: int, /) -> int | None:
    """Follows pointers to the blocks without a holder. Gives None if there are too few, beside that estimate."""

def leaked_sites() -> list[int]:
    """After a scan: the sites of the objects that are alive though nothing points to them, and of their buffers."""

def add_counts(holder: int, objects: int, items: int, /) -> None: ...
def choose(special: str, with_libraries: bool, /) -> list[tuple[int, int, int, int, int]]:
    """The holders that are to get rows. Each has whether it is a suspect, any site that is replaced in turn or -1, and
    the bytes and the number of its heaviest site, or zeros.

    `special` has those in which a probe has counted something, with spaces between them.
    """

def describe(
    holder: int, /
) -> tuple[int, int, str, type | None, object, int, int, int, list[int], tuple[int, str] | None]:
    """Its fields, as `Census.complete` takes them."""

def first_object(holder: int, /) -> object: ...
def stack_of(site: int, /) -> str:
    """Its Python frames, innermost first: lines of a line's number and a file."""

def lines_run(file: str, /) -> list[int]:
    """The numbers of the lines that are known to have run."""
