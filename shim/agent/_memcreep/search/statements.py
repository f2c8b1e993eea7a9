"""The statements that may store into something, by the name of that thing. Only those that ran are given."""

from __future__ import annotations

from _memcreep import native
from _memcreep.origins import read_source
from _memcreep.search.steps import ITEM
from _memcreep.syntax import ADDERS, FUNCTIONS, LOOPS, blocks, children, constant, last_line, name_of, parse, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast

    from _memcreep.search.census import Place
    from _memcreep.search.steps import Step
else:
    import _ast as ast

_ADDING_FUNCTIONS = {"heappush", "insort", "insort_left", "insort_right", "setattr"}
# A file in memory is a container too.
_ADDING_METHODS = {*ADDERS, "write", "writelines"}
# What these return keeps no tensor alive.
_PLAIN_VALUES = {"item", "tolist", "float", "int", "str", "repr", "len"}
_JUMPS = (ast.Break, ast.Continue, ast.Raise, ast.Return)
_KEEP_THE_GRAPH = ("retain_graph", "create_graph")
_HANDING_OVER = ("submit", "to_thread", "run_in_executor", "run_in_threadpool", "apply_async")
_MOST_FILES = 2000
# Parsing is most of a search's time in a large project. So past its first files, which are the running ones, a file is
# parsed only for a name that it has within some lines of one that is known to have run.
_FIRST_FILES, _NEAR_LINES = 8, 4
_ONLY_WORDS = bytes(byte if chr(byte).isalnum() or byte == ord("_") or byte > 127 else ord(" ") for byte in range(256))

# The ways in which a statement can feed a name, the most telling first.
ADDS, REBINDS, CALLS = range(3)


class Store:
    """A statement that adds to, rebinds or calls a method of something named."""

    def __init__(self, how: int, target: ast.AST, values: list[ast.expr], line: int, scope: Scope) -> None:
        self.how, self.line, self.scope = how, line, scope
        self.named, self.keys = _split(target)
        # Whether it makes a new container out of the old one.
        self.rebuilds = False
        self.is_plain = all(isinstance(value, ast.Call) and name_of(value) in _PLAIN_VALUES for value in values)
        self.detaches = any(isinstance(value, ast.Call) and name_of(value) == "detach" for value in values)


class Scope:
    def __init__(self, file: str, owner: str, function: str, repeats: bool, line: int) -> None:
        self.file, self.owner, self.function, self.repeats = file, owner, function, repeats
        # Where the innermost loop or function begins.
        self.line = line


class Statements:
    def __init__(self, files: list[str]) -> None:
        self._unread = {file: _words(file, at < _FIRST_FILES) for at, file in enumerate(files[:_MOST_FILES])}
        self._asked: set[str] = set()
        # For each file that has been read: its tree, and the lines that are known to have run.
        self._files: dict[str, tuple[ast.AST, set[int]]] = {}
        self._has_run: dict[tuple[str, int], bool] = {}
        self._stores: dict[str, list[Store]] = {}
        self._calls: dict[str, list[Place]] = {}
        self._handed: list[tuple[str, Place]] = []
        self._hooks: list[Store] = []
        self._retaining: list[Store] = []
        self._parameters: dict[str, list[str]] = {}
        # For each name: the functions that it is passed to, with its position or keyword.
        self._passed: dict[str, list[tuple[str, int | str]]] = {}
        # For each name: the variables that are bound to it or to an item of it, with their functions.
        self._aliases: dict[str, list[tuple[str, str]]] = {}

    def include(self, files: list[str]) -> None:
        self._unread.update({file: _words(file, True) for file in files})
        if files:
            self._asked.clear()

    def calling(self, function: str) -> list[Place]:
        self._read(function)
        return [place for place in self._calls.get(function, []) if self.has_run(*place)]

    def named(self, name: str) -> list[Store]:
        self._read(name)
        return self._ran(self._stores.get(name, []))

    def hooks(self) -> list[Store]:
        for word in {word for words in self._unread.values() for word in words if word.endswith(b"hook")}:
            self._read(word.decode(errors="replace"))
        return self._ran(self._hooks)

    def retaining_graphs(self) -> list[dict[str, object]]:
        for word in _KEEP_THE_GRAPH:
            self._read(word)
        calls = self._ran(self._retaining)
        return [{"file": call.scope.file, "first": call.scope.line, "line": call.line} for call in calls]

    def hand_overs(self) -> list[tuple[str, dict[str, object]]]:
        for word in _HANDING_OVER:
            self._read(word)
        return [(name, {"file": file, "line": line}) for name, (file, line) in self._handed if self.has_run(file, line)]

    def through_aliases(self, name: str) -> list[Store]:
        aliases = list(self._aliases.get(name, ()))
        for function, position in list(self._passed.get(name, ())):
            self._read(function)
            parameters = self._parameters.get(function, [])
            if isinstance(position, str):
                aliases.append((function, position))
            elif position < len(parameters):
                aliases.append((function, parameters[position]))
        return [
            store
            for function, alias in aliases
            for store in self._ran(self._stores.get(alias, []))
            if store.how == ADDS and store.scope.function == function and isinstance(store.named, ast.Name)
        ]

    def tree_of(self, file: str) -> ast.AST | None:
        if file in self._unread:
            self._read_file(file)
        return self._files[file][0] if file in self._files else None

    def has_run(self, file: str, line: int) -> bool:
        """For a file that has been read."""
        if (file, line) not in self._has_run:
            tree, known = self._files[file]
            self._has_run[file, line] = line in known or not known.isdisjoint(_implying(tree, line))
        return self._has_run[file, line]

    def _ran(self, stores: list[Store]) -> list[Store]:
        return [store for store in stores if self.has_run(store.scope.file, store.line)]

    def _read(self, name: str) -> None:
        """Indexes the files that mention a name."""
        if name not in self._asked:
            self._asked.add(name)
            word = name.encode(errors="replace")
            for file in [file for file, words in self._unread.items() if word in words]:
                self._read_file(file)

    def _read_file(self, file: str) -> None:
        del self._unread[file]
        tree = parse(read_source(file) or b"", file)
        if tree:
            self._files[file] = tree, set(native.lines_run(file))
            self._index(tree, Scope(file, "", "<module>", False, 1))

    def _index(self, parent: ast.AST, scope: Scope) -> None:
        for node in children(parent):
            inner = scope
            if isinstance(node, ast.ClassDef):
                inner = Scope(scope.file, node.name, node.name, False, node.lineno)
            elif isinstance(node, FUNCTIONS):
                inner = Scope(scope.file, scope.owner, node.name, node.name != "__init__", node.lineno)
                self._parameters[node.name] = [each.arg for each in node.args.args if each.arg not in ("self", "cls")]
                # Most functions of a large project never run.
                if self._files[scope.file][1].isdisjoint(range(node.body[0].lineno, last_line(node) + 1)):
                    continue
            elif isinstance(node, (*LOOPS, ast.Lambda)):
                inner = Scope(scope.file, scope.owner, scope.function, True, node.lineno)
            elif isinstance(node, ast.Call):
                self._index_call(node, scope)
            elif isinstance(node, ast.AugAssign):
                self._add(Store(ADDS, node.target, [node.value], node.lineno, scope))
            elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
                self._index_assignment(
                    node.targets if isinstance(node, ast.Assign) else [node.target], node.value, scope
                )
            self._index(node, inner)

    def _index_assignment(self, targets: list[ast.expr], value: ast.expr, scope: Scope) -> None:
        mentioned = {name_of(node) for node in walk(value)} - {""}
        for target in targets:
            for part in target.elts if isinstance(target, (ast.Tuple, ast.List)) else [target]:
                adds = isinstance(part, ast.Subscript) or name_of(part) in mentioned
                if mentioned:
                    store = Store(ADDS if adds else REBINDS, part, [value], part.lineno, scope)
                    store.rebuilds = not isinstance(part, ast.Subscript)
                    self._add(store)
                if isinstance(part, ast.Name) and not isinstance(_split(value)[0], ast.Call):
                    self._aliases.setdefault(name_of(_split(value)[0]), []).append((scope.function, part.id))

    def _index_call(self, call: ast.Call, scope: Scope) -> None:
        function = name_of(call)
        self._calls.setdefault(function, []).append((scope.file, call.lineno))
        values = [*call.args, *(keyword.value for keyword in call.keywords)]
        if function in _HANDING_OVER:
            self._handed += [(name_of(value), (scope.file, call.lineno)) for value in call.args[:2] if name_of(value)]
        if function in _ADDING_FUNCTIONS and call.args:
            self._add(Store(ADDS, call.args[0], values[1:], call.lineno, scope))
        elif values:
            self._add(Store(CALLS, call.func, values, call.lineno, scope))
            if isinstance(call.func, ast.Attribute):
                how = ADDS if function in _ADDING_METHODS else CALLS
                store = Store(how, call.func.value, values, call.lineno, scope)
                self._add(store)
                if function.startswith("register_") and function.endswith("hook"):
                    self._hooks.append(store)
        if any(each.arg in _KEEP_THE_GRAPH and not _is_false(each.value) for each in call.keywords):
            self._retaining.append(Store(CALLS, call.func, values, call.lineno, scope))
        passed: list[tuple[int | str, ast.expr]] = list(enumerate(call.args))
        for position, value in passed + [(keyword.arg or "", keyword.value) for keyword in call.keywords]:
            self._passed.setdefault(name_of(_split(value)[0]), []).append((function, position))

    def _add(self, store: Store) -> None:
        self._stores.setdefault(name_of(store.named), []).append(store)


def _words(file: str, is_whole: bool) -> set[bytes]:
    known = set(native.lines_run(file))
    text = read_source(file) or b"" if known or is_whole else b""
    if not is_whole:
        lines = text.splitlines()
        ran = [at - 1 for at in known if 0 < at <= len(lines) and not _is_declaration(lines[at - 1])]
        text = b" ".join(b" ".join(lines[max(at - _NEAR_LINES, 0) : at + _NEAR_LINES + 1]) for at in ran)
    return set(text.translate(_ONLY_WORDS).split())


def _is_declaration(line: bytes) -> bool:
    """Such a line runs when its file is imported, whether or not anything in the file is used."""
    return not line[:1].isspace() or line.lstrip().startswith((b"def ", b"async def ", b"class ", b"@"))


def _split(node: ast.AST) -> tuple[ast.AST, list[Step]]:
    """The named thing in `x.name["a"].setdefault(b, [])`, and the keys after it as steps."""
    keys: list[Step] = []
    while True:
        attribute = _attribute_by_name(node)
        if attribute:
            return attribute, keys
        if isinstance(node, ast.Subscript):
            key, node = constant(node.slice), node.value
            keys.insert(0, ("key", key) if isinstance(key, str) else ITEM)
        elif (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and node.func.attr in ("setdefault", "get")
        ):
            keys.insert(0, ITEM)
            node = node.func.value
        else:
            return node, keys


def _attribute_by_name(node: ast.AST) -> ast.Attribute | None:
    """`x.name`, where it is written as `getattr(x, "name")`, or as an entry of `x.__dict__` or `vars(x)`."""
    table: ast.AST | None = None
    if isinstance(node, ast.Subscript):
        table, key = node.value, constant(node.slice)
    elif isinstance(node, ast.Call) and name_of(node) == "getattr" and len(node.args) > 1:
        table, key = ast.Attribute(node.args[0], "__dict__", ast.Load()), constant(node.args[1])
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args:
        table, key = node.func.value if node.func.attr in ("setdefault", "get") else None, constant(node.args[0])
    if table is None or not isinstance(key, str):
        return None
    if isinstance(table, ast.Call) and name_of(table) == "vars" and table.args:
        return ast.Attribute(table.args[0], key, ast.Load())
    return (
        ast.Attribute(table.value, key, ast.Load())
        if isinstance(table, ast.Attribute) and table.attr == "__dict__"
        else None
    )


def _is_false(node: ast.expr) -> bool:
    return getattr(node, "value", True) in (False, None)


def _implying(tree: ast.AST, line: int) -> range:
    """The lines of which any shows that `line` ran: those of its block, from the last way out before it."""
    innermost: tuple[list[ast.stmt], list[ast.stmt]] = ([], [])
    parents = [tree]
    for parent in parents:
        for block in blocks(parent):
            # A `case` has no line of its own.
            parents += [node for node in block if not hasattr(node, "lineno")]
            before = [node for node in block if getattr(node, "lineno", line + 1) <= line]
            if before and line <= last_line(before[-1]):
                innermost = block, before[:-1]
                parents.append(before[-1])
    block, earlier = innermost
    exits = (last_line(node) + 1 for node in reversed(earlier) if any(isinstance(it, _JUMPS) for it in walk(node)))
    return range(next(exits, block[0].lineno), last_line(block[-1]) + 1) if block else range(0)
