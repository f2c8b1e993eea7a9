"""Notes each call of some packages' functions, in every process of a job. `benches/field/surveying.py` reads the notes.

A line has the function's place, the time, the identity of its `self`, and its largest argument that is a new array.
"""

import os
import sys
import time
import weakref

FOLDER, ROOTS = os.environ["FIELD_SURVEY"], tuple(os.environ["FIELD_ROOTS"].split(":"))
MOST_CALLS = 4000
calls, met = {}, {}
os.register_at_fork(after_in_child=calls.clear)


def identity(value):
    """The same text for as long as the object lives, and never again."""
    key = id(value)
    if key not in met or met[key][0]() is not value:
        met[key] = weakref.ref(value), str(time.monotonic_ns())
    return met[key][1]


def new_bytes(place, value):
    """Nothing for a view, or for an array that this function was given before."""
    kind = f"{type(value).__module__}.{type(value).__name__}"
    if kind not in ("numpy.ndarray", "torch.Tensor") or (value.base if "numpy" in kind else value._base) is not None:
        return 0
    is_new = calls.setdefault((place, identity(value)), calls[place]) == calls[place]
    return value.nbytes if is_new else 0


def on_start(code, offset):
    place = code.co_filename, code.co_firstlineno
    calls[place] = count = calls.get(place, 0) + 1
    if not code.co_filename.startswith(ROOTS):
        return sys.monitoring.DISABLE
    variables = sys._getframe(1).f_locals
    given = {name: variables.get(name) for name in code.co_varnames[: code.co_argcount]}
    size, name = max(((new_bytes(place, value), name) for name, value in given.items()), default=(0, "-"))
    kind = type(given.get("self"))
    owner = identity(given["self"]) if kind.__dictoffset__ and kind.__weakrefoffset__ and kind is not type else "-"
    with open(f"{FOLDER}/{os.getpid()}.calls", "a") as log:
        print(*place, time.time() if count <= MOST_CALLS else "often", owner, name, size, file=log)
    return sys.monitoring.DISABLE if count > MOST_CALLS else None


sys.monitoring.use_tool_id(3, "survey")
sys.monitoring.register_callback(3, sys.monitoring.events.PY_START, on_start)
sys.monitoring.set_events(3, sys.monitoring.events.PY_START)
