"""The steps of a path, as `Step` in `shim/format/src/step.rs` has them.

A step is a tuple of its kind and its fields, which is quick to make and to hash.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    Step = tuple[str, ...]

ITEM: Step = ("item",)
HIDDEN: Step = ("hidden",)
ROOTS = ("user", "library", "garbage", "native")

_SEPARATOR = "\x1f"
_FIELDS = {"global": ("module", "name"), "local": ("class", "function", "name"), "script": ("file", "name")}


def attribute_of(step: Step) -> str:
    """The attribute's name, or nothing for any other step."""
    return step[1] if step[0] == "attribute" else ""


def export(step: Step) -> object:
    kind, *fields = step
    if kind in _FIELDS:
        return {kind: {name: field or None for name, field in zip(_FIELDS[kind], fields)}}
    return {kind: fields[0]} if fields else kind


def spell(step: Step) -> bytes:
    """For the shim's walk."""
    return _SEPARATOR.join(step).replace("\0", "").encode(errors="replace")


def parse(words: str) -> Step:
    kind = words.partition(_SEPARATOR)[0]
    return tuple(words.split(_SEPARATOR, len(_FIELDS[kind]) if kind in _FIELDS else 1))
