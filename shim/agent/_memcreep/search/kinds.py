"""Reads types without running any code of theirs, or of their metaclasses."""

from __future__ import annotations

import sys

from _memcreep import native
from _memcreep.origins import installed_package, is_users

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_OF_TYPE = vars(type)
_IS_ON_HEAP = 1 << 9
_MEMBER = type(_OF_TYPE["__basicsize__"])
_BOOKS = {"__dict__", "__weakref__"}


def namespace(kind: type) -> Mapping[str, Any]:
    found: Mapping[str, Any] = _OF_TYPE["__dict__"].__get__(kind)
    return found


def bases(kind: type) -> tuple[type, ...]:
    return _OF_TYPE["__mro__"].__get__(kind) or ()


def short_name(kind: type) -> str:
    return str(_OF_TYPE["__name__"].__get__(kind))


def module_name(kind: type) -> str:
    try:
        name = _OF_TYPE["__module__"].__get__(kind)
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def full_name(kind: type) -> str:
    return f"{module_name(kind)}.{short_name(kind)}"


def file_of(module: object) -> str:
    file = (native.attributes(module) or {}).get("__file__")
    return file if type(file) is str else ""


def is_users_class(kind: type) -> bool:
    name = module_name(kind)
    file = file_of(sys.modules.get(name))
    return name == "__main__" or bool(file) and is_users(file)


def has_native_side(kind: type) -> bool:
    """Whether one of its classes is an extension's, with fields of its own."""
    for base in bases(kind):
        parent = _OF_TYPE["__base__"].__get__(base)
        # A class statement adds a word for each slot, and for the dictionary and the weak references.
        fields = [name for name, it in namespace(base).items() if name in _BOOKS or type(it) is _MEMBER]
        explained = 8 * (len(fields) if "__slots__" in namespace(base) else len(_BOOKS.intersection(fields)))
        is_built_in = module_name(base) == "builtins" and not _OF_TYPE["__flags__"].__get__(base) & _IS_ON_HEAP
        if parent and not is_built_in and _size(base) > _size(parent) + explained:
            return True
    return short_name(kind) == "PyCapsule"


def _size(kind: type) -> int:
    return int(_OF_TYPE["__basicsize__"].__get__(kind))


def package_of(kind: type) -> str | None:
    """The installed package that defines a type."""
    name = module_name(kind)
    files = [file_of(sys.modules.get(module)) for module in (name, name.partition(".")[0])]
    return next(filter(None, map(installed_package, files)), None)
