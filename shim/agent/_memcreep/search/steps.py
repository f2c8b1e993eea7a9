"""The steps of a path, as `Step` in `shim/format/src/step.rs` has them.

A step is a tuple of its kind and its fields, which is quick to make and to hash.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    Step = tuple[str, ...]

ITEM: Step = ("item",)
HIDDEN: Step = ("hidden",)
# Of a container with more items, this many are stepped into at first, evenly spaced.
LONG = 20_000

_FIELDS = {"global": ("module", "name"), "local": ("class", "function", "name"), "script": ("file", "name")}


def attribute_of(step: Step) -> str:
    """The attribute's name, or nothing for any other step."""
    return step[1] if step[0] == "attribute" else ""


def export(step: Step) -> object:
    kind, *fields = step
    if kind in _FIELDS:
        return {kind: {name: field or None for name, field in zip(_FIELDS[kind], fields)}}
    return {kind: fields[0]} if fields else kind
