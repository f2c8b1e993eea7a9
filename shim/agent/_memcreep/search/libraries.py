"""Reads installed code for a holder, as the user's own is read: which statement stores into it, and whether one bounds it.

A job has thousands of installed files. Those that matter for a holder are the ones that define it, and the ones on the
stacks that allocated its storage and most of its memory.
"""

from __future__ import annotations

import sys

from _memcreep.origins import is_installed
from _memcreep.search import kinds, stores
from _memcreep.search.intent import Intent
from _memcreep.search.statements import Statements

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from _memcreep.search.census import Holder, Place

# Parsing is most of the cost. The heaviest holders come first, so these are their files.
_MOST_FILES, _MOST_FROM_A_STACK = 24, 6


class Libraries:
    def __init__(self, frames: list[FrameType]) -> None:
        self._statements = Statements([])
        self._intent = Intent(self._statements, frames)
        self._files: set[str] = set()

    def lines_of(self, holder: Holder, site: int) -> tuple[list[Place], list[Place]]:
        """The statements that store, and those of them that were seen to. `site` made most of the holder's memory."""
        new = [file for file in _files_of(holder, site) if file not in self._files][: _MOST_FILES - len(self._files)]
        self._files.update(new)
        self._statements.include(new)
        self._intent.find_bound(holder)
        return stores.inside_libraries(holder, self._statements)


def _files_of(holder: Holder, site: int) -> list[str]:
    files = [file for file, _ in stores.seen_in_libraries(holder)]
    named: Holder | None = holder
    while named and not (named.scope or named.owner):
        named = named.parent
    if named and named.scope:
        files.append(named.scope[0])
    elif named and named.owner:
        files += [kinds.file_of(sys.modules.get(kinds.module_name(base))) for base in kinds.bases(named.owner)]
    on_stack = dict.fromkeys(file for file, _ in stores.frames_of(site) if is_installed(file))
    files += list(on_stack)[:_MOST_FROM_A_STACK]
    return [file for file in dict.fromkeys(files) if file.endswith(".py") and is_installed(file)]
