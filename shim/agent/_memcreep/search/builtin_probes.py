"""Probes for the language's own types."""

from __future__ import annotations

import gc
import sys

from _memcreep.search import kinds
from _memcreep.search.steps import HIDDEN, ITEM

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.walk import Walk

# A dictionary with more keys is a collection, and with fewer a record whose keys are worth naming.
_MOST_NAMED_KEYS = 24
_MOST_KEY_LENGTH = 40


def _sequence(base: type[Any]) -> Probe:
    def probe(walk: Walk, value: Any, holder: Holder) -> bool:
        walk.offer_items(base.__iter__(value), holder)
        return type(value) is base

    return probe


def _deque(walk: Walk, value: Any, holder: Holder) -> bool:
    return bool(_sequence(sys.modules["_collections"].deque)(walk, value, holder))


def _is_field(key: object) -> bool:
    """A key with a digit in it is usually one of a series."""
    return type(key) is str and len(key) <= _MOST_KEY_LENGTH and not any(map(str.isdigit, key))


def _dictionary(walk: Walk, value: Any, holder: Holder) -> bool:
    pairs = list(dict.items(value))
    if len(pairs) <= _MOST_NAMED_KEYS and all(_is_field(key) for key, _ in pairs):
        holder.role = holder.role or "container"
        holder.items += len(pairs)
        for key, item in pairs:
            walk.offer(item, holder, ("key", key))
    else:
        walk.offer_items([item for _, item in pairs], holder)
        for key, _ in pairs:
            walk.offer(key, holder, ITEM)
    return type(value) is dict


def _class(walk: Walk, value: Any, holder: Holder) -> bool:
    for name, attribute in list(kinds.namespace(value).items()):
        walk.offer(attribute, holder, ("attribute", name))
    return True


def _function(walk: Walk, value: Any, holder: Holder) -> bool:
    code = value.__code__
    for name, cell in zip(code.co_freevars, value.__closure__ or ()):
        walk.seen[id(cell)] = cell
        for content in gc.get_referents(cell):
            walk.offer(content, holder, ("closure", name))
    positional = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(value.__defaults__ or ()))
    for name, default in (*positional, *(value.__kwdefaults__ or {}).items()):
        walk.offer(default, holder, ("default", name))
    walk.offer_attributes(value, holder)
    return True


def _frame(walk: Walk, value: Any, holder: Holder) -> bool:
    variables = value.f_locals
    if id(variables) not in walk.seen:
        for name, variable in dict(variables).items():
            walk.offer(variable, holder, ("local", "", value.f_code.co_name, str(name)))
    return True


def _exception(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "exception"
    walk.offer(vars(BaseException)["__traceback__"].__get__(value), holder, ("attribute", "__traceback__"))


def _traceback(walk: Walk, value: Any, holder: Holder) -> bool:
    holder.role = "exception"
    while value:
        walk.seen[id(value)] = value
        walk.offer(value.tb_frame, holder, HIDDEN)
        value = value.tb_next
    return True


def _lru_cache(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "cache"
    holder.items += value.cache_info().currsize
    holder.define_by(value.__wrapped__)
    walk.offer_attributes(value, holder)
    for referent in gc.get_referents(value):
        walk.offer(referent, holder, ("link", "cache"))


def _queue(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "queue"


def _simple_queue(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "queue"
    holder.items += sys.modules["_queue"].SimpleQueue.qsize(value)


PROBES: dict[tuple[str, str], Probe] = {
    **{("builtins", base.__name__): _sequence(base) for base in (list, tuple, set, frozenset)},
    ("builtins", "BaseException"): _exception,
    ("builtins", "dict"): _dictionary,
    ("builtins", "frame"): _frame,
    ("builtins", "function"): _function,
    ("builtins", "traceback"): _traceback,
    ("builtins", "type"): _class,
    ("collections", "deque"): _deque,
    ("functools", "_lru_cache_wrapper"): _lru_cache,
    ("queue", "Queue"): _queue,
    ("_queue", "SimpleQueue"): _simple_queue,
}
