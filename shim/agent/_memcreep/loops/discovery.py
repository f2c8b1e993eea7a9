"""Finds what repeats on a stack where the job was seen to work, in whoever's code.

`schedule/scout.rs` gives the stacks. Going inwards from the outermost frame, it takes:

- each loop that a frame stands in, unless that only polls, in which case nothing under it is the work;
- each function that the standard library or a comprehension calls, as for every request of an asyncio server.

Before 3.12, a loop that is running cannot be watched. The calls that it makes are counted in its place.
"""

from __future__ import annotations

import sys
import time

from _memcreep import frameworks, syntax
from _memcreep.loops import candidates
from _memcreep.origins import STDLIB, is_installed, read_source

if sys.version_info >= (3, 12):
    from _memcreep.loops.monitoring import watch_running
else:
    from _memcreep.loops.insertion import watch_running

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast

    from _memcreep.loops.candidates import Loop
else:
    import _ast as ast

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# As for epochs, their steps, and one more around them. Deeper loops are the inside of one step.
_MOST_NESTED = 3
# It may take this much CPU time at once, and then this share of the job's.
_ALLOWANCE_SECONDS, _SHARE = 0.5, 0.005


class Frame:
    def __init__(self, text: bytes) -> None:
        watched, line, self.function, self.file = text.decode(errors="replace").split("\t", 3)
        # The first lines of the loops around it, and of its function, as far as they are watched already.
        self.watched, self.line = set(map(int, watched.split())), int(line)
        self.is_pythons = self.file[:1] == "<" or self.file.startswith(f"{STDLIB}/") and not is_installed(self.file)


class Place:
    """What a frame stands in."""

    def __init__(self, frame: Frame) -> None:
        tree = _parse_function(frame)
        statements = syntax.around(tree, frame.line) if tree else []
        names = [getattr(node, "name", None) if isinstance(node, syntax.FUNCTIONS) else None for node in statements]
        start = max((at + 1 for at, name in enumerate(names) if name == frame.function), default=0)
        function = statements[start - 1] if start else None
        self.function = function if isinstance(function, syntax.FUNCTIONS) else None
        is_known = self.function is not None or frame.function == "<module>"
        inside = statements[start:] if is_known and not any(names[start:]) else []
        self.is_left_alone = self.function is not None and candidates.is_left_alone(self.function, candidates.INNER)
        self.loops = [
            candidates.Loop(node, frame.function, frame.file, None if depth else [])
            for depth, node in enumerate(node for node in inside if isinstance(node, syntax.LOOPS))
        ]
        parts = [part for node in inside[-1:] for part in syntax.walk(node) if isinstance(part, _COMPREHENSIONS)]
        self.maps = any(part.lineno <= frame.line <= syntax.last_line(part) for part in parts)


_seconds = 0.0
# By its file and first line, for all that was tried.
_is_watched: dict[tuple[str, int], bool] = {}


def follow(lead: tuple[bytes, int]) -> None:
    """Takes a stack, outermost frame first, and the number of its frames that were seen before."""
    global _seconds
    began = time.thread_time()
    if _seconds <= _ALLOWANCE_SECONDS + _SHARE * time.process_time():
        try:
            _watch_all([Frame(text) for text in lead[0].splitlines()], lead[1])
        finally:
            _seconds += time.thread_time() - began


def _watch_all(frames: list[Frame], staying: int) -> None:
    nested, repeats_calls = 0, False
    # The running loop around this frame, which could not be watched itself.
    around: Loop | None = None
    for depth, frame in enumerate(frames[: staying + 1]):
        if frame.is_pythons or frame.function.endswith(("comp>", "<genexpr>", "<lambda>")):
            repeats_calls, around = not nested, around if not frame.is_pythons else None
            continue
        if nested >= _MOST_NESTED or any(part in frame.file for part in frameworks.compilers):
            return
        place = Place(frame)
        if place.is_left_alone:
            return
        is_staying = depth < staying
        if place.function and (around or repeats_calls and is_staying):
            calls = candidates.Loop(place.function, frame.function, frame.file, None)
            if not around or candidates.stands_for(calls, around):
                _watch(calls, frame)
        repeats_calls, around = place.maps and not nested, None
        for loop in place.loops[: _MOST_NESTED - nested] if is_staying else ():
            if loop.may_poll:
                return
            nested += 1
            around = None if _watch(loop, frame) else loop


def _watch(loop: Loop, frame: Frame) -> bool:
    """Gives whether it is watched now."""
    loop.is_discovered, place = True, (loop.file, loop.first_line)
    if loop.first_line not in frame.watched and place not in _is_watched:
        _is_watched[place] = watch_running(loop)
    return _is_watched.get(place, True)


def _parse_function(frame: Frame) -> ast.Module | None:
    """A library's file may have thousands of lines, so only the frame's function is parsed, at its own place."""
    source = read_source(frame.file) or b""
    if frame.function == "<module>":
        return syntax.parse(source, frame.file)
    lines = source.splitlines()
    heads = tuple(f"{word} {frame.function}{mark}".encode() for word in ("def", "async def") for mark in "([")
    starts = [at for at, line in enumerate(lines[: frame.line]) if line.lstrip().startswith(heads)]
    if not starts:
        return None
    first, margin = starts[-1], _margin(lines[starts[-1]])
    after = (
        at
        for at in range(frame.line, len(lines))
        if _margin(lines[at]) <= margin and lines[at].lstrip()[:1] not in b"#)"
    )
    last = next(after, len(lines))
    while first and lines[first - 1][margin:].startswith(b"@"):
        first -= 1
    # An indented function needs a statement around it.
    before = [b"if 1:" if margin else b"", *[b""] * first][:first]
    return syntax.parse(b"\n".join([*before, *lines[first:last], b""]), frame.file)


def _margin(line: bytes) -> int:
    return len(line) - len(line.lstrip())
