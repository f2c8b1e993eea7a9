"""Shows that memcreep's cost does not grow with the job: each measure at a usual size, and at ten times it."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent

LATE_LEAK = """
import sys
steps, kept = int(sys.argv[1]), []
for step in range(steps):
    if step >= steps // 2:
        kept.append(bytes(300))
"""
FRESH_WORKERS = """
import sys, torch
loader = torch.utils.data.DataLoader(torch.zeros(4, 8), batch_size=2, num_workers=2)
for epoch in range(int(sys.argv[1])):
    print(sum(batch.sum() for batch in loader), file=sys.stderr)
"""
GENERATED_CODE = """
import resource, sys
kept = []
for step in range(int(sys.argv[1])):
    exec(compile("kept[:] = [bytes(70_000)]", f"<generated {step}>", "exec"))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""
# The pause is by the clock, as the job also waits for the copy to let go of its pages.
LARGE_LEAK = """
import sys, threading, time
gibibytes, size, threads = map(int, sys.argv[1:])
[threading.Thread(target=time.sleep, args=[999], daemon=True).start() for _ in range(threads - 1)]
ballast, kept, pauses = [b"x" * size for _ in range((gibibytes << 30) // size)], [], []
last = time.monotonic()
for epoch in range(8):
    pauses.append(time.monotonic() - last)
    kept.append(bytes(4 << 20))
    last = time.monotonic()
print(round(max(*pauses, time.monotonic() - last) * 1e3))
"""
MANY_OBJECTS = """
import gc, sys, time
rows, kept, pauses = [(row, str(row)) for row in range(int(sys.argv[1]) // 3)], [], []
gc.collect()
last = time.monotonic()
for epoch in range(8):
    pauses.append(time.monotonic() - last)
    kept.append(bytes(4 << 20))
    last = time.monotonic()
print(round(max(*pauses, time.monotonic() - last) * 1e3))
"""
# It prints its peak, with those of the processes below it, as a share of its size before the loop.
REWRITTEN_STATE = """
import ctypes, os, sys, time
def anonymous(pid):
    try:
        own = int(open(f"/proc/{pid}/smaps_rollup").read().split("Pss_Anon:")[1].split()[0])
        return own + sum(map(anonymous, open(f"/proc/{pid}/task/{pid}/children").read().split()))
    except (OSError, IndexError):
        return 0
libc, size = ctypes.CDLL(None), 4 << 20
PR_SET_CHILD_SUBREAPER = 36  # The search is then among its children.
libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
state = [(ctypes.c_char * size)(b"x") for _ in range(256)]
[ctypes.memset(block, 1, size) for block in state]
if sys.argv[1] == "pinned":
    IO_URING_SETUP, IO_URING_REGISTER = 425, 427
    ring = libc.syscall(IO_URING_SETUP, 4, ctypes.create_string_buffer(120))
    ranges = (ctypes.c_size_t * 512)(*(word for block in state for word in (ctypes.addressof(block), size)))
    assert libc.syscall(IO_URING_REGISTER, ring, 0, ranges, 256) == 0, "cannot pin memory here"
index, kept = [{"id": row} for row in range(200_000)], []
peak = before = anonymous(os.getpid())
for step in range(8):
    kept.append(bytearray(b"x") * (1 << 20))
    for first in range(0, len(state), 16):
        [ctypes.memset(block, step + 1, size) for block in state[first : first + 16]]
        peak = max(peak, anonymous(os.getpid()) - (len(kept) << 10))
print(peak / before)
"""


class Run:
    def __init__(self, memcreep: str, work: Path, arguments: list[str]) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=work))
        done = subprocess.run(
            [memcreep, "run", "-o", str(self.folder), *arguments], capture_output=True, text=True, check=True
        )
        self.printed = done.stdout.strip()
        began = time.monotonic()
        self.report: Any = json.loads(
            subprocess.check_output([memcreep, "report", self.folder, "--json", "--min-rate", "100"])
        )
        self.report_seconds = time.monotonic() - began
        self.mebibytes = sum(file.stat().st_size for file in self.folder.rglob("*.json")) / (1 << 20)
        self.processes = sum(entry.is_dir() for entry in self.folder.iterdir())


def measure(memcreep: str, only: str) -> bool:
    """Prints a row for each measure. Returns whether every target was met."""
    results = []

    def row(name: str, size: int, text: str, ok: bool) -> None:
        print(f"{name:18} {size:>9,}  {text}  {'ok' if ok else 'MISS'}", flush=True)
        results.append(ok)

    def sizes(name: str, usual: int) -> tuple[int, ...]:
        return (usual, usual * 10) if re.search(only, name) else ()

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        subprocess.run(["cc", "-O1", HERE / "live_blocks.c", "-o", work / "live_blocks"], check=True)
        for size in sizes("live_blocks", 100_000):
            pause = float(Run(memcreep, work, ["--exact", str(work / "live_blocks"), str(size)]).printed)
            row("live_blocks", size, f"a marker pauses {pause} ms", pause < 50)
        for size in sizes("iterations", 1_000_000):
            run = Run(memcreep, work, [sys.executable, "-c", LATE_LEAK, str(size)])
            onset = next((finding["since_iteration"] for finding in run.report["findings"]), 0)
            text = f"{run.mebibytes:.1f} MiB; onset {onset:,} for {size // 2:,}; report in {run.report_seconds:.2f} s"
            row(
                "iterations",
                size,
                text,
                run.mebibytes < 100 and abs(onset / size - 0.5) < 0.1 and run.report_seconds < 2,
            )
        for size in sizes("fresh_workers", 100):
            venv = subprocess.check_output([HERE.parent / "scripts/make-env", "torch"], text=True).strip()
            run = Run(memcreep, work, [f"{venv}/bin/python", "-c", FRESH_WORKERS, str(size)])
            text = f"{run.processes} process folders, {run.mebibytes:.1f} MiB; report in {run.report_seconds:.2f} s"
            row("fresh_workers", size, text, run.processes < 10 and run.mebibytes < 100 and run.report_seconds < 2)
        peaks = []
        for size in sizes("new_sites", 100_000):
            run = Run(memcreep, work, [sys.executable, "-c", GENERATED_CODE, str(size)])
            peaks.append(int(run.printed))
            said = any("merged" in note for note in run.report["notes"])
            row(
                "new_sites",
                size,
                f"peak resident size {peaks[-1]} MiB; the report mentions merging: {said}",
                said and peaks[-1] < peaks[0] * 1.2,
            )
        pauses = ((2, 100_000, 2), (16, 16 << 20, 1), (16, 16 << 20, 2))
        for size, block, threads in pauses if re.search(only, "search_pause") else ():
            run = Run(memcreep, work, [sys.executable, "-c", LARGE_LEAK, str(size), str(block), str(threads)])
            found = any(finding["held_by"] for finding in run.report["findings"])
            row(
                "search_pause",
                size,
                f"GiB in blocks of {block:,} bytes, {threads} threads: the longest pause is {run.printed} ms",
                found and int(run.printed) <= 100,
            )
        for size in sizes("many_objects", 1_000_000):
            run = Run(memcreep, work, [sys.executable, "-c", MANY_OBJECTS, str(size)])
            holders = [finding["held_by"] for finding in run.report["findings"]]
            text = f"held by {holders}; the longest pause is {run.printed} ms"
            row("many_objects", size, text, holders == ["kept[*]"] and int(run.printed) < 200)
        for kind in ("plain", "pinned") if re.search(only, "search_memory") else ():
            run = Run(memcreep, work, [sys.executable, "-c", REWRITTEN_STATE, kind])
            found, added = any(finding["held_by"] for finding in run.report["findings"]), float(run.printed) - 1
            row("search_memory", 1, f"GiB of {kind} state: searches add {added:.1%}", found and added <= 0.15)
    return all(results)
