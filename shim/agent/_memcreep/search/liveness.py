"""Finds the variables of a frame that nothing can read again.

A variable is unused when no path from the frame's instruction, handlers included, reads it before it is bound anew.
Every doubt counts as a read:

- a cell, and a global that any function of the script names;
- whatever the running statement names, and the `for` and `with` around it, as the stack may still have those values;
- a name that is a word in one of the code's strings, as for `DataFrame.query`;
- one whose address is taken, or that a CUDA graph captures;
- one that is bound once and never read at all, which can only be there on purpose;
- all of them, where the code calls `locals()`, `eval` or the like.
"""

from __future__ import annotations

import dis

from _memcreep.syntax import FUNCTIONS, around, children, codes, last_line, name_of, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import CodeType
else:
    import _ast as ast

_NO_NEXT = {
    "RETURN_VALUE",
    "RETURN_CONST",
    "RAISE_VARARGS",
    "RERAISE",
    "JUMP_FORWARD",
    "JUMP_ABSOLUTE",
    "JUMP_BACKWARD",
}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_SEE_VARIABLES = {"locals", "globals", "eval", "exec", "breakpoint"}
_SEE_FRAMES = {
    "_getframe",
    "currentframe",
    "stack",
    "set_trace",
    "embed",
    "interact",
    "f_locals",
    "f_globals",
    "modules",
}
_PASS_ERRORS_ON = {
    *"GradientTape autocast device enable_grad inference_mode no_grad no_sync open set_grad_enabled stream".split()
}
_TAKE_ADDRESSES = {
    *"__array_interface__ __cuda_array_interface__ addressof buffer_info cast ctypes data_ptr graph id ptr".split()
}
_FRAME_MODULES = {"sys", "inspect", "pdb", "ipdb", "IPython", "code"}


class Flow:
    """The instructions of one code object, by their positions, and the ways between them.

    A `with` may swallow an error and go on below, unless its line is among those that are `passing`.
    """

    def __init__(self, code: CodeType, passing: set[int]) -> None:
        instructions = list(dis.get_instructions(code))
        self.offsets = [each.offset for each in instructions]
        position, starts = {offset: at for at, offset in enumerate(self.offsets)}, dict(dis.findlinestarts(code))
        self.lines: list[int] = []
        self.reads: list[set[str]] = []
        self.binds: list[set[str]] = []
        self.deletes: list[set[str]] = []
        self.next: list[list[int]] = []
        self.handlers: list[list[int]] = [[] for _ in instructions]
        protected = [(it.start, it.end, it.target) for it in getattr(dis.Bytecode(code), "exception_entries", ())]
        for at, each in enumerate(instructions):
            self.lines.append(starts.get(each.offset) or (self.lines[-1] if at else code.co_firstlineno))
            self._add_names(each, code.co_name == "<module>")
            passes = each.opname in ("SETUP_WITH", "WITH_EXCEPT_START") and self.lines[at] in passing
            goes_on = (
                each.opname not in _NO_NEXT
                and not (passes and each.opname != "SETUP_WITH")
                and at + 1 < len(instructions)
            )
            self.next.append(
                [at + 1] * goes_on + ([position[each.argval]] if each.opcode in _JUMPS and not passes else [])
            )
            # Before 3.11 an instruction sets a handler up.
            if each.opname.startswith("SETUP_") and each.opcode in _JUMPS and not passes:
                protected.append((each.offset, each.argval, each.argval))
        for start, end, target in protected:
            at = position[start]
            while at < len(instructions) and self.offsets[at] < end:
                self.handlers[at].append(position[target])
                at += 1

    def _add_names(self, instruction: dis.Instruction, is_module: bool) -> None:
        name, given = instruction.opname, instruction.argval
        names = list(given) if type(given) is tuple else [given]
        is_own = name.endswith(("_NAME", "_GLOBAL")) and not name.startswith("IMPORT") if is_module else "_FAST" in name
        # From 3.13 one instruction may store a variable and then load another.
        stored = name.count("STORE_") if is_own else 0
        self.binds.append(set(names[:stored]))
        self.deletes.append(set(names) if is_own and name.startswith("DELETE_") else set())
        self.reads.append(set(names[stored:]) if is_own or "_FAST" in name or "GLOBALS" in name else set())

    def position(self, offset: int) -> int:
        return max(sum(start <= offset for start in self.offsets) - 1, 0)

    def reached(self, name: str, starts: list[int]) -> list[int]:
        """The instructions at which a variable may still be as it is before these."""
        queue, seen = list(starts), set(starts)
        for at in queue:
            for following in self.handlers[at] + ([] if name in self.binds[at] else self.next[at]):
                if following not in seen:
                    seen.add(following)
                    queue.append(following)
        return queue

    def is_read(self, name: str, starts: list[int]) -> bool:
        return any(name in self.reads[at] for at in self.reached(name, starts))

    def is_bound(self, name: str, starts: list[int]) -> bool:
        """Whether any path from these instructions binds a variable."""
        queue, seen = list(starts), set(starts)
        for at in queue:
            queue += [following for following in self.next[at] if following not in seen]
            seen.update(self.next[at])
        return any(name in self.binds[at] for at in queue[1:])

    def last_mention(self, name: str, end: int) -> int | None:
        """The line of the nearest instruction on the way to `end` that has to do with a variable."""
        before: dict[int, list[int]] = {}
        for at in range(len(self.lines)):
            for following in self.next[at] + self.handlers[at]:
                before.setdefault(following, []).append(at)
        queue, seen, lines = [end], {end}, []
        for at in queue:
            for earlier in set(before.get(at, ())) - seen:
                seen.add(earlier)
                if name in self.reads[earlier] or name in self.binds[earlier]:
                    lines.append(self.lines[earlier])
                else:
                    queue.append(earlier)
        return max(lines, default=None)


class Liveness:
    """Of a frame that stands at these offsets. One that is handling an error stands where that was raised, too."""

    def __init__(self, code: CodeType, offsets: list[int], tree: ast.AST) -> None:
        managed = [node for node in walk(tree) if isinstance(node, ast.With)]
        passing = [node for node in managed if all(name_of(it.context_expr) in _PASS_ERRORS_ON for it in node.items)]
        self._flow, self._tree = Flow(code, {node.lineno for node in passing}), tree
        self._arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._now = [self._flow.position(offset) for offset in offsets]
        is_module = code.co_name == "<module>"
        paths = [around(tree, self._flow.lines[at]) for at in self._now]
        functions = [node for node in paths[0] if isinstance(node, FUNCTIONS) and node.name == code.co_name]
        scope = tree if is_module else functions[-1] if functions else None
        self._is_opaque = scope is None or any(map(_sees_variables, walk(scope)))
        self._held = {name for path in paths for name in _in_flight(path)} | {
            "self",
            "cls",
            *code.co_cellvars,
            *code.co_freevars,
        }
        lines = {self._flow.lines[at] for at in self._now}
        self._held.update(*(reads for line, reads in zip(self._flow.lines, self._flow.reads) if line in lines))
        self._held.update(name for node in walk(scope or tree) if _takes_address(node) for name in _names_in(node))
        self._held.update(code.co_varnames[:1] if "super" in code.co_names else ())
        for inner in codes(code):
            self._held.update(inner.co_names if is_module and inner is not code else ())
            self._held.update(*(_words(text) for text in inner.co_consts if type(text) is str))

    def is_unused(self, name: str) -> bool:
        # The instruction may have run already, and then its binding was of the present value.
        starts = [at for now in self._now for at in (now, *self._flow.next[now])]
        is_dead = not (self._is_opaque or name in self._held or self._flow.is_read(name, starts))
        return is_dead and (any(name in reads for reads in self._flow.reads) or self._flow.is_bound(name, starts))

    def release_of(self, names: list[str]) -> tuple[ast.stmt, bool] | None:
        """The statement after which unused variables can go on every path, and whether `del` might find one unbound."""
        flow = self._flow
        mention = max(flow.last_mention(name, self._now[0]) or 0 for name in names)
        current = around(self._tree, flow.lines[self._now[0]])
        statement = next((node for node in around(self._tree, mention) if node not in current), None)
        if statement is None:
            return None
        lines = range(statement.lineno, last_line(statement) + 1)
        inside = [at for at, line in enumerate(flow.lines) if line in lines]
        steps = [(at, to) for at in inside for to in flow.next[at] if flow.lines[to] not in lines]
        exits = [to for _, to in steps]
        if any(flow.is_read(name, exits) for name in names):
            return None

        def may_be_unbound(name: str) -> bool:
            deleted = [at for at, gone in enumerate(flow.deletes) if name in gone]
            unbound = set(flow.reached(name, exits + deleted + [0] * (name not in self._arguments)))
            return any(at in unbound and name not in flow.binds[at] for at, _ in steps)

        return statement, any(map(may_be_unbound, names))


def _in_flight(path: list[ast.stmt]) -> set[str]:
    """The names whose values the stack may have, for the statements around a line."""
    holding = [node for node in path[:-1] if not isinstance(node, (ast.If, ast.While, *FUNCTIONS))] + path[-1:]
    heads = [part for node in holding for part in children(node) if not isinstance(part, (ast.stmt, ast.excepthandler))]
    return {name for head in heads for name in _names_in(head)}


def _names_in(node: ast.AST) -> list[str]:
    return [it.id for it in walk(node) if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Load)]


def _takes_address(node: ast.AST) -> bool:
    parts = [it.context_expr for it in node.items] if isinstance(node, ast.With) else [node]
    return any(name_of(part) in _TAKE_ADDRESSES for part in parts)


def _sees_variables(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr in _SEE_FRAMES and (name_of(node.value) in _FRAME_MODULES or node.attr.startswith("f_"))
    if isinstance(node, ast.Call):
        return (
            isinstance(node.func, ast.Name)
            and node.func.id in ("vars", "dir", "currentframe", "embed")
            and not node.args
        )
    return isinstance(node, ast.Name) and node.id in _SEE_VARIABLES


def _words(text: str) -> list[str]:
    return "".join(letter if letter.isalnum() or letter == "_" else " " for letter in text).split()
