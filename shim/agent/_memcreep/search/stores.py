"""Finds the lines that store into a holder, among the user's statements or among those of libraries.

A container's own storage is allocated by the statement that stores into it, so where such a block was recorded, its
stack is the answer. Otherwise the answer is inferred, from the statements that ran and name the holder.
"""

from __future__ import annotations

from _memcreep import native
from _memcreep.origins import installed_package, is_installed, is_users
from _memcreep.search import kinds
from _memcreep.search.statements import ADDS, CALLS, REBINDS
from _memcreep.search.steps import ITEM, attribute_of
from _memcreep.syntax import name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast

    from _memcreep.search.census import Holder, Place
    from _memcreep.search.statements import Statements, Store
    from _memcreep.search.steps import Step

    # A file, a function and a name.
    Variable = tuple[str, str, str]
else:
    import _ast as ast

_CAPTURED = ("closure", "default")


def of(holder: Holder, statements: Statements) -> tuple[list[Place], list[Place], str | None]:
    """The lines to blame, the user's lines that were seen to store or to ask for it, and the library that stored."""
    if holder.defined_at:
        return [holder.defined_at] if is_users(holder.defined_at[0]) else [], [], None
    seen, library = _seen(holder)
    if holder.parent and holder.parent.role == "replay" or holder.role == "replay":
        # The loop that reads it only sets off the storing.
        made = _best([store for store in statements.named("cycle") if store.how == CALLS], holder)
        return made or seen, [place for place in seen if place in made or not made], None
    inferred, seen = _weigh(holder, seen, statements, False)
    return seen if seen and (inferred or not library) else inferred, seen, library


def inside_libraries(holder: Holder, statements: Statements) -> tuple[list[Place], list[Place]]:
    """The lines of installed code that store, and those of them that were seen to."""
    if holder.defined_at:
        return [holder.defined_at] if is_installed(holder.defined_at[0]) else [], []
    inferred, seen = _weigh(holder, seen_in_libraries(holder), statements, True)
    return seen or inferred, seen


def _weigh(
    holder: Holder, seen: list[Place], statements: Statements, is_inside: bool
) -> tuple[list[Place], list[Place]]:
    """The lines that the source points to, and those of the `seen` ones that it does not speak against."""
    if holder.top.role == "exit-functions":
        return _registering(statements), []
    if holder.running:
        return [place for function in holder.running for place in statements.calling(function)], []
    candidates = _candidates(holder, statements, is_inside)
    inferred = _best(candidates, holder)
    # A container's last growth may have come from a line that copies it, or that adds only a number to it.
    is_added_to = any(store.how == ADDS and not (store.rebuilds or store.is_plain) for store in candidates)
    misleading = [_place(store) for store in candidates if is_added_to and (store.rebuilds or store.is_plain)]
    seen = [place for place in seen if place not in misleading]
    # One that is only ever rebuilt from itself is kept by that statement, wherever its storage was made.
    if candidates and all(store.how == ADDS and store.rebuilds for store in candidates):
        seen = [place for place in seen if place in inferred]
    return inferred, seen


def _registering(statements: Statements) -> list[Place]:
    """The calls of `atexit.register` that can run more than once."""
    again = [store for store in statements.named("atexit") if store.scope.repeats or store.scope.function == "__init__"]
    return [_place(store) for store in again if _place(store) in statements.calling("register")]


def adding(holder: Holder, statements: Statements) -> list[Place]:
    """The statements that ran and add to a holder."""
    candidates = _candidates(holder, statements, True)
    named = statements.named(holder.step[1]) if holder.step[0] == "key" else []
    if named and not set(map(_place, named)).isdisjoint(_seen(holder)[0] + seen_in_libraries(holder)):
        # A variable that is named like the key was seen to stand for this entry, so other variables stand for others.
        candidates = named
    return list(dict.fromkeys(_place(store) for store in candidates if store.how == ADDS))


def frames_of(site: int) -> list[Place]:
    """Innermost first, as far as any import that it is a part of."""
    frames = []
    for line, _, file in (frame.partition(" ") for frame in native.stack_of(site).splitlines()):
        if file.startswith("<frozen importlib"):
            break
        frames.append((file, int(line)))
    return frames


def _seen(holder: Holder) -> tuple[list[Place], str | None]:
    own = [next((place for place in frames_of(site) if is_users(place[0])), None) for site in holder.storage]
    return list(dict.fromkeys(filter(None, own))), next((file for file, _ in seen_in_libraries(holder)), None)


def seen_in_libraries(holder: Holder) -> list[Place]:
    """The innermost installed line that was storing, and then the line of another package that had called it."""
    places: list[Place] = []
    for site in holder.storage:
        by_package: dict[str, Place] = {}
        for file, line in frames_of(site):
            if is_users(file):
                break
            if is_installed(file):
                by_package.setdefault(installed_package(file), (file, line))
        places += list(by_package.values())[:2]
    return list(dict.fromkeys(places))


def _candidates(holder: Holder, statements: Statements, is_inside: bool) -> list[Store]:
    if holder.role == "hooks":
        return [store for store in statements.hooks() if store.scope.repeats]
    if holder.closed_by:
        return _closing(*holder.closed_by, statements)
    return _along_path(holder, statements, is_inside)


def _closing(owner: Holder, step: Step, statements: Statements) -> list[Store]:
    """The statements that complete a cycle. Each runs once for each cycle, so `__init__` counts too."""
    link: Holder | None = owner
    while link and not attribute_of(step):
        step, link = link.step, link.parent
    stores = _named(attribute_of(step), None, _classes(link.kind), [], statements) if link else []
    return [store for store in stores if store.how != CALLS]


def _along_path(holder: Holder, statements: Statements, is_inside: bool) -> list[Store]:
    """Looks for stores into the last name on the path, and then for calls on the library objects before it.

    Only a library's own code, which `is_inside` stands for, is taken to name its private attributes. There the
    statement itself is wanted, and no call that leads to it.
    """
    keys: list[Step] = []
    direct = True
    link: Holder | None = holder
    while link:
        owner = link.owner or link.parent and link.parent.kind
        if link.step[0] in ("item", "key", "index"):
            keys.insert(0, link.step)
        elif attribute_of(link.step) or link.scope or link.step[0] in _CAPTURED:
            private = not is_inside and owner and kinds.package_of(owner) and attribute_of(link.step).startswith("_")
            found = [] if private else _feeding(link, keys, direct, holder.root != "user" and not is_inside, statements)
            # A linked list grows where its head is replaced.
            if not found and link.kind is owner:
                link = link.parent
                continue
            # The standard library's code is not read, so what counts is the call that fills its queue or its list.
            is_last = is_inside and owner and kinds.package_of(owner)
            if found or is_last or not owner or link.mine or kinds.is_users_class(owner):
                return found
            keys, direct = [], False
        link = link.parent
    return []


def _feeding(link: Holder, keys: list[Step], direct: bool, anywhere: bool, statements: Statements) -> list[Store]:
    variable = ("", "<module>", link.step[-1]) if link.step[0] in _CAPTURED else link.scope
    stores = _named(variable[2] if variable else link.step[-1], variable, _classes(link.owner), keys, statements)
    repeated = [store for store in stores if store.scope.repeats]
    if not direct:
        return [store for store in repeated if store.how != REBINDS]
    # A container that is added to is not kept alive by the statement that made it.
    adds = [store for store in repeated if store.how == ADDS]
    rebinds = [store for store in (stores if anywhere else repeated) if store.how == REBINDS and not keys]
    is_library_object = link.kind and kinds.package_of(link.kind) and link.role != "tensor"
    # Whoever was given the function keeps what it captures, and not the line that made the value.
    if link.step[0] in _CAPTURED and anywhere:
        rebinds = []
    return adds or rebinds or [store for store in repeated if store.how == CALLS and is_library_object]


def _classes(kind: type | None) -> set[str]:
    return {kinds.short_name(base) for base in kinds.bases(kind)} if kind else set()


def _named(
    name: str, variable: Variable | None, classes: set[str], keys: list[Step], statements: Statements
) -> list[Store]:
    stores = statements.named(name)
    own = [store for store in stores if _reaches(store, variable, classes) and _keys_agree(store.keys, keys)]
    return own + statements.through_aliases(name)


def _place(store: Store) -> Place:
    return store.scope.file, store.line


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
    return list(dict.fromkeys(_place(store) for store in stores if doubt(store) == least))
