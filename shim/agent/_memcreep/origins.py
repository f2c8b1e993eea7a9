"""Tells the user's files from libraries', and reads them.

`os.path` is of no use here, since its functions call whatever the job has put in `os`.
"""

from __future__ import annotations

import posix
import sys

from _memcreep import native

_ABSENT = (FileNotFoundError, NotADirectoryError, PermissionError)
_KIND_BITS, _REGULAR = 0o170000, 0o100000


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def base_name(file: str) -> str:
    return file.rpartition("/")[2]


STDLIB = folder_of(sys.modules["os"].__file__ or "")


_mine: list[str] = []
_launchers: set[str] = set()
# After attaching, the time at which the process started. A file that has changed since may not be what it runs.
STARTED: list[float] = []
# Under `memcreep fix --try`, the folder with the patched copies.
PATCHED = posix.environ.get(b"MEMCREEP_PATCHED", b"").decode(errors="surrogateescape")


def is_changed(file: str) -> bool:
    return bool(STARTED and identity(file)) and not file.startswith("/proc/") and posix.stat(file).st_mtime > STARTED[0]


def add_mine(path: str) -> None:
    """Counts an installed folder or file as the user's code."""
    _mine.append(path)
    native.add_mine(_encode(path))


def add_launcher(file: str) -> None:
    """Counts a script that only starts a package's function as nobody's code."""
    _launchers.add(file)
    native.add_launcher(_encode(file))


def _encode(text: str) -> bytes:
    return text.encode(errors="replace").replace(b"\0", b"")


def _owner(file: str) -> str | None:
    if file in _launchers:
        return ""
    return native.owner_of(_encode(file), _encode(STDLIB), _encode("\n".join(_mine)))


def installed_package(file: str) -> str:
    """The top-level package that a library's file is in, or nothing."""
    return _owner(file) or ""


def is_installed(file: str) -> bool:
    return bool(_owner(file))


def is_users(file: str) -> bool:
    return _owner(file) is None


def identity(file: str) -> tuple[int, int] | None:
    """Equal for two paths to one regular file."""
    try:
        status = posix.stat(file)
    except _ABSENT:
        return None
    return (status.st_dev, status.st_ino) if status.st_mode & _KIND_BITS == _REGULAR else None


def entries(folder: str) -> list[str]:
    try:
        return posix.listdir(folder)
    except _ABSENT:
        return []


def patched_copy(file: str) -> str | None:
    original = identity(file) if PATCHED else None
    copy = original and f"{PATCHED}/{original[0]}-{original[1]}"
    return copy if copy and identity(copy) else None


def read_source(file: str) -> bytes | None:
    """Pipes are left alone: the program may not have finished reading them."""
    try:
        if identity(file) and not is_changed(file):
            with open(patched_copy(file) or file, "rb") as stream:
                return stream.read()
    except _ABSENT:
        pass
    return None
