"""The link to the preload library, which puts its functions in `sys.modules` when it watches this process."""

from __future__ import annotations

import os
import sys
from typing import Any

native: Any = sys.modules.get("_memcreep.native")


def run_folder() -> str | None:
    folder = native and native.run_folder()
    return os.fsdecode(folder) if folder else None


def is_watched() -> bool:
    """Whether memcreep is recording this process."""
    return run_folder() is not None


def mark(label: str = "") -> None:
    """Marks the start of one iteration of the training loop. Does nothing unless memcreep is watching."""
    if native:
        native.mark(str(label).replace("\0", " ").encode(errors="replace"))
