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


def package_of(kind: type) -> str | None:
    """The installed package that defines a type."""
    name = module_name(kind)
    files = [file_of(sys.modules.get(module)) for module in (name, name.partition(".")[0])]
    return next(filter(None, map(installed_package, files)), None)
