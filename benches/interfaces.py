"""Times each command on a run of the usual size, and on one ten times as large."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent / "python"
SITES, RANKS, ITERATIONS = 2000, 64, 20
# Ten times the input may take this many times as long, which leaves room for noise.
MOST_SECONDS, MOST_RATIO = 1.0, 13

# The number of a library's lines that allocate sets the size of the dumps. The script has a function for every ten.
LIBRARY_FUNCTION = "def part{0}():\n    return bytes(66_000)\n"
OWN_FUNCTION = "def helper{0}(rows):\n    return [len(row) + {0} for row in rows]\n"
JOB = """
import sys
sys.path.insert(0, "{packages}")
import parts
{helpers}

def attempt(size):
    raise ValueError(bytearray(size).count(1))


def load(size):
    batch = bytearray(size)
    return attempt(len(batch))


errors = []
for epoch in range(30):
    state = None
    state = parts.build()
    try:
        load(2 << 20)
    except ValueError as error:
        errors.append(error)
"""
LEAK_TEST = """
import sys, time, memcreep
began = time.monotonic()
memcreep.assert_no_leak(lambda: bytearray(1 << 20), iterations=int(sys.argv[1]))
print(time.monotonic() - began)
"""


def record(memcreep: str, work: Path, sites: int) -> Path:
    script, run, packages = work / f"job{sites}.py", work / f"run{sites}", work / str(sites) / "site-packages"
    packages.mkdir(parents=True)
    build = f"def build():\n    return [globals()[f'part{{n}}']() for n in range({sites})]\n"
    (packages / "parts.py").write_text("".join(map(LIBRARY_FUNCTION.format, range(sites))) + build)
    script.write_text(JOB.format(packages=packages, helpers="".join(map(OWN_FUNCTION.format, range(sites // 10)))))
    subprocess.run(
        [memcreep, "run", "--holders", "-o", run, "--", sys.executable, script], capture_output=True, check=True
    )
    return run


def copy_as_ranks(run: Path, ranks: int) -> Path:
    """Eight to a host."""
    files, copy = {file.name: file.read_text() for file in run.glob("*/*.json")}, run.with_name(f"ranks{ranks}")
    for rank in range(ranks):
        folder = copy / f"node{rank // 8}-{1000 + rank}"
        folder.mkdir(parents=True)
        for name, text in files.items():
            text = re.sub(r'"pid":\d+,"host":"[^"]*"', f'"pid":{1000 + rank},"host":"node{rank // 8}"', text, count=1)
            (folder / name).write_text(re.sub(r'"rank":(null|\d+)', f'"rank":{rank}', text, count=1))
    os.sync()  # Or the report would wait behind the writing of its own input.
    return copy


def seconds_of(command: list[str | Path], status: int = 0) -> float:
    began = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, f"{command} gave {done.returncode}: {done.stderr}"
    return time.monotonic() - began


def leak_test_seconds(memcreep: str, work: Path, iterations: int) -> float:
    variables = {**os.environ, "PYTHONPATH": str(PACKAGE), "PATH": f"{Path(memcreep).parent}:{os.environ['PATH']}"}
    job = [
        memcreep,
        "run",
        "-o",
        str(work / f"test{iterations}"),
        "--",
        sys.executable,
        "-c",
        LEAK_TEST,
        str(iterations),
    ]
    return float(subprocess.run(job, env=variables, capture_output=True, check=True).stdout)


def measure(memcreep: str) -> bool:
    """Prints a row for each interface. Returns whether every target was met."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        runs = [record(memcreep, work, sites) for sites in (SITES, 10 * SITES)]
        times = {
            "report": [seconds_of([memcreep, "report", run]) for run in runs],
            "diff": [seconds_of([memcreep, "diff", run, run]) for run in runs],
            "check": [seconds_of([memcreep, "check", run], status=1) for run in runs],
            "watch --once": [seconds_of([memcreep, "watch", "--once", run]) for run in runs],
            "the page": [seconds_of([memcreep, "report", run, "--html", work / "page.html"]) for run in runs],
            "holders": [seconds_of([memcreep, "holders", run]) for run in runs],
            "fix": [seconds_of([memcreep, "fix", run]) for run in runs],
            "assert_no_leak": [leak_test_seconds(memcreep, work, count) for count in (ITERATIONS, 10 * ITERATIONS)],
            f"report, {RANKS} ranks": [
                seconds_of([memcreep, "report", copy_as_ranks(runs[0], ranks)]) for ranks in (RANKS, 10 * RANKS)
            ],
        }
    met = {name: usual < MOST_SECONDS and large < usual * MOST_RATIO for name, (usual, large) in times.items()}
    for name, (usual, large) in times.items():
        print(f"{name:18} {usual:.2f} s, and {large:.2f} s at ten times the size  {'ok' if met[name] else 'MISS'}")
    return all(met.values())
