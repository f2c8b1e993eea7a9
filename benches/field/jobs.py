"""Runs the jobs of `tests/field/jobs`, which see only a loopback network.

A job's comments say which `packages` get the leaks, and optionally its `ranks`, its `arrays` and its `device`.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
FIELD = PROJECT / "tests/field"
_LOOPBACK_ONLY = ["unshare", "-rnpf", "--mount-proc", "--kill-child", "sh", "-c", 'ip link set lo up; "$@"', "-"]
_VARIABLES = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "KERAS_BACKEND": "jax"}
_FIND = "import sys, importlib.util as u; print(*(u.find_spec(n).submodule_search_locations[0] for n in sys.argv[1:]))"


def environment(name: str) -> Path:
    return Path(subprocess.check_output([PROJECT / "scripts/make-env", name], text=True).strip())


class Job:
    def __init__(self, path: Path, venv: Path) -> None:
        self.path, self.venv, self.python = path, venv, str(venv / "bin/python")
        self.settings = dict(re.findall(r"(?m)^# (\w+): (.*)", path.read_text()))
        names = self.settings["packages"].split()
        self.packages = subprocess.check_output([self.python, "-c", _FIND, *names], text=True).split()

    def run(self, work: Path, before: list[str], search_path: Path, **variables: str) -> None:
        """Leaves `output.txt` in `work`, with the times of its main work in `window` and of its end in `ended`."""
        shutil.copy(self.path, work / "job.py")
        shutil.copy(FIELD / "window.py", work)
        ranks = self.settings.get("ranks")
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node", ranks] if ranks else []
        if "device" in self.settings:
            before = [str(PROJECT / "tests/fake_gpu/with-fake-gpu"), str(environment("torch")), *before]
        stamped = ["sh", "-c", '"$@"; date +%s.%N >ended', "-", self.python, *launcher, "job.py"]
        with open(work / "output.txt", "w") as output:
            subprocess.run(
                ["timeout", "-s", "KILL", "900", *_LOOPBACK_ONLY, *before, *stamped],
                cwd=work,
                env={**os.environ, **_VARIABLES, "PYTHONPATH": str(search_path), **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        if not (work / "window").exists() or not (work / "ended").exists():
            raise SystemExit(f"{self.path.stem} did not finish:\n{(work / 'output.txt').read_text()[-2000:]}")
