"""Finds what holds the recorded blocks. Runs only in a copy of the process, which is thrown away afterwards.

It walks from the user's variables first. It goes on to the rest of long containers, to libraries and to unreachable
objects only while blocks are left without a holder, or may have another. What is still left goes to the shim's scan
for pointers. It runs no method of the user's classes and
frees no object of the job's: a finaliser could delete a file that the job still needs.
"""

from __future__ import annotations

import gc

from _memcreep import native
from _memcreep.encode import encode
from _memcreep.search import kinds, roots, rows
from _memcreep.search.census import Census
from _memcreep.search.intent import Intent
from _memcreep.search.statements import Statements
from _memcreep.search.walk import Walk

_NEGLIGIBLE_BYTES = 128 << 10
# One sampled block can stand for this much. Beside a leak that has its holder, it is not worth a walk of every library.
_STRAY_BYTES = 1 << 20

_keep: list[Walk] = []


def search() -> bytes:
    """The census's own fields, as JSON. The shim has disabled the collector."""
    # From here on the collector's own lists hold only what the search makes.
    gc.freeze()
    walk = Walk(Census())
    _keep.append(walk)
    frames, modules = roots.running_frames(), roots.users_modules()
    roots.offer_users(walk, frames, modules)
    if walk.postponed and (native.has_copied_pages() or _lacks_holders(walk)):
        walk.run_postponed()
    if _lacks_holders(walk) or _may_share():
        roots.offer_libraries_frames(walk, frames)
    thorough = _lacks_holders(walk)
    if thorough or _may_share():
        roots.offer_libraries(walk)
    if thorough:
        walk.run_postponed()
        roots.walk_unreachable(walk)
    walk.views.judge()
    statements = Statements(roots.user_files(frames, modules))
    scanned = _scan(walk) if thorough and not walk.is_stopped and _lacks_holders(walk) else []
    holders, position = rows.export(walk.census, statements, Intent(statements, frames), scanned)
    found = {"thorough": thorough, "holders": holders, "graphs_retained": statements.retaining_graphs()}
    positions = [[number, position[number]] for number in scanned]
    return encode({**found, "scanned": positions, "passed_on": _passed_on(statements)})


def _passed_on(statements: Statements) -> list[dict[str, object]]:
    if not native.leaked_sites():
        return []
    # Few searches need it, and each loads its imports afresh.
    from _memcreep.search import passing

    return passing.of_leaked_objects(statements)


def _scan(walk: Walk) -> list[int]:
    """The holders whose objects' native sides lead to blocks that are left."""
    holders = walk.census.holders
    types = {id(holder.kind): holder.kind for holder in holders}
    digits = {key: b"1" if kind and kinds.has_native_side(kind) else b"0" for key, kind in types.items()}
    return list(map(int, native.scan(b"".join(digits[id(holder.kind)] for holder in holders)).split()))


def _lacks_holders(walk: Walk) -> bool:
    claimable, small, claimed = native.lingering()
    negligible = max(_NEGLIGIBLE_BYTES, min(_STRAY_BYTES, (claimed + min(small, walk.native_bytes)) // 4))
    return claimable > negligible or small > 2 * walk.native_bytes + negligible


def _may_share() -> bool:
    _, _, claimed = native.lingering()
    return native.shared_bytes() > max(claimed * 2 // 3, _STRAY_BYTES)
