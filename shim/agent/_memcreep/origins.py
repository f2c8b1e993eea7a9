"""Tells the user's files from libraries'."""

from __future__ import annotations

import os

STDLIB = os.path.dirname(os.__file__)


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


def is_users(file: str) -> bool:
    return not (is_installed(file) or file.startswith(STDLIB + "/") or file.startswith("<") and file != "<string>")


def read_source(file: str) -> bytes | None:
    """Pipes are left alone: the program may not have finished reading them."""
    try:
        if os.path.isfile(file):
            with open(file, "rb") as stream:
                return stream.read()
    except (OSError, ValueError):
        pass
    return None
