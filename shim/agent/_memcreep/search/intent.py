"""Reads from the job's code what it means to do with a holder: whether it bounds it, and whether it builds on it."""

from __future__ import annotations

import sys

from _memcreep import native
from _memcreep.origins import read_source
from _memcreep.search import bounds, carried, kinds, stores
from _memcreep.search.steps import attribute_of
from _memcreep.syntax import constant, parse, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import FrameType
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.statements import Statements
else:
    import _ast as ast


class Intent:
    def __init__(self, statements: Statements, frames: list[FrameType]) -> None:
        self._statements, self._frames = statements, frames
        self._libraries: dict[str, ast.AST | None] = {}

    def find_bound(self, holder: Holder) -> None:
        """Gives a container the capacity that the code keeps it to, if there is one."""
        name = holder.scope[2] if holder.scope else attribute_of(holder.step)
        # An entry of a dictionary is usually worked on through a variable that is named like its key.
        name = name or (holder.step[1] if holder.step[0] == "key" else "")
        adding = stores.adding(holder, self._statements) if name and holder.items and not holder.capacity else []
        is_list, sizes = issubclass(type(holder.first), list), []
        for file in dict.fromkeys(file for file, _ in adding):
            sizes.append(self._bounds(holder, name, file).over([at for own, at in adding if own == file], is_list))
        # A container that is well past its bound shows that the code does not do what it seems to.
        if sizes and all(sizes) and holder.items <= 2 * max(sizes) * holder.objects:
            holder.capacity = max(sizes) * holder.objects
            if is_list and holder.objects == 1:
                # A ring may have been made full of placeholders.
                holder.items = sum(item is not None for item in list.__iter__(holder.first))

    def is_carried_over(self, holder: Holder, site: int) -> bool | None:
        """Whether the code that makes a site's blocks makes them from the variable that they are for."""
        while holder.parent and not holder.scope and not attribute_of(holder.step):
            holder = holder.parent
        name = holder.scope[2] if holder.scope else attribute_of(holder.step)
        for file, line in stores.frames_of(site):
            tree = self._tree(file, name) if name and (not holder.scope or file == holder.scope[0]) else None
            found = carried.is_carried_over(tree, line, name, not holder.scope) if tree else None
            if found is not None:
                return found
        return None

    def _tree(self, file: str, name: str) -> ast.AST | None:
        """A library's file is parsed only if it has the name in it."""
        tree = self._statements.tree_of(file)
        if not tree and file not in self._libraries:
            source = read_source(file) or b""
            if name.encode(errors="replace") in source:
                self._libraries[file] = parse(source, file)
        return tree or self._libraries.get(file)

    def _bounds(self, holder: Holder, name: str, file: str) -> bounds.Bounds:
        spaces: list[Any] = [native.variables_of(frame) for frame in self._frames if frame.f_code.co_filename == file][
            ::-1
        ]
        spaces += [native.attributes(it) or {} for it in list(sys.modules.values()) if kinds.file_of(it) == file]
        member = holder
        while member.parent and not member.scope and not attribute_of(member.step):
            member = member.parent
        if member.parent and not member.scope:
            spaces.insert(0, {"self": member.parent.first})
        tree = self._statements.tree_of(file)
        assert tree, "the statements that add were found in it"
        unread = _assigned_once(tree)

        def look_up(node: ast.AST) -> Any:
            if isinstance(node, ast.Name):
                if node.id in unread and not any(node.id in space for space in spaces):
                    # The variable of a call that has returned, as after `size = self.settings["size"]`.
                    spaces.append({node.id: look_up(unread.pop(node.id))})
                return next((space[node.id] for space in spaces if node.id in space), None)
            if isinstance(node, ast.Attribute):
                return _attribute(look_up(node.value), node.attr)
            if isinstance(node, ast.Subscript):
                table, key = look_up(node.value), constant(node.slice)
                if type(table) is list and type(key) is int:
                    return table[key] if key < len(table) else None
                return dict.get(table, key) if issubclass(type(table), dict) else None
            return None

        return bounds.Bounds(
            tree, name, lambda node: int(bounds.number(node, look_up)), lambda at: self._statements.has_run(file, at)
        )


def _assigned_once(tree: ast.AST) -> dict[str, ast.AST]:
    """The value of each variable that a file assigns in one place only."""
    values: dict[str, list[ast.AST]] = {}
    for node in walk(tree):
        for target in node.targets if isinstance(node, ast.Assign) else ():
            if isinstance(target, ast.Name):
                values.setdefault(target.id, []).append(node.value)  # type: ignore[attr-defined]
    return {name: found[0] for name, found in values.items() if len(found) == 1}


def _attribute(owner: Any, name: str) -> object:
    """A plain attribute of an object or of its class. A property is not run."""
    classes = kinds.bases(owner if issubclass(type(owner), type) else type(owner))
    spaces: list[Any] = [native.attributes(owner) or {}, *map(kinds.namespace, classes)]
    return next((space[name] for space in spaces if name in space), None)
