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


# Installed folders and files that count as the user's code.
MINE: list[str] = []
# After attaching, the time at which the process started. A file that has changed since may not be what it runs.
STARTED: list[float] = []


def is_changed(file: str) -> bool:
    return bool(STARTED and identity(file)) and not file.startswith("/proc/") and posix.stat(file).st_mtime > STARTED[0]


def installed_package(file: str) -> str:
    """The top-level package that a library's file is in, or nothing. `google` is only a namespace, shared by many."""
    for folder in ("/site-packages/", "/dist-packages/"):
        if folder in file and not any(f"{file}/".startswith(f"{path}/") for path in MINE):
            parts = file.rpartition(folder)[2].split("/")
            return "/".join(parts[:2]) if parts[0] == "google" else parts[0].partition(".")[0]
    return ""


def is_installed(file: str) -> bool:
    return bool(installed_package(file))


def is_users(file: str) -> bool:
    if "/site-packages/" in file or "/dist-packages/" in file:
        return not is_installed(file)
    # TensorFlow's AutoGraph writes its translations to temporary files, which nobody can edit.
    is_generated = file.startswith("<") and file != "<string>" or "/__autograph_generated_file" in file
    return not (is_generated or file.startswith(STDLIB + "/"))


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
        if identity(file) and not is_changed(file):
            with open(file, "rb") as stream:
                return stream.read()
    except _ABSENT:
        pass
    return None
