"""Probes for those of the language's own classes that have a role, or variables with names."""

from __future__ import annotations

import gc
import sys

from _memcreep import native
from _memcreep.origins import is_users
from _memcreep.search import kinds
from _memcreep.search.steps import HIDDEN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.walk import Walk

# What a queue between processes has as its size when it was given none.
_NO_BOUND = 2**31 - 1


def _deque(walk: Walk, value: Any, holder: Holder) -> None:
    holder.capacity += sys.modules["_collections"].deque.maxlen.__get__(value) or 0


def _frame(walk: Walk, value: Any, holder: Holder) -> bool:
    variables, code = native.variables_of(value), value.f_code
    # A module's own frame has its dictionary, which is a root.
    if native.hide(variables):
        for name, variable in dict(variables).items():
            inner = walk.offer(variable, holder, ("local", "", code.co_name, str(name)))
            if inner and not inner.scope:
                inner.scope, inner.mine = (code.co_filename, code.co_name, name), is_users(code.co_filename)
    return True


def _suspended(attribute: str) -> Probe:
    """A generator's or a coroutine's variables get their names. What else it refers to has none."""

    def probe(walk: Walk, value: Any, holder: Holder) -> None:
        frame = getattr(value, attribute)
        if frame and native.hide(frame):
            _frame(walk, frame, holder)
            for referent in gc.get_referents(frame):
                walk.offer(referent, holder, HIDDEN)

    return probe


def _context_variable(walk: Walk, value: Any, holder: Holder) -> None:
    """Its value is in the running thread's context, which no variable leads to."""
    walk.offer(value.get(None), holder, HIDDEN)


def _cycle(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "replay"


def _exception(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "exception"
    walk.offer(vars(BaseException)["__traceback__"].__get__(value), holder, ("attribute", "__traceback__"))


def _traceback(walk: Walk, value: Any, holder: Holder) -> bool:
    holder.role, frames = "exception", []
    while value:
        native.hide(value)
        frames.append(value.tb_frame)
        value = value.tb_next
    if walk.put_off("handled", lambda: [walk.offer(frame, holder, HIDDEN) for frame in frames]):
        holder.need = "handled"
    return True


def _lru_cache(walk: Walk, value: Any, holder: Holder) -> bool:
    holder.role = "cache"
    _, _, most, size = value.cache_info()
    holder.items, holder.capacity = holder.items + size, holder.capacity + (most or 0)
    holder.define_by(value.__wrapped__)
    native.offer_attributes(value, holder.id)
    step = ("link", "cache")
    if walk.put_off("cached", lambda: [walk.offer(referent, holder, step) for referent in gc.get_referents(value)]):
        at = holder.defined_at and {"file": holder.defined_at[0], "line": holder.defined_at[1]}
        walk.census.child(holder, step).need = {"cached": {"at": at}}
    return True


def _queue(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "queue"
    attributes = native.attributes(value) or {}
    most = attributes.get("maxsize", attributes.get("_maxsize"))
    holder.capacity += most if type(most) is int and 0 < most < _NO_BOUND else 0


def _task(walk: Walk, value: Any, holder: Holder) -> None:
    task = sys.modules["_asyncio"].Task
    coroutine: Any = None if task.done(value) else vars(task)["_coro"].__get__(value)
    if kinds.short_name(type(coroutine)) == "coroutine" and kinds.module_name(type(coroutine)) == "builtins":
        holder.role, holder.running = "task", tuple({*holder.running, coroutine.cr_code.co_name})


def _simple_queue(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "queue"
    holder.items += sys.modules["_queue"].SimpleQueue.qsize(value)


PROBES: dict[tuple[str, str], Probe] = {
    ("_asyncio", "Task"): _task,
    ("_contextvars", "ContextVar"): _context_variable,
    ("asyncio", "Queue"): _queue,
    ("builtins", "BaseException"): _exception,
    # Older Pythons give this class no module.
    ("builtins", "ContextVar"): _context_variable,
    ("builtins", "async_generator"): _suspended("ag_frame"),
    ("builtins", "coroutine"): _suspended("cr_frame"),
    ("builtins", "frame"): _frame,
    ("builtins", "generator"): _suspended("gi_frame"),
    ("builtins", "traceback"): _traceback,
    ("collections", "deque"): _deque,
    ("functools", "_lru_cache_wrapper"): _lru_cache,
    ("itertools", "cycle"): _cycle,
    ("multiprocessing", "Queue"): _queue,
    ("queue", "Queue"): _queue,
    ("_queue", "SimpleQueue"): _simple_queue,
}
