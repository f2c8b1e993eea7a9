"""Picks the loops of a file that could be a training loop."""

from __future__ import annotations

import os

from _memcreep.encode import encode
from _memcreep.origins import is_installed
from _memcreep.syntax import FUNCTIONS, LOOPS, name_of, statements, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import CodeType
else:
    import _ast as ast

# What an iteration is called, by a word in the loop's header. The first that fits wins.
_UNITS = ("epoch", "fold", "episode", "trial", "round", "generation", "step", "batch", "iteration")
_SYNONYMS = {"iter": "iteration", "itr": "iteration", "ep": "epoch", "loader": "step", "dataloader": "step"}
_TRAINING_CALLS = {"backward", "step", "fit", "partial_fit", "zero_grad", "apply_gradients", "minimize", "learn"}
# Lightning's loops are `while not self.done`.
_KNOWN_LOOPS = {"/loops/fit_loop.py": ("run", "epoch"), "/loops/training_epoch_loop.py": ("run", "step")}
_TRAINER_FILES = ("train", "engine", "runner", "learner", "loop")
# These run once for each sample or batch.
_INNER_FUNCTIONS = {"forward", "call", "backward", "__getitem__", "__getitems__", "__iter__", "__next__", "__len__"}
# A loop that these compile runs in Python only while it is traced, if at all.
_COMPILERS = {"jit", "njit", "pmap", "vmap", "compile", "script", "function", "vectorize", "guvectorize", "cfunc"}
_MOST_DEPTH = 3


class Request:
    """The loop that `--loop` names."""

    def __init__(self, file: str, line: int) -> None:
        self.file, self.line = os.path.normpath(file), line

    @staticmethod
    def parse(text: str) -> Request | None:
        file, _, line = text.rpartition(":")
        return Request(file, int(line)) if file and line.isdecimal() else None

    def matches(self, file: str) -> bool:
        if ("/" + os.path.normpath(file)).endswith("/" + self.file):
            return True
        same_name = os.path.basename(file) == os.path.basename(self.file)
        return same_name and os.path.realpath(file) == os.path.realpath(self.file)


class Loop:
    def __init__(self, node: ast.For | ast.AsyncFor | ast.While, function: str, file: str) -> None:
        self.node, self.function, self.file = node, function, file
        nodes = walk(node)
        self.last_line = max(getattr(inner, "end_lineno", None) or getattr(inner, "lineno", 0) for inner in nodes)
        self.calls = {name_of(inner) for inner in nodes if isinstance(inner, ast.Call)}
        self.yields = any(isinstance(inner, (ast.Yield, ast.YieldFrom)) for inner in nodes)
        # What is counted says more than its limit: `while step < epochs * 50` counts steps.
        if isinstance(node, ast.While):
            header = [*(test.left for test in walk(node.test) if isinstance(test, ast.Compare)), node.test]
        else:
            header = [node.target, node.iter]
        self.unit = next(filter(None, map(_unit, header)), "")
        self.requested = False

    def describe(self) -> bytes:
        trains = bool(self.unit or self.calls & _TRAINING_CALLS or any("train" in call for call in self.calls))
        return encode(
            {
                "file": self.file,
                "line": self.node.lineno,
                "last_line": self.last_line,
                "function": self.function,
                "unit": self.unit or "iteration",
                "trains": trains,
                "requested": self.requested,
            }
        )


def is_trainer(code: CodeType) -> bool:
    """Whether a library's module has a training loop, as those of Keras, Lightning and Transformers do."""
    file = code.co_filename
    if not is_installed(file) or not any(word in os.path.basename(file) for word in _TRAINER_FILES):
        return False
    codes = [code]
    for outer in codes:
        codes.extend(inner for inner in outer.co_consts if isinstance(inner, type(code)))
    return file.endswith(tuple(_KNOWN_LOOPS)) or any("epoch" in inner.co_varnames for inner in codes)


def find_loops(tree: ast.Module, source: bytes, file: str, request: Request | None) -> list[Loop]:
    if request:
        around = [loop for loop in _loops(tree, file, None) if loop.node.lineno <= request.line <= loop.last_line]
        for loop in around[-1:]:
            loop.requested = True
        return around[-1:]
    if b"memcreep" in source and _marks_itself(tree):
        return []
    loops = [loop for loop in _loops(tree, file, _compiled_functions(tree, source)) if loop.calls and not loop.yields]
    if not is_installed(file):
        return loops
    for ending, (function, unit) in _KNOWN_LOOPS.items():
        if file.endswith(ending):
            known = [loop for loop in loops if loop.function == function][:1]
            for loop in known:
                loop.unit = unit
            return known
    trainers = {loop.function for loop in loops if loop.unit == "epoch"}
    return [
        loop
        for loop in loops
        if loop.unit in ("epoch", "step") and (loop.function in trainers or "epoch" in loop.function)
    ]


def _loops(tree: ast.Module, file: str, skipped: set[str] | None) -> list[Loop]:
    """Outer loops come before their inner ones. Without `skipped`, every loop is listed."""
    found = []

    def visit(parent: ast.AST, function: str, depth: int) -> None:
        for node in statements(parent):
            if isinstance(node, FUNCTIONS):
                decorators = {name_of(inner) for decorator in node.decorator_list for inner in walk(decorator)}
                if skipped is None or not (node.name in skipped or decorators & _COMPILERS):
                    visit(node, node.name, 0)
            elif isinstance(node, LOOPS) and (skipped is None or depth < _MOST_DEPTH):
                found.append(Loop(node, function, file))
                visit(node, function, depth + 1)
            else:
                visit(node, node.name if isinstance(node, ast.ClassDef) else function, depth)

    visit(tree, "<module>", 0)
    return found


def _compiled_functions(tree: ast.Module, source: bytes) -> set[str]:
    names = set(_INNER_FUNCTIONS)
    if any(f"{compiler}(".encode() in source for compiler in _COMPILERS):
        calls = [node for node in walk(tree) if isinstance(node, ast.Call) and name_of(node) in _COMPILERS]
        names.update(name_of(argument) for call in calls for argument in call.args)
    return names


def _marks_itself(tree: ast.Module) -> bool:
    return any(name_of(node) in ("mark", "memcreep_mark") for node in walk(tree) if isinstance(node, ast.Call))


def _unit(header: ast.AST) -> str:
    words = {word.rstrip("s") for node in walk(header) for word in name_of(node).lower().split("_")}
    words.update([_SYNONYMS[word] for word in words if word in _SYNONYMS])
    unit = next((unit for unit in _UNITS if unit in words), "")
    # `range(steps_per_epoch)` counts steps.
    return "step" if unit == "batch" or unit == "epoch" and "per" in words else unit
