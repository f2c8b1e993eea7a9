"""An inventory: the holders of all that is live, and which of those are no longer needed.

An object belongs to the first root that reaches it. So the walk starts from all that the job may still read, and only
then from its caches, the tracebacks of its handled errors, and its unused variables. What those are the first to reach
has no other way to it.
"""

from __future__ import annotations

import sys

from _memcreep import ending, frameworks, native
from _memcreep.origins import is_users, read_source
from _memcreep.search import exit_functions, kinds, roots, rows, steps
from _memcreep.search.walk import note_fault
from _memcreep.syntax import last_line, parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterator
    from types import FrameType
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.liveness import Liveness
    from _memcreep.search.walk import Walk

    Unused = dict[FrameType, tuple[Liveness, dict[str, object]]]
    # For the holder of an unused object: its frame, and the variables there that have it.
    Variables = tuple[Liveness, FrameType, list[str]]
    Advice = dict[Holder, Variables]


def take(walk: Walk, when: str, modules: list[tuple[str, object]]) -> Generator[None, None, dict[str, object]]:
    failed, handled = ending.errors(is_failure=when == "failure")
    offsets = {frame: [frame.f_lasti] for frame in roots.running_frames(with_last_error=False)}
    for frame, offset in [entry for error in reversed(failed) for entry in ending.frames_of(error)]:
        offsets.setdefault(frame, []).append(offset)
    for error in (*failed, *handled):
        native.hide(error)
    frames = list(offsets)
    unused = _unused_variables(offsets, modules) if when != "end" else {}

    for _ in roots.offer_needed(walk, frames, modules, {frame: set(names) for frame, (_, names) in unused.items()}):
        yield from _drain(walk)
    exit_functions.offer(walk)
    for stage in ("cached", "handled"):
        if stage == "handled":
            for error in handled:
                holder = walk.offer_root(
                    ending.traceback_of(error),
                    "user",
                    ("object", f"the traceback of a handled {kinds.short_name(type(error))}"),
                )
                if holder:
                    holder.need = "handled"
        walk.release(stage)
        yield from _drain(walk)
    advice = _offer_unused(walk, unused)
    yield from _drain(walk)
    # What waited would pass for garbage of its own.
    walk.wait_no_more()
    native.offer_unreachable()
    yield
    for check in walk.at_end:
        check()
    return {"holders": _rows(walk, advice), "is_evaluating": frameworks.is_evaluating(frames)}


def _drain(walk: Walk) -> Iterator[None]:
    """Has the shim follow what was offered, and then what probes have put off so that other names come first."""
    yield
    while walk.release("later"):
        yield


def _unused_variables(offsets: dict[FrameType, list[int]], modules: list[tuple[str, object]]) -> Unused:
    # The job's modules may reach the script's variables, and so may a person at a prompt.
    main = sys.modules.get("__main__")
    is_imported = any(value is main for _, module in modules for value in (native.attributes(module) or {}).values())
    is_open = is_imported or sys.flags.inspect or roots.is_in_notebook()
    trees: dict[str, Any] = {}
    found = {}
    for frame, at in offsets.items():
        code, file = frame.f_code, frame.f_code.co_filename
        is_script = code.co_name == "<module>" and frame.f_globals is native.attributes(main)
        if is_users(file) and (code.co_name != "<module>" or is_script and not is_open):
            try:
                from _memcreep.search.liveness import Liveness

                trees[file] = trees[file] if file in trees else parse(read_source(file) or b"?", file)
                liveness = trees[file] and Liveness(code, at, trees[file])
                variables = dict(native.variables_of(frame)).items() if liveness else ()
                names = {name: it for name, it in variables if _is_plain(name, it) and liveness.is_unused(name)}
                found[frame] = liveness, names
            except Exception as error:
                note_fault(error, "the variables of a frame")
    return found


def _is_plain(name: object, value: object) -> bool:
    """Modules, functions and classes are found by name."""
    is_named = kinds.short_name(type(value)) in ("module", "function") or issubclass(type(value), type)
    return type(name) is str and not name.startswith("__") and not is_named


def _offer_unused(walk: Walk, unused: Unused) -> Advice:
    advice = {}
    for frame, (liveness, variables) in unused.items():
        for name, value in variables.items():
            holder = walk.offer_root(value, "user", roots.step_to(frame, name))
            if holder:
                holder.need, holder.mine = "unused", True
                advice[holder] = (
                    liveness,
                    frame,
                    [other for other, it in variables.items() if it is value],
                )
    return advice


def _rows(walk: Walk, advice: Advice) -> list[dict[str, object]]:
    spare = " ".join(str(number) for number, holder in walk.census.holders.items() if holder.need)
    found = []
    for number, sharers, is_missed in native.take_stock(spare):
        holder = walk.census.complete(number)
        if holder in advice:
            others = [advice[it] for it in map(walk.census.get, sharers) if it in advice and it is not holder]
            # An object may be kept for what happens when it goes, as a temporary folder is.
            holder.need = None if is_missed else _unused(*advice[holder], others, number in sharers)
        holder.need = holder.need or _need_by_its_root(holder)
        purpose = "activations" if holder.role == "graph" else frameworks.purpose_of(holder.kind)
        row = {**rows.own_fields(holder), "need": holder.need, "purpose": purpose}
        found.append({"parent": holder.parent and holder.parent.id, **{key: it for key, it in row.items() if it}})
    return found


def _unused(liveness: Liveness, frame: FrameType, names: list[str], others: list[Variables], is_cyclic: bool) -> object:
    beside = [name for _, other, more in others if other is frame for name in more]
    elsewhere = [
        f"{other.f_code.co_name}(): {name}" for _, other, more in others if other is not frame for name in more
    ]
    found: dict[str, object] = {
        "function": frame.f_code.co_name,
        "names": names + beside,
        "elsewhere": elsewhere,
        "is_cyclic": is_cyclic,
    }
    release = None if others else liveness.release_of(names)
    if release:
        statement, may_be_unbound = release
        place = {"file": frame.f_code.co_filename, "line": last_line(statement)}
        extent = {"place": place, "first_line": statement.lineno, "ends_block": hasattr(statement, "body")}
        found["after"] = {**extent, "may_be_unbound": may_be_unbound}
    return {"unused": found}


def _need_by_its_root(holder: Holder) -> object:
    if holder.root == "garbage" and not holder.parent:
        link, step = holder.closed_by or (None, steps.HIDDEN)
        while link and not steps.attribute_of(step):
            step, link = link.step, link.parent
        return {"garbage": {"closed_by": steps.attribute_of(step) or None}}
    top = holder.top
    # A library's own state is its own business. An object of the user's there, which no variable leads to, is not.
    is_users_object = holder.kind is not None and kinds.is_users_class(holder.kind)
    return "registered" if top.root == "library" and top.step[0] == "global" and is_users_object else None
