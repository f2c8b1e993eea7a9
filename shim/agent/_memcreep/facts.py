"""Reports which packages the program has imported, their versions, and its rank."""

from __future__ import annotations

import sys

from _memcreep import frameworks, native
from _memcreep.encode import encode
from _memcreep.origins import STDLIB, entries, folder_of, is_installed

_modules: tuple[int, int] = (0, 0)
_rank: int | None = None
_versions: dict[str, str | None] = {}
_installed: dict[str, dict[str, str]] = {}


def describe(_: None) -> None:
    """Runs before each snapshot, so it reads only dictionaries: a lazy module must not wake up."""
    global _modules, _rank
    counts = [count for count in (ask() for ask in frameworks.pools) if count is not None]
    if counts:
        native.count_pools(sum(counts))
    # The agent's own `sitecustomize` leaves, so the count alone can repeat.
    modules = (len(sys.modules), id(sys.modules.get("sitecustomize")))
    rank = frameworks.rank() if _rank is None else _rank
    if (modules, rank) == (_modules, _rank):
        return
    _modules, _rank = modules, rank
    for name in [name for name in list(sys.modules) if type(name) is str and "." not in name]:
        if not _versions.get(name) and not name.startswith("_"):
            _versions[name] = _version(name, native.attributes(sys.modules.get(name)) or {})
    # Another thread may be in here too.
    packages = {name: version for name, version in _versions.copy().items() if version}
    native.report(encode({"stdlib": STDLIB, "packages": packages, "rank": rank}))


def _version(name: str, attributes: dict[object, object]) -> str | None:
    file, version = attributes.get("__file__"), attributes.get("__version__")
    if type(file) is not str or file.startswith(STDLIB + "/") and not is_installed(file):
        return None
    if issubclass(type(version), str):
        return str.__str__(version)[:80]
    folder = folder_of(file)
    if not is_installed(file):
        return None
    return _distributions(folder_of(folder) if "__path__" in attributes else folder).get(name.lower())


def _distributions(folder: str) -> dict[str, str]:
    if folder not in _installed:
        records = [entry for entry in entries(folder) if entry.endswith(".dist-info")]
        parts = [record[: -len(".dist-info")].partition("-") for record in records]
        _installed[folder] = {name.lower(): version for name, _, version in parts}
    return _installed[folder]
