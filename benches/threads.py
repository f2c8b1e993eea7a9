"""What an allocation costs when many threads make them at once: see threads.c."""

from __future__ import annotations

import os
import subprocess
import tempfile
from statistics import median

from overhead import HERE

OPERATIONS, MOST_RATIO = 6_400_000, 1.5


def measure(memcreep: str, rounds: int) -> bool:
    """The bare program slows down too as threads meet, so the target is for what memcreep adds."""
    added = {}
    with tempfile.TemporaryDirectory() as work:
        subprocess.run(["cc", "-O2", "-pthread", "-rdynamic", HERE / "threads.c", "-o", f"{work}/threads"], check=True)

        def figures(*command: str) -> list[float]:
            runs = [subprocess.run(command, cwd=work, capture_output=True, check=True) for _ in range(rounds)]
            return [median(map(float, column)) for column in zip(*(run.stdout.split() for run in runs))]

        for threads in 1, 4, 16, 64:
            job = ["./threads", str(threads), str(OPERATIONS)]
            (bare, _), (watched, waiting) = figures(*job), figures(memcreep, "run", "--", *job)
            added[threads] = watched - bare
            print(
                f"threads {threads:3}  bare {bare:.0f} ns  watched {watched:.0f} ns  asleep on locks {waiting:.0f} ns"
            )
    ratio, cores = added[64] / added[1], len(os.sched_getaffinity(0))
    print(
        f"threads  64 add {ratio:.2f} times what one does, on {cores} cores  {'ok' if ratio <= MOST_RATIO else 'MISS'}"
    )
    return ratio <= MOST_RATIO
