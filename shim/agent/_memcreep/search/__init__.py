"""Finds what holds the recorded blocks. Runs only in a copy of the process, which is thrown away afterwards.

It walks from the user's variables first, and goes on to libraries and to unreachable objects only while blocks are
left without a holder. It runs no method of the user's classes and frees no object of the job's: a finaliser could
delete a file that the job still needs.
"""

from __future__ import annotations

import gc

from _memcreep import native
from _memcreep.encode import encode
from _memcreep.search import roots
from _memcreep.search.census import Census
from _memcreep.search.stores import Stores
from _memcreep.search.walk import Walk

_NEGLIGIBLE_BYTES = 128 << 10
# One sampled block can stand for this much. Beside a leak that has its holder, it is not worth a walk of every library.
_STRAY_BYTES = 1 << 20


def search() -> tuple[bytes, bool]:
    """The holders as JSON, and whether the search was thorough. The shim has disabled the collector."""
    # From here on the collector's own lists hold only what the search makes.
    gc.freeze()
    census = Census()
    walk = Walk(census)
    frames = roots.running_frames()
    roots.offer_users(walk, frames)
    walk.run()
    claimable, small, claimed = native.lingering()
    negligible = max(_NEGLIGIBLE_BYTES, min(_STRAY_BYTES, (claimed + min(small, walk.native_bytes)) // 4))
    thorough = claimable > negligible or small > 2 * walk.native_bytes + negligible
    if thorough:
        roots.offer_libraries(walk, frames)
        walk.run()
        roots.walk_unreachable(walk)
    walk.views.judge()
    _keep.append(walk)
    return encode(census.export(Stores(roots.user_files(frames)).of)), thorough


_keep: list[Walk] = []
