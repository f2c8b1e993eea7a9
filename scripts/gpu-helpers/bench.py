"""Times a PyTorch training step and a single tensor: bare, under memcreep, and under _record_memory_history()."""

from __future__ import annotations

import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from job import Failed, Job
from machine import PROGRAMS, Machine, from_arguments

TURNS = 60
WAYS = ("bare", "memcreep", "history")


def ask(job: Job, line: str) -> list[float]:
    return [float(word) for word in job.ask(line).split()]


def one_round(machine: Machine) -> tuple[int, list[dict[str, list[float]]]]:
    """One process for each way. They take short turns on one core, so that a busy machine slows them alike."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        jobs = {}
        for way in WAYS:
            watcher = machine.watching(Path(folder, "run")) if way == "memcreep" else []
            program = [machine.python, str(PROGRAMS / "timing.py"), "history" if way == "history" else "bare"]
            jobs[way] = stack.enter_context(machine.start(watcher + program, {}))
        count = int(max(ask(job, "")[0] for job in jobs.values()))
        turns = [{way: ask(job, "\n") for way, job in jobs.items()} for _ in range(TURNS)]
        for job in jobs.values():
            job.finish(must_succeed=True)
        return count, turns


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
        try:
            print(measure(machine, machine.rounds))
        except Failed as failure:
            sys.exit(f"gpu-bench: a timed job {failure}")
