"""Picks what could repeat in a file: its loops, and the functions that a library may call again and again."""

from __future__ import annotations

from _memcreep import frameworks
from _memcreep.encode import encode
from _memcreep.loops import waiting
from _memcreep.origins import base_name, installed_package, is_installed
from _memcreep.syntax import FUNCTIONS, LOOPS, blocks, codes, name_of, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import CodeType

    from _memcreep.loops.request import Request

    Repeatable = ast.For | ast.AsyncFor | ast.While | ast.FunctionDef | ast.AsyncFunctionDef
else:
    import _ast as ast

# What an iteration is called, by a word in the loop's header. The first that fits wins.
_UNITS = ("epoch", "fold", "episode", "trial", "round", "generation", "step", "batch", "iteration")
_SYNONYMS = {"iter": "iteration", "itr": "iteration", "ep": "epoch", "loader": "step", "dataloader": "step"}
# A loop that calls one of these is training. `step` is not among them: a simulator has one too.
_OPTIMIZING_CALLS = {"backward", "zero_grad", "apply_gradients", "apply_updates", "minimize", "train_on_batch"}
# These may train a model, or only prepare a scaler.
_FITTING_CALLS = {"fit", "partial_fit", "learn"}
_TRAINER_FILES = ("train", "engine", "runner", "learner", "loop")
# These run once for each sample or batch.
INNER = {"forward", "call", "backward", "__getitem__", "__getitems__", "__iter__", "__next__", "__len__"}
# A loop that these compile runs in Python only while it is traced, if at all.
_COMPILERS = {"jit", "njit", "pmap", "vmap", "compile", "script", "function", "vectorize", "guvectorize", "cfunc"}
_ACCESSORS = {"property", "cached_property", "setter"}
_MOST_DEPTH = 3


class Loop:
    def __init__(self, node: Repeatable, function: str, file: str, block: list[ast.stmt] | None) -> None:
        self.node, self.function, self.file = node, function, file
        # The statements that it is one of, if it is outermost in its function. The ends of other loops are not watched.
        self.block = block
        self.is_function = isinstance(node, FUNCTIONS)
        self.first_line = min(inner.lineno for inner in (node, *getattr(node, "decorator_list", ())))
        nodes = [inner for statement in node.body for inner in walk(statement)] if self.is_function else walk(node)
        self.last_line = max(getattr(inner, "end_lineno", None) or getattr(inner, "lineno", 0) for inner in nodes)
        self.calls = {name_of(inner) for inner in nodes if isinstance(inner, ast.Call)}
        self.yields = any(isinstance(inner, (ast.Yield, ast.YieldFrom)) for inner in nodes)
        self.optimizes = bool(self.calls & _OPTIMIZING_CALLS) or not self.is_function and _descends(nodes)
        self.unit = next(filter(None, map(_unit, _header(node))), "")
        self.fits = bool(self.calls & _FITTING_CALLS)
        self.suggests_training = self.fits or any(call == "step" or "train" in call for call in self.calls)
        self.is_superseded = self.requested = self.is_discovered = False
        is_plain = not (self.unit or self.optimizes)
        after_receiving = waiting.start_of_serving(node) if is_plain else None
        # Where an iteration begins: a block, and a statement of it.
        self.serves, self.start = bool(after_receiving), after_receiving or (node.body, node.body[0])
        self.may_poll = (
            is_plain and isinstance(node, ast.While) and not (self.serves or self.fits) and waiting.waits(nodes)
        )
        self.only_polls = self.may_poll and waiting.only_watches(node)

    def describe(self) -> bytes:
        # Any library has loops over steps and batches, so only its calls can show that a discovered one is the work.
        is_named = bool(self.unit) and not self.is_discovered
        seems_to_train = not self.serves and (self.optimizes or self.suggests_training or is_named)
        plain_unit = "call" if self.is_function else "request" if self.serves and self.is_discovered else "iteration"
        return encode(
            {
                "file": self.file,
                "line": self.first_line,
                "last_line": self.last_line,
                "function": self.function,
                "unit": self.unit or plain_unit,
                "trains": not self.is_superseded and seems_to_train,
                "requested": self.requested,
                "optimizes": self.optimizes,
                "fits": self.fits,
                "serves": self.serves,
                "may_poll": self.may_poll,
                "discovered": self.is_discovered,
                "repeats": "calls" if self.is_function else "body",
            }
        )


def stands_for(function: Loop, loop: Loop) -> bool:
    """Has the calls of a function take the place of the loop that makes them, if they are of one package."""
    function.serves, function.suggests_training = loop.serves, loop.suggests_training or loop.optimizes
    return installed_package(function.file) == installed_package(loop.file)


def is_trainer(code: CodeType) -> bool:
    """Whether a library's module has a training loop, as those of Keras, Lightning and Transformers do."""
    file = code.co_filename
    if not is_installed(file) or not any(word in base_name(file) for word in _TRAINER_FILES):
        return False
    return file.endswith(tuple(frameworks.loops)) or any("epoch" in inner.co_varnames for inner in codes(code))


def find_loops(tree: ast.Module, source: bytes, file: str, request: Request | None) -> list[Loop]:
    """Outer loops come before their inner ones."""
    if request:
        around = [loop for loop in _loops(tree, file, None, None) if loop.first_line <= request.line <= loop.last_line]
        for loop in around[-1:]:
            loop.requested = True
        return around[-1:]
    is_library = is_installed(file)
    loops = _loops(tree, file, compiled_functions(tree, source), None if is_library else _only_called(tree))
    loops = [loop for loop in loops if loop.calls and not (loop.yields or loop.only_polls)]
    steps = _optimizing_functions(tree) if b"apply_" in source else set()
    for loop in loops:
        loop.optimizes |= bool(loop.calls & steps)
    if b"memcreep" in source and _marks_itself(tree):
        for loop in loops:
            loop.is_superseded = True
    return _training_loops(loops, file) if is_library else loops


def _training_loops(loops: list[Loop], file: str) -> list[Loop]:
    """A library's loops that evaluate or predict are left out: they collect results because they were asked to."""
    for ending, (function, unit) in list(frameworks.loops.items()):
        if file.endswith(ending):
            known = [loop for loop in loops if loop.function == function][:1]
            for loop in known:
                loop.unit, loop.optimizes = unit, True
            return known
    for loop in loops:
        speaks_of_it = any(word in name for name in (loop.function, *loop.calls) for word in ("train", "fit"))
        loop.optimizes |= loop.unit == "epoch" and speaks_of_it
    trainers = {loop.function for loop in loops if loop.unit == "epoch" and loop.optimizes}
    return [
        loop
        for loop in loops
        if loop.unit in ("epoch", "step") and (loop.function in trainers or "epoch" in loop.function)
    ]


def _loops(tree: ast.Module, file: str, skipped: set[str] | None, only_called: set[str] | None) -> list[Loop]:
    """Without `skipped`, every `for` and `while` is listed. Without `only_called`, no function is."""
    found = []

    def visit(parent: ast.AST, function: str, depth: int) -> None:
        for block, node in [(each, node) for each in blocks(parent) for node in each]:
            if isinstance(node, FUNCTIONS):
                if skipped is None or not is_left_alone(node, skipped):
                    if only_called is not None and _may_be_called_back(node.name, _decorators(node), only_called):
                        found.append(Loop(node, node.name, file, None))
                    visit(node, node.name, 0)
            elif isinstance(node, LOOPS) and (skipped is None or depth < _MOST_DEPTH):
                found.append(Loop(node, function, file, None if depth else block))
                visit(node, function, depth + 1)
            else:
                visit(node, node.name if isinstance(node, ast.ClassDef) else function, depth)

    visit(tree, "<module>", 0)
    return found


def is_left_alone(function: ast.FunctionDef | ast.AsyncFunctionDef, compiled: set[str]) -> bool:
    return function.name in compiled or bool(_decorators(function) & _COMPILERS)


def _decorators(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    return {name_of(inner) for decorator in function.decorator_list for inner in walk(decorator)}


def _may_be_called_back(name: str, decorators: set[str], only_called: set[str]) -> bool:
    is_special = name.startswith("__") and name != "__call__" or bool(decorators & _ACCESSORS)
    return not is_special and (bool(decorators) or name not in only_called)


def _only_called(tree: ast.Module) -> set[str]:
    """The names that the file calls itself, as `f()` or `self.f()`, and never hands to anyone."""
    nodes = walk(tree)
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    deferred = {inner for node in nodes if isinstance(node, ast.Lambda) for inner in walk(node)}
    called, handed = set(), set()
    for node in nodes:
        if isinstance(node, (ast.Name, ast.Attribute)):
            if node not in callees or node in deferred:
                handed.add(name_of(node))
            elif isinstance(node, ast.Name) or name_of(node.value) in ("self", "cls"):
                called.add(name_of(node))
    return called - handed


def compiled_functions(tree: ast.Module, source: bytes) -> set[str]:
    names = set(INNER)
    if any(f"{compiler}(".encode() in source for compiler in _COMPILERS):
        calls = [node for node in walk(tree) if isinstance(node, ast.Call) and name_of(node) in _COMPILERS]
        names.update(name_of(argument) for call in calls for argument in call.args)
    return names


def _optimizing_functions(tree: ast.Module) -> set[str]:
    """A compiled step runs its optimizer's Python only when it is traced, so only the source shows the training."""
    compiled = [node for node in tree.body if isinstance(node, FUNCTIONS) and _decorators(node) & _COMPILERS]
    return {node.name for node in compiled if any(name_of(inner) in _OPTIMIZING_CALLS for inner in walk(node))}


def _marks_itself(tree: ast.Module) -> bool:
    return any(name_of(node) in ("mark", "memcreep_mark") for node in walk(tree) if isinstance(node, ast.Call))


def _descends(nodes: list[ast.AST]) -> bool:
    """Whether a loop is an optimizer itself, with `w -= rate * gradient` on a `w` that it keeps between iterations."""
    updates: dict[ast.expr, ast.expr] = {
        node.target: node.value for node in nodes if isinstance(node, ast.AugAssign) and _is(node, ast.Sub)
    }
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.BinOp) and _is(node.value, ast.Sub):
            if name_of(node.value.left) == name_of(node.targets[0]):
                updates[node.targets[0]] = node.value.right
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    fresh = {"", *(name_of(node) for node in stored if node not in updates)}
    return any(name_of(target) not in fresh and _is(step, ast.Mult, ast.MatMult) for target, step in updates.items())


def _is(node: ast.AST, *operators: type) -> bool:
    return isinstance(getattr(node, "op", None), operators)


def _header(node: Repeatable) -> list[ast.AST]:
    """What is counted says more than its limit: `while step < epochs * 50` counts steps."""
    if isinstance(node, ast.While):
        return [*(test.left for test in walk(node.test) if isinstance(test, ast.Compare)), node.test]
    return [] if isinstance(node, FUNCTIONS) else [node.target, node.iter]


def _unit(header: ast.AST) -> str:
    words = {word.rstrip("s") for node in walk(header) for word in name_of(node).lower().split("_")}
    words.update([_SYNONYMS[word] for word in words if word in _SYNONYMS])
    unit = next((unit for unit in _UNITS if unit in words), "")
    # `range(steps_per_epoch)` counts steps.
    return "step" if unit == "batch" or unit == "epoch" and "per" in words else unit
