"""Finds the public methods by which a library's objects let go of things, so that advice can name them."""

from __future__ import annotations

from _memcreep import functions
from _memcreep.search import kinds, steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

    from _memcreep.search.census import Holder

_VERBS = "clear close crop delete discard drop evict flush free purge release remove reset truncate unload".split()
_REMOVERS = {"clear", "discard", "pop", "popitem", "popleft", "remove"}


def on_the_way_to(holder: Holder) -> dict[int, list[tuple[str, bool]]]:
    """By the id of each holder above one: its class's methods that are named for letting go, each with whether it lets
    go of the attribute that leads on."""
    found = {}
    link = holder
    while link.parent:
        # No method of a private class is public.
        if link.owner and kinds.package_of(link.owner) and not kinds.short_name(link.owner).startswith("_"):
            methods = _methods(link.owner)
            named = [name for name in methods if name.partition("_")[0] in _VERBS]
            attribute = steps.attribute_of(link.step)
            found[link.parent.id] = [(name, _lets_go(methods[name], attribute, methods)) for name in named]
        link = link.parent
    return found


def _methods(kind: type) -> dict[str, CodeType]:
    members = {name: it for base in reversed(kinds.bases(kind)) for name, it in kinds.namespace(base).items()}
    # The last is the one that any decorators wrap.
    return {name: it.__code__ for name in members if type(name) is str for it in functions.among([members[name]])}


def _lets_go(method: CodeType, attribute: str, methods: dict[str, CodeType]) -> bool:
    """Whether it, or a method that it calls, replaces the attribute or takes items out of it."""
    import dis

    for code in [method, *(methods[name] for name in method.co_names if name in methods)]:
        if attribute in code.co_names:
            done = {(it.opname, it.argval) for it in dis.get_instructions(code) if it.opname != "LOAD_CONST"}
            if ("STORE_ATTR", attribute) in done or ("DELETE_SUBSCR", None) in done or _REMOVERS & set(code.co_names):
                return True
    return False
