"""Finds and runs the `memcreep` command, which does all the judging."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig

_SITE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def path() -> str:
    """The command that has started this job, or that was installed with this package, or else the one on the path."""
    beside = [os.path.join(_SITE, "..", "..", "..", "bin"), os.path.join(_SITE, "bin"), sysconfig.get_path("scripts")]
    launcher = shutil.which(os.environ.get("MEMCREEP_COMMAND") or os.devnull)
    found = launcher or shutil.which("memcreep", path=os.pathsep.join([*beside, *os.get_exec_path()]))
    if found is None:
        raise FileNotFoundError("the memcreep command is missing. Install the memcreep package again")
    return os.path.realpath(found)


def run(*arguments: str, folder: str | None = None) -> subprocess.CompletedProcess[str]:
    """Runs the command unwatched. Raises if it refuses its input."""
    environment = {name: value for name, value in os.environ.items() if name not in ("LD_PRELOAD", "MEMCREEP_OUT")}
    result = subprocess.run(
        [path(), *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode == 2:
        raise ValueError(result.stderr.strip())
    if result.returncode != 0 and not result.stdout:
        raise RuntimeError(f"memcreep ended with status {result.returncode}. {result.stderr.strip()}")
    return result
