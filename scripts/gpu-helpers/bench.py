"""Times a PyTorch training step and a single tensor: bare, under memcreep, and under _record_memory_history()."""

from __future__ import annotations

import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from machine import PROGRAMS, Failed, Machine, from_arguments

ROUNDS = 9
TURNS = 60
WAYS = ("bare", "memcreep", "history")


def ask(job: subprocess.Popen[str], line: str) -> list[float]:
    assert job.stdin and job.stdout
    print(end=line, file=job.stdin, flush=True)
    answer = job.stdout.readline()
    if not answer:
        raise Failed(f"exited with status {job.wait()}")
    return [float(word) for word in answer.split()]


def one_round(machine: Machine) -> tuple[int, list[dict[str, list[float]]]]:
    """One process for each way. They take short turns on one core, so that a busy machine slows them alike."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        jobs = {}
        for way in WAYS:
            watcher = machine.watching(Path(folder, "run")) if way == "memcreep" else []
            program = [machine.python, str(PROGRAMS / "timing.py"), "history" if way == "history" else "bare"]
            pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
            job = subprocess.Popen(machine.on_gpu(watcher + program), stdin=pipe, stdout=pipe, stderr=quiet, text=True)
            jobs[way] = stack.enter_context(job)
        count = int(max(ask(job, "")[0] for job in jobs.values()))
        return count, [{way: ask(job, "\n") for way, job in jobs.items()} for _ in range(TURNS)]


def measure(machine: Machine, rounds: int) -> str:
    """What a way adds is the median of its differences from the bare job's turn."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        results = [one_round(machine) for _ in range(rounds)]
    finally:
        os.sched_setaffinity(0, cores)
    count, turns = results[0][0], [turn for _, turns in results for turn in turns]
    lines = [f"{'µs':10}{f'step of {count} tensors':>22}{'added':>9}{'per tensor':>12}{'lone tensor':>14}{'added':>8}"]
    for way in WAYS:
        step, tensor = (median(turn[way][part] for turn in turns) * 1e6 for part in (0, 1))
        added, alone = (median(turn[way][part] - turn["bare"][part] for turn in turns) * 1e6 for part in (0, 1))
        lines.append(f"{way:10}{step:22.0f}{added:9.0f}{added / count:12.2f}{tensor:14.2f}{alone:8.2f}")
    return "\n".join(lines)


if __name__ == "__main__":
    for machine in from_arguments("gpu-bench", __doc__):
        print(f"{machine.python}, on {'the fake GPU' if machine.fake else 'hardware'}")
        print(measure(machine, ROUNDS))
