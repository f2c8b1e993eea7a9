"""Repeats one step, records that as a run of its own, and has the gate judge it.

Production code imports this for `mark`, so what only a test needs is imported late.
"""

from __future__ import annotations

import os
from typing import Any, Callable

from memcreep._watcher import native, run_folder

ITERATIONS = 20
_LEAST_ITERATIONS = 5

# Where the search for a settings file starts, wherever a test has moved to since. The pytest plugin changes it.
try:
    project_folder = os.getcwd()
except OSError:
    project_folder = "/"


class LeakError(AssertionError):
    """The step leaks. `findings` are as in `memcreep report --json`, and `run` is the folder of the recording."""

    def __init__(self, message: str, findings: list[dict[str, Any]] | None = None, run: str = "") -> None:
        super().__init__(message)
        self.findings = findings or []
        self.run = run


class TooLittleEvidenceError(AssertionError):
    """The recording shows neither a leak nor the lack of one."""


class NotWatchedError(RuntimeError):
    """A leak test ran in a process that memcreep is not watching."""


def assert_no_leak(
    step: Callable[[], object], iterations: int = ITERATIONS, *, max_growth: int | str | None = None
) -> None:
    """Calls `step` repeatedly, and raises `LeakError` if memory keeps growing.

    `max_growth` is a budget for each call, in bytes or as `memcreep check --max-growth` takes it.
    """
    __tracebackhide__ = True
    import json
    import re
    import tempfile
    import warnings

    from memcreep import _cli

    if not callable(step):
        raise TypeError(f"step must be a function to call, not {type(step).__name__}")
    if iterations < _LEAST_ITERATIONS:
        raise ValueError(f"a trend needs at least {_LEAST_ITERATIONS} iterations, not {iterations}")
    folder = run_folder()
    if folder is None:
        raise NotWatchedError(
            "memcreep is not watching this process, so nothing was tested. "
            "Start it with `pytest --memcreep` or `memcreep run -- COMMAND`."
        )
    folder = os.path.join(folder, "leak-tests")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    name = re.sub(r"\W", "", getattr(step, "__name__", "step"))[:60]
    run = tempfile.mkdtemp(prefix=f"{name}-", dir=folder)
    _record(step, iterations, run)

    budget = [] if max_growth is None else [f"--max-growth={max_growth}"]
    outcome = json.loads(_cli.run("check", run, "--step", "--json", *budget, folder=project_folder).stdout)
    if outcome["status"] == "passed":
        for note in outcome["notes"]:
            if note.startswith("A run this short"):
                warnings.warn(f"memcreep: {note} More iterations show less.", stacklevel=2)
        return
    message = _cli.run("check", run, "--step", *budget, folder=project_folder).stdout
    if outcome["status"] == "failed":
        raise LeakError(message, [check["finding"] for check in outcome["checks"] if check["status"] == "failed"], run)
    raise TooLittleEvidenceError(message)


def _record(step: Callable[[], object], iterations: int, run: str) -> None:
    __tracebackhide__ = True
    from types import AsyncGeneratorType, CoroutineType, GeneratorType

    from memcreep._captured_logs import CapturedLogs

    logs = CapturedLogs()
    if not native.begin_trial(os.fsencode(run)):
        raise RuntimeError("another leak test is running in this process, and they cannot overlap")
    completed = False
    try:
        for _ in range(iterations):
            native.mark_trial(False)
            logs.rewind()
            if isinstance(step(), (AsyncGeneratorType, CoroutineType, GeneratorType)):
                raise TypeError("the step returned a coroutine or generator without running it. Wrap it in a function")
        native.mark_trial(True)
        completed = True
    finally:
        native.end_trial(completed)
