"""The loop that `--loop` names."""

from __future__ import annotations

from _memcreep.origins import base_name, identity


class Request:
    def __init__(self, file: str, line: int) -> None:
        self.file, self.line = file, line

    @staticmethod
    def parse(text: str) -> Request | None:
        file, _, line = text.rpartition(":")
        return Request(file, int(line)) if file and line.isdecimal() else None

    def matches(self, file: str) -> bool:
        if base_name(file) != base_name(self.file):
            return False
        wanted, found = ([part for part in path.split("/") if part not in ("", ".")] for path in (self.file, file))
        is_its_end = not self.file.startswith("/") and found[-len(wanted) :] == wanted
        return is_its_end or identity(file) == identity(self.file) is not None
