"""pytest keeps every log record of a test, with its arguments. In a repeated step that would look like a leak."""

from __future__ import annotations

import logging
import sys
from typing import Any


class CapturedLogs:
    def __init__(self) -> None:
        capturing = getattr(sys.modules.get("_pytest.logging"), "LogCaptureHandler", ())
        handlers: list[Any] = [handler for handler in logging.root.handlers if isinstance(handler, capturing)]
        self._starts = [(handler, len(handler.records), handler.stream.tell()) for handler in handlers]

    def rewind(self) -> None:
        """Drops what has been captured since this object was made."""
        for handler, records, position in self._starts:
            del handler.records[records:]
            handler.stream.seek(min(position, handler.stream.tell()))
            handler.stream.truncate()
