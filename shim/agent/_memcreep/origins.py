"""Tells the user's files from libraries', and reads them.

`os.path` is of no use here, since its functions call whatever the job has put in `os`.
"""

from __future__ import annotations

import posix
import sys

_ABSENT = (FileNotFoundError, NotADirectoryError, PermissionError)
_KIND_BITS, _REGULAR = 0o170000, 0o100000


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def base_name(file: str) -> str:
    return file.rpartition("/")[2]


STDLIB = folder_of(sys.modules["os"].__file__ or "")


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


def is_users(file: str) -> bool:
    return not (is_installed(file) or file.startswith(STDLIB + "/") or file.startswith("<") and file != "<string>")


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


def read_source(file: str) -> bytes | None:
    """Pipes are left alone: the program may not have finished reading them."""
    try:
        if identity(file):
            with open(file, "rb") as stream:
                return stream.read()
    except _ABSENT:
        pass
    return None
