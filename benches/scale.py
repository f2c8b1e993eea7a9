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
        kept.append(bytes(1200))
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
LARGE_LEAK = """
import sys, time
ballast, kept, pauses, last = [b"x" * 100_000 for _ in range(int(sys.argv[1]) * 10_486)], [], [], time.thread_time()
for epoch in range(8):
    pauses.append(time.thread_time() - last)
    kept.append(bytes(4 << 20))
    last = time.thread_time()
print(round(max(pauses) * 1e3))
"""


class Run:
    def __init__(self, memcreep: str, work: Path, arguments: list[str]) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=work))
        done = subprocess.run(
            [memcreep, "run", "-o", str(self.folder), *arguments], capture_output=True, text=True, check=True
        )
        self.printed = done.stdout.strip()
        began = time.monotonic()
        self.report: Any = json.loads(subprocess.check_output([memcreep, "report", self.folder, "--json"]))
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
        for size in sizes("iterations", 100_000):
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
        for size in (2,) if re.search(only, "search_pause") else ():
            run = Run(memcreep, work, [sys.executable, "-c", LARGE_LEAK, str(size)])
            found = any(finding["held_by"] for finding in run.report["findings"])
            row(
                "search_pause",
                size,
                f"GiB resident: the longest marker, with its search, takes {run.printed} ms",
                found and int(run.printed) <= 100,
            )
    return all(results)
