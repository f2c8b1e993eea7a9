"""Finds the user's statements that store into a holder, by reading the source."""

from __future__ import annotations

from _memcreep.origins import is_users, read_source
from _memcreep.search import kinds
from _memcreep.search.steps import ITEM, attribute_of
from _memcreep.syntax import FUNCTIONS, LOOPS, children, name_of, parse, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast

    from _memcreep.search.census import Holder, Place
    from _memcreep.search.steps import Step

    # A file, a function and a name.
    Variable = tuple[str, str, str]
else:
    import _ast as ast

_ADDERS = {"append", "appendleft", "add", "extend", "extendleft", "insert", "put", "put_nowait", "setdefault", "update"}
_ADDING_FUNCTIONS = {"heappush", "insort", "insort_left", "insort_right"}
# What these return keeps no tensor alive.
_PLAIN_VALUES = {"item", "tolist", "float", "int", "str", "repr", "len"}
_CAPTURED = ("closure", "default")
_MOST_FILES = 2000

# The ways in which a statement can feed a name, the most telling first.
_ADDS, _REBINDS, _CALLS = range(3)


class Store:
    """A statement that adds to, rebinds or calls a method of something named."""

    def __init__(self, how: int, target: ast.AST, values: list[ast.expr], line: int, scope: Scope) -> None:
        self.how, self.line, self.scope = how, line, scope
        self.named, self.keys = _split(target)
        self.is_plain = all(isinstance(value, ast.Call) and name_of(value) in _PLAIN_VALUES for value in values)
        self.detaches = any(isinstance(value, ast.Call) and name_of(value) == "detach" for value in values)


class Scope:
    def __init__(self, file: str, owner: str, function: str, repeats: bool) -> None:
        self.file, self.owner, self.function, self.repeats = file, owner, function, repeats


class Stores:
    def __init__(self, files: list[str]) -> None:
        self._unread = {file: read_source(file) or b"" for file in files[:_MOST_FILES]}
        self._asked: set[str] = set()
        self._stores: dict[str, list[Store]] = {}
        self._hooks: list[Store] = []
        self._parameters: dict[str, list[str]] = {}
        # For each name: the functions that it is passed to, with its position or keyword.
        self._passed: dict[str, list[tuple[str, int | str]]] = {}
        # For each name: the variables that are bound to it or to an item of it, with their functions.
        self._aliases: dict[str, list[tuple[str, str]]] = {}

    def of(self, holder: Holder) -> list[Place]:
        if holder.defined_at:
            return [holder.defined_at] if is_users(holder.defined_at[0]) else []
        if holder.role == "hooks":
            self._read("hook")
            return _best([store for store in self._hooks if store.scope.repeats], holder)
        if holder.closed_by:
            return self._closing(*holder.closed_by)
        return self._along_path(holder)

    def _closing(self, owner: Holder, step: Step) -> list[Place]:
        """The statements that complete a cycle. Each runs once for each cycle, so `__init__` counts too."""
        link: Holder | None = owner
        while link and not attribute_of(step):
            step, link = link.step, link.parent
        stores = self._named(attribute_of(step), None, link, []) if link else []
        return _best([store for store in stores if store.how != _CALLS], owner)

    def _along_path(self, holder: Holder) -> list[Place]:
        """Looks for stores into the last name on the path, and then for calls on the library objects before it."""
        keys: list[Step] = []
        direct = True
        link: Holder | None = holder
        while link:
            owner = link.parent and link.parent.kind
            if link.step[0] in ("item", "key", "index"):
                keys.insert(0, link.step)
            elif attribute_of(link.step) or link.scope or link.step[0] in _CAPTURED:
                private = owner and kinds.package_of(owner) and attribute_of(link.step).startswith("_")
                found = [] if private else _best(self._feeding(link, keys, direct, holder.root != "user"), holder)
                if found or not owner or kinds.is_users_class(owner):
                    return found
                keys, direct = [], False
            link = link.parent
        return []

    def _feeding(self, link: Holder, keys: list[Step], direct: bool, anywhere: bool) -> list[Store]:
        variable = link.scope
        if link.step[0] in _CAPTURED:
            variable = ("", "<module>", link.step[-1])
        stores = self._named(variable[2] if variable else link.step[-1], variable, link.parent, keys)
        repeated = [store for store in stores if store.scope.repeats]
        if not direct:
            return [store for store in repeated if store.how != _REBINDS]
        # A container that is added to is not kept alive by the statement that made it.
        adds = [store for store in repeated if store.how == _ADDS]
        rebinds = [store for store in (stores if anywhere else repeated) if store.how == _REBINDS and not keys]
        is_library_object = link.kind and kinds.package_of(link.kind) and link.role != "tensor"
        return adds or rebinds or [store for store in repeated if store.how == _CALLS and is_library_object]

    def _named(self, name: str, variable: Variable | None, owner: Holder | None, keys: list[Step]) -> list[Store]:
        self._read(name)
        classes = {kinds.short_name(base) for base in kinds.bases(owner.kind)} if owner and owner.kind else set()
        # A class's own attributes are reached through the variable that names it.
        classes.add(owner.step[-1] if owner and owner.step[0] == "global" else "")
        stores = self._stores.get(name, ())
        own = [store for store in stores if _reaches(store, variable, classes) and _keys_agree(store.keys, keys)]
        return own + self._through_aliases(name)

    def _through_aliases(self, name: str) -> list[Store]:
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
            for store in self._stores.get(alias, ())
            if store.how == _ADDS and store.scope.function == function and isinstance(store.named, ast.Name)
        ]

    def _read(self, name: str) -> None:
        """Indexes the files that mention a name."""
        if name not in self._asked:
            self._asked.add(name)
            word = name.encode(errors="replace")
            for file in [file for file, source in self._unread.items() if word in source]:
                tree = parse(self._unread.pop(file), file)
                if tree:
                    self._index(tree, Scope(file, "", "<module>", False))

    def _index(self, parent: ast.AST, scope: Scope) -> None:
        for node in children(parent):
            inner = scope
            if isinstance(node, ast.ClassDef):
                inner = Scope(scope.file, node.name, node.name, False)
            elif isinstance(node, FUNCTIONS):
                inner = Scope(scope.file, scope.owner, node.name, node.name != "__init__")
                self._parameters[node.name] = [each.arg for each in node.args.args if each.arg not in ("self", "cls")]
            elif isinstance(node, (*LOOPS, ast.Lambda)):
                inner = Scope(scope.file, scope.owner, scope.function, True)
            elif isinstance(node, ast.Call):
                self._index_call(node, scope)
            elif isinstance(node, ast.AugAssign):
                self._add(Store(_ADDS, node.target, [node.value], node.lineno, scope))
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
                    self._add(Store(_ADDS if adds else _REBINDS, part, [value], part.lineno, scope))
                if isinstance(part, ast.Name) and not isinstance(_split(value)[0], ast.Call):
                    self._aliases.setdefault(name_of(_split(value)[0]), []).append((scope.function, part.id))

    def _index_call(self, call: ast.Call, scope: Scope) -> None:
        function = name_of(call)
        values = [*call.args, *(keyword.value for keyword in call.keywords)]
        if function in _ADDING_FUNCTIONS and call.args:
            self._add(Store(_ADDS, call.args[0], values[1:], call.lineno, scope))
        elif values:
            self._add(Store(_CALLS, call.func, values, call.lineno, scope))
            if isinstance(call.func, ast.Attribute):
                store = Store(_ADDS if function in _ADDERS else _CALLS, call.func.value, values, call.lineno, scope)
                self._add(store)
                if function.startswith("register_") and function.endswith("hook"):
                    self._hooks.append(store)
        passed: list[tuple[int | str, ast.expr]] = list(enumerate(call.args))
        for position, value in passed + [(keyword.arg or "", keyword.value) for keyword in call.keywords]:
            self._passed.setdefault(name_of(_split(value)[0]), []).append((function, position))

    def _add(self, store: Store) -> None:
        self._stores.setdefault(name_of(store.named), []).append(store)


def _split(node: ast.AST) -> tuple[ast.AST, list[Step]]:
    """The named thing in `x.name["a"].setdefault(b, [])`, and the keys after it as steps."""
    keys: list[Step] = []
    while True:
        if isinstance(node, ast.Subscript):
            key, node = getattr(node.slice, "value", None), node.value
            # Before 3.9 the constant is wrapped in an `Index`, and before 3.8 it is a `Str`.
            if type(key).__name__ in ("Constant", "Str"):
                key = getattr(key, "s" if type(key).__name__ == "Str" else "value")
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


def _keys_agree(written: list[Step], found: list[Step]) -> bool:
    return all(ITEM in pair or pair[0] == pair[1] for pair in zip(written, found))


def _reaches(store: Store, variable: Variable | None, classes: set[str]) -> bool:
    """Whether a store's name can be the variable, or an attribute of one of the classes."""
    if isinstance(store.named, ast.Name):
        return variable is not None and (variable[1] == "<module>" or store.scope.file == variable[0])
    on_self = isinstance(store.named, ast.Attribute) and name_of(store.named.value) in ("self", "cls")
    # An object that a variable holds is often an attribute of the same name too.
    return variable is not None or not on_self or store.scope.owner in classes


def _best(stores: list[Store], holder: Holder) -> list[Place]:
    keeps_graph = any(
        child.role == "graph" for item in (holder, *holder.children.values()) for child in item.children.values()
    )
    root = holder
    while root.parent and not attribute_of(root.step):
        root = root.parent

    def doubt(store: Store) -> tuple[bool, bool, bool]:
        is_variable = isinstance(store.named, ast.Name)
        elsewhere = root.scope is not None and root.scope[1] not in ("<module>", store.scope.function)
        return store.is_plain or keeps_graph and store.detaches, root.scope is not None and not is_variable, elsewhere

    least = min(map(doubt, stores), default=None)
    return list(dict.fromkeys((store.scope.file, store.line) for store in stores if doubt(store) == least))
