"""Runs programs under memcreep, on this machine's GPU or on the fake."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/programs/gpu"
MOST_SECONDS = 120


class Failed(Exception):
    """A check did not hold."""


@dataclass
class Machine:
    memcreep: str
    python: str
    fake: bool

    def on_gpu(self, command: list[str]) -> list[str]:
        fake = [str(ROOT / "tests/fake_gpu/with-fake-gpu"), str(Path(self.python).parents[1])]
        return fake + command if self.fake else command

    def run(self, command: list[str], settings: dict[str, str], must_succeed: bool = True) -> str:
        """Returns what the command printed."""
        command = self.on_gpu(command)
        try:
            result = subprocess.run(
                command, env={**os.environ, **settings}, capture_output=True, text=True, timeout=MOST_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise Failed(f"did not end in {MOST_SECONDS} s") from None
        if must_succeed and result.returncode != 0:
            raise Failed(f"exited with status {result.returncode}:\n{result.stderr[-2000:]}")
        return result.stdout

    def watching(self, run: Path) -> list[str]:
        return [self.memcreep, "run", "-o", str(run), "--"]


def from_arguments(program: str, description: str | None) -> list[Machine]:
    """One for each interpreter on the command line."""
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("--memcreep", help="the binary (default: the newest in target/, or the one on the path)")
    parser.add_argument("--fake", action="store_true", help="use the fake GPU; each PYTHON must be in a venv")
    parser.add_argument("pythons", metavar="PYTHON", nargs="*", default=["python3"])
    arguments = parser.parse_args()
    built = max(ROOT.glob("target/*/memcreep"), key=lambda path: path.stat().st_mtime, default="memcreep")
    found = []
    for name in [arguments.memcreep or str(built), *arguments.pythons]:
        found.append(os.path.abspath(shutil.which(name) or parser.error(f"cannot run {name}")))
    return [Machine(found[0], python, arguments.fake) for python in found[1:]]
