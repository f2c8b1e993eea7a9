"""Measures the holder search beside guppy3 and the collector, the wait for the report, and the size of a run."""

from __future__ import annotations

import ctypes
import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parent / "workloads"
OBJECTS = 4_600_000
CLEAN_SECONDS = "120"
LIBRARIES = ("transformers", "lightning", "timm")
PR_SET_CHILD_SUBREAPER, ALL_CHILDREN = 36, 0x40000000
MIB = 1 << 20


def environment(name: str) -> Path:
    return Path(subprocess.check_output([WORKLOADS.parents[1] / "scripts/make-env", name], text=True).strip())


def costliest_search(memcreep: str, job: list[str], variables: dict[str, str]) -> tuple[float, float]:
    """Its CPU seconds, and the MiB of all its page faults, which is at least what it adds.

    The job runs without `memcreep run`, which would end searches early. They are orphans, which this process adopts.
    """
    library, costs = subprocess.check_output([memcreep, "lib-path"], text=True).strip(), []
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as run:
        subprocess.run(
            job, env={**variables, "LD_PRELOAD": library, "MEMCREEP_OUT": run}, capture_output=True, check=True
        )
        with suppress(ChildProcessError):
            while True:
                _, _, used = os.wait4(-1, ALL_CHILDREN)
                costs.append((used.ru_utime + used.ru_stime, used.ru_minflt * os.sysconf("SC_PAGESIZE") / MIB))
        findings = json.loads(subprocess.check_output([memcreep, "report", run, "--json"]))["findings"]
    holders = [finding["held_by"] for finding in findings]
    assert "kept[*]" in holders, f"the search found {holders}"
    return max(seconds for seconds, _ in costs), max(size for _, size in costs)


def wait_and_size(memcreep: str, job: list[str], variables: dict[str, str]) -> tuple[float, float, str]:
    """The seconds from the job's end to that of `memcreep run`, the MB of its largest process, and the verdict."""
    with tempfile.TemporaryDirectory() as run:
        stamped = [memcreep, "run", "-o", run, "--", "sh", "-c", '"$@" >&2; date +%s.%N', "-", *job]
        ended = float(subprocess.run(stamped, env=variables, capture_output=True, check=True).stdout)
        waited = time.time() - ended
        size = max(sum(file.stat().st_size for file in folder.iterdir()) for folder in Path(run).glob("*/"))
        return waited, size / 1e6, json.loads(subprocess.check_output([memcreep, "report", run, "--json"]))["verdict"]


def measure(memcreep: str, only: str) -> bool:
    """Prints a row for each measure. Returns whether every target was met."""
    results = []

    def row(name: str, text: str, ok: bool) -> None:
        print(f"{name:28} {text}  {'ok' if ok else 'MISS'}", flush=True)
        results.append(ok)

    if re.search(only, "search_heap"):
        job = [str(environment("search") / "bin/python"), str(WORKLOADS / "many_objects.py")]
        collector, guppy = map(float, subprocess.check_output([*job, str(OBJECTS), "peers"]).split())
        small, (seconds, size) = (
            costliest_search(memcreep, [*job, str(n)], {**os.environ}) for n in (OBJECTS // 10, OBJECTS)
        )
        peers = f"guppy3 {guppy:.2f} s, gc.collect() {collector:.2f} s"
        row("search_heap", f"{OBJECTS:,} objects in {seconds:.2f} s and {size:.0f} MiB; {peers}", seconds <= guppy / 4)
        ratios = seconds / small[0], size / small[1]
        row(
            "search_heap",
            "{:.1f} times the time and {:.1f} times the memory of a tenth".format(*ratios),
            max(ratios) <= 12,
        )
    for library in (library for library in LIBRARIES if re.search(only, f"search_{library}")):
        added = next(environment("search").glob("lib/*/site-packages"))
        variables = {**os.environ, "OMP_NUM_THREADS": "1", **({"PYTHONPATH": str(added)} if library == "timm" else {})}
        job = [str(environment("torch") / "bin/python"), str(WORKLOADS / "library_jobs.py"), library]
        seconds, size = costliest_search(memcreep, [*job, "leaking"], variables)
        row(f"search_{library}", f"{seconds:.2f} s and {size:.0f} MiB", seconds <= 1.5 and size <= 100)
        waited, _, verdict = wait_and_size(memcreep, [*job, "leaking"], variables)
        row(f"search_{library}", f"{verdict}: reported after {waited:.2f} s", verdict == "leak" and waited <= 5)
        waited, size, verdict = wait_and_size(memcreep, [*job, "clean", CLEAN_SECONDS], variables)
        text = f"{verdict}: reported after {waited:.2f} s; {size:.1f} MB of files"
        row(f"search_{library}", text, verdict == "clean" and waited <= 1 and size < 5)
    return all(results)
