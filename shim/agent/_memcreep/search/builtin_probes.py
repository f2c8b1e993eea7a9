"""Probes for the language's own types."""

from __future__ import annotations

import gc
import sys

from _memcreep import native
from _memcreep.origins import is_users
from _memcreep.search import kinds
from _memcreep.search.steps import HIDDEN, ITEM, LONG

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.walk import Walk

# A dictionary with more keys is a collection, and with fewer a record whose keys are worth naming.
_MOST_NAMED_KEYS = 24
_MOST_KEY_LENGTH = 40
_MOST_STORAGE_SITES = 16


# The word of each container that points at its own storage. For a deque, that is its newest block.
_STORAGE_WORDS = {"list": 3, "dict": 4, "set": 5, "deque": 4, "bytearray": 4}


def _note_storage(base: type, value: object, holder: Holder) -> None:
    word = _STORAGE_WORDS.get(base.__name__)
    site = native.storage_site(value, word) if word else -1
    if site >= 0 and site not in holder.storage and len(holder.storage) < _MOST_STORAGE_SITES:
        holder.storage += (site,)


def _sequence(base: type[Any]) -> Probe:
    def probe(walk: Walk, value: Any, holder: Holder) -> bool:
        _note_storage(base, value, holder)
        length = base.__len__(value)
        if length > LONG:
            walk.offer_some(base, value, length, holder)
        else:
            walk.offer_items(base.__iter__(value), holder)
        return type(value) is base

    return probe


def _bytearray(walk: Walk, value: Any, holder: Holder) -> None:
    _note_storage(bytearray, value, holder)


def _deque(walk: Walk, value: Any, holder: Holder) -> bool:
    base = sys.modules["_collections"].deque
    holder.capacity += base.maxlen.__get__(value) or 0
    return bool(_sequence(base)(walk, value, holder))


def _is_field(key: object) -> bool:
    """A key with a digit in it is usually one of a series."""
    return type(key) is str and len(key) <= _MOST_KEY_LENGTH and not any(map(str.isdigit, key))


def _dictionary(walk: Walk, value: Any, holder: Holder) -> bool:
    _note_storage(dict, value, holder)
    if dict.__len__(value) > LONG:
        walk.offer_some(dict, value, dict.__len__(value), holder)
        return type(value) is dict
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
            _mark(walk.offer(content, holder, ("closure", name)), code)
    positional = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(value.__defaults__ or ()))
    for name, default in (*positional, *(value.__kwdefaults__ or {}).items()):
        _mark(walk.offer(default, holder, ("default", name)), code)
    walk.offer_attributes(value, holder)
    return True


def _frame(walk: Walk, value: Any, holder: Holder) -> bool:
    variables = value.f_locals
    if id(variables) not in walk.seen:
        for name, variable in dict(variables).items():
            inner = walk.offer(variable, holder, ("local", "", value.f_code.co_name, str(name)))
            if inner:
                inner.scope = (value.f_code.co_filename, value.f_code.co_name, name)
                _mark(inner, value.f_code)
    return True


def _suspended(attribute: str) -> Probe:
    """A generator's or a coroutine's variables get their names. What else it refers to has none."""

    def probe(walk: Walk, value: Any, holder: Holder) -> None:
        frame = getattr(value, attribute)
        if frame and id(frame) not in walk.seen:
            walk.seen[id(frame)] = frame
            _frame(walk, frame, holder)
            walk.seen[id(frame.f_locals)] = frame.f_locals
            for referent in gc.get_referents(frame):
                walk.offer(referent, holder, HIDDEN)

    return probe


def _mark(holder: Holder | None, code: CodeType) -> None:
    if holder:
        holder.mine = is_users(code.co_filename)


def _cycle(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "replay"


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
    _, _, most, size = value.cache_info()
    holder.items, holder.capacity = holder.items + size, holder.capacity + (most or 0)
    holder.define_by(value.__wrapped__)
    walk.offer_attributes(value, holder)
    for referent in gc.get_referents(value):
        walk.offer(referent, holder, ("link", "cache"))


def _queue(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "queue"
    attributes = native.attributes(value) or {}
    most = attributes.get("maxsize", attributes.get("_maxsize"))
    holder.capacity += max(most, 0) if type(most) is int else 0


def _simple_queue(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "queue"
    holder.items += sys.modules["_queue"].SimpleQueue.qsize(value)


PROBES: dict[tuple[str, str], Probe] = {
    **{("builtins", base.__name__): _sequence(base) for base in (list, tuple, set, frozenset)},
    ("asyncio", "Queue"): _queue,
    ("builtins", "BaseException"): _exception,
    ("builtins", "async_generator"): _suspended("ag_frame"),
    ("builtins", "bytearray"): _bytearray,
    ("builtins", "coroutine"): _suspended("cr_frame"),
    ("builtins", "dict"): _dictionary,
    ("builtins", "frame"): _frame,
    ("builtins", "function"): _function,
    ("builtins", "generator"): _suspended("gi_frame"),
    ("builtins", "traceback"): _traceback,
    ("builtins", "type"): _class,
    ("collections", "deque"): _deque,
    ("functools", "_lru_cache_wrapper"): _lru_cache,
    ("itertools", "cycle"): _cycle,
    ("queue", "Queue"): _queue,
    ("_queue", "SimpleQueue"): _simple_queue,
}
