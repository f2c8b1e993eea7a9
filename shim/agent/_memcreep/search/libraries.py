"""Reads installed code for a holder, as the user's own is read: what stores into it, and whether that is bounded.

A job has thousands of installed files. Those that matter for a holder are the ones that define it, and the ones on the
stacks that allocated its storage and most of its memory.
"""

from __future__ import annotations

import sys

from _memcreep.origins import is_installed
from _memcreep.search import kinds, stores
from _memcreep.search.intent import Intent
from _memcreep.search.statements import Statements
from _memcreep.syntax import ADDERS, FUNCTIONS, name_of, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import FrameType

    from _memcreep.search.census import Holder, Place
else:
    import _ast as ast

# Parsing is most of the cost. The heaviest holders come first, so these are their files.
_MOST_FILES, _MOST_FROM_A_STACK = 24, 6


class Libraries:
    def __init__(self, frames: list[FrameType]) -> None:
        self._statements = Statements([])
        self._intent = Intent(self._statements, frames)
        self._files: set[str] = set()

    def lines_of(self, holder: Holder, site: int) -> tuple[list[Place], list[Place]]:
        """The statements that store, and those of them that were seen to. `site` made most of the holder's memory."""
        self._include(_files_of(holder, site))
        self._intent.find_bound(holder)
        return stores.inside_libraries(holder, self._statements)

    def _include(self, files: list[str]) -> None:
        new = [file for file in files if file not in self._files][: _MOST_FILES - len(self._files)]
        self._files.update(new)
        self._statements.include(new)

    def is_used(self, holder: Holder) -> bool:
        """Whether a function's variable is read for more than to add to it or to count it, as its result would be."""
        file, function, name = holder.scope or ("", "", "")
        self._include([file] if holder.step[0] == "local" and file.endswith(".py") else [])
        tree = self._statements.tree_of(file)
        owners = [
            node for node in (walk(tree) if tree else ()) if isinstance(node, FUNCTIONS) and node.name == function
        ]
        nodes = [node for owner in owners for node in walk(owner)]
        filled = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in ADDERS}
        filled.update(
            node.value for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        )
        filled.update(it for node in nodes if isinstance(node, ast.Call) and name_of(node) == "len" for it in node.args)
        reads = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
        return any(node.id == name and node not in filled for node in reads)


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
