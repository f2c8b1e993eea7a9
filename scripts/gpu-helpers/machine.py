"""Runs programs under memcreep, on this machine's GPU or on the fake."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import job
from job import Job

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/programs/gpu"


@dataclass
class Machine:
    memcreep: str
    python: str
    fake: bool
    most_seconds: float
    rounds: int

    def start(self, command: list[str], settings: dict[str, str]) -> AbstractContextManager[Job]:
        fake = [str(ROOT / "tests/fake_gpu/with-fake-gpu"), str(Path(self.python).parents[1])] if self.fake else []
        return job.start(fake + command, settings, self.most_seconds)

    def run(self, command: list[str], settings: dict[str, str], must_succeed: bool = True) -> str:
        """Returns what the command printed."""
        with self.start(command, settings) as running:
            return running.finish(must_succeed)

    def watching(self, run: Path) -> list[str]:
        return [self.memcreep, "run", "-o", str(run), "--"]


def from_arguments(program: str, description: str | None) -> list[Machine]:
    """One for each interpreter on the command line."""
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("--memcreep", help="the binary (default: the newest in target/, or the one on the path)")
    parser.add_argument("--fake", action="store_true", help="use the fake GPU; each PYTHON must be in a venv")
    parser.add_argument("--time-limit", type=float, default=120, metavar="SECONDS", help="for each job (default: 120)")
    parser.add_argument("--rounds", type=int, default=9, choices=range(1, 100), metavar="N", help="of gpu-bench")
    parser.add_argument("pythons", metavar="PYTHON", nargs="*", default=["python3"])
    arguments = parser.parse_args()
    if not 0 < arguments.time_limit < 1e6:
        parser.error("--time-limit needs a number of seconds above 0 and under a million")
    # Jobs are out of reach of a signal to this process's group, so leave by the way that ends them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    built = max(ROOT.glob("target/*/memcreep"), key=lambda path: path.stat().st_mtime, default="memcreep")
    found = []
    for name in [arguments.memcreep or str(built), *arguments.pythons]:
        found.append(os.path.abspath(shutil.which(name) or parser.error(f"cannot run {name}")))
    return [Machine(found[0], python, arguments.fake, arguments.time_limit, arguments.rounds) for python in found[1:]]
