"""The holders that Python code has to do with: those that a probe has met, and those that are reported.

The shim has the whole tree of paths. All objects that the same steps reach share one holder.
"""

from __future__ import annotations

from _memcreep import native
from _memcreep.origins import is_users
from _memcreep.search import kinds, steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FunctionType
    from typing import Any

    from _memcreep.search.steps import Step

    Place = tuple[str, int]


class Holder:
    # What a probe may set or add to. Until the holder is completed, the counts are only the probes' own.
    objects = items = capacity = 0
    role: str | None = None
    sample: dict[str, object] | None = None
    # For a cache or a traced function: its decorator.
    defined_at: Place | None = None
    # In an inventory: why nothing under it is needed, as `Need` in `shim/format/src/moment.rs` has it.
    need: object = None
    # For tasks that have not ended: the names of their coroutines.
    running: tuple[str, ...] = ()
    # The class of its first object.
    kind: type | None = None
    # Whether it is a variable of the user's code.
    mine = False
    # For a variable: its file, function and name.
    scope: tuple[str, str, str] | None = None

    # The rest comes from the shim, once the walk is over.
    parent: Holder | None = None
    step: Step = ()
    root = ""
    # For an attribute: the class that has it. The parent's objects may be of several.
    owner: type | None = None
    # The sites that allocated its containers' own storage.
    storage: tuple[int, ...] = ()
    # For a cycle: the holder and step that lead back to its start.
    closed_by: tuple[Holder, Step] | None = None

    def __init__(self, number: int) -> None:
        self.id = number
        self.children: dict[Step, Holder] = {}

    @property
    def first(self) -> Any:
        return native.first_object(self.id)

    @property
    def top(self) -> Holder:
        """The holder that its path starts from."""
        top = self
        while top.parent:
            top = top.parent
        return top

    def define_by(self, function: object) -> None:
        """Notes the first line of a plain function: its decorator's, if it has one."""
        if type(function) is type(steps.export):
            self.defined_at = function.__code__.co_filename, function.__code__.co_firstlineno

    def describe(self, shape: Any, dtype: object, device: object) -> None:
        """A tensor whose sizes are symbols, as a compiler makes, is no example of the others."""
        self.role = self.role or "tensor"
        if not self.sample and all(type(size) is int and size >= 0 for size in shape):
            self.sample = {"shape": list(shape), "dtype": str(dtype), "device": str(device)}


class Census:
    def __init__(self) -> None:
        self.holders: dict[int, Holder] = {}

    def get(self, number: int) -> Holder:
        return self.holders.get(number) or self.holders.setdefault(number, Holder(number))

    def child(self, parent: Holder, step: Step) -> Holder:
        if step not in parent.children:
            parent.children[step] = self.get(native.child(parent.id, steps.spell(step)))
        return parent.children[step]

    def complete(self, number: int) -> Holder:
        """Gives a holder all that the shim knows of it, and of those above it."""
        holder = self.get(number)
        if not holder.root:
            parent, root, step, kind, owner, objects, items, is_container, storage, closing = native.describe(number)
            holder.root, holder.step, holder.kind = steps.ROOTS[root], steps.parse(step), holder.kind or kind
            holder.objects, holder.items, holder.storage = objects, items, tuple(storage)
            holder.role = holder.role or ("container" if is_container else None)
            _take_owner(holder, owner)
            if parent >= 0:
                holder.parent = self.complete(parent)
                holder.parent.children[holder.step] = holder
            if closing:
                holder.closed_by = self.complete(closing[0]), steps.parse(closing[1])
        return holder


def _take_owner(holder: Holder, owner: Any) -> None:
    """`owner` is what the step is a part of: a class, a module or a function."""
    how = holder.step[0]
    if how == "attribute":
        holder.owner = owner
    elif how == "global" and owner is not None:
        holder.scope, holder.mine = (kinds.file_of(owner), "<module>", holder.step[2]), holder.root == "user"
    elif how in ("closure", "default"):
        holder.step, holder.mine = (how, _captured_name(owner, *holder.step)), is_users(owner.__code__.co_filename)


def _captured_name(function: FunctionType, how: str, position: str) -> str:
    code, defaults = function.__code__, function.__defaults__ or ()
    names = code.co_freevars if how == "closure" else code.co_varnames[: code.co_argcount][-len(defaults) :]
    return dict(enumerate(names)).get(int(position), "") if position.isdecimal() else position
