"""`pytest --memcreep`, the `no_leak` and `released` markers and the `assert_no_leak` fixture."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from typing import Any, Callable, Generator

import pytest

import memcreep
from memcreep import _leak_test
from memcreep._watcher import native

# The run folder that this plugin made. It also tells the restarted pytest that it has been restarted.
_OWN_RUN = "_MEMCREEP_PYTEST_RUN"
_MARKERS = ("no_leak", "released")
_UNWATCHED = "this leak test did not run: memcreep is not watching. Run pytest with --memcreep"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("memcreep").addoption("--memcreep", action="store_true", help="run under memcreep, for leak tests")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Runs before output is captured and before any of the project's code is imported."""
    if early_config.known_args_namespace.memcreep and not memcreep.is_watched() and _can_restart(early_config):
        _restart()
    yield


def _can_restart(config: pytest.Config) -> bool:
    """A program that calls `pytest.main` would do its other work twice."""
    return _OWN_RUN not in os.environ and list(config.invocation_params.args) == sys.argv[1:]


def _restart() -> None:
    """A library can be preloaded only as a process starts. The same command line keeps `coverage run` in front."""
    import tempfile

    from memcreep import _cli

    preloads = [_cli.run("lib-path").stdout.strip(), os.environ.get("LD_PRELOAD", "")]
    run = tempfile.mkdtemp(prefix="memcreep-pytest-")
    added = {"LD_PRELOAD": ":".join(filter(None, preloads)), "MEMCREEP_OUT": run, _OWN_RUN: run}
    with open("/proc/self/cmdline", "rb") as stream:
        words = os.fsdecode(stream.read()).split("\0")[1:-1]
    sys.stdout.flush()
    os.execve(sys.executable, [sys.executable, *words], {**os.environ, **added, f"{_OWN_RUN}_PID": str(os.getpid())})


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_leak(iterations=20, max_growth=None): repeat the test, and fail on a leak")
    config.addinivalue_line("markers", "released(max_bytes=4 << 20): fail if what the test allocates outlives it")
    _leak_test.project_folder = str(config.rootpath)
    if not config.getoption("memcreep"):
        return
    if not memcreep.is_watched():
        raise pytest.UsageError("--memcreep could not restart pytest under memcreep. Use `memcreep run -- COMMAND`")
    if _OWN_RUN in os.environ:
        # Only leak tests are judged. A marker stops the search for loops, and the timer, in all the others.
        memcreep.mark("pytest")


def pytest_sessionfinish(session: pytest.Session) -> None:
    """The recording is kept only if a failure may point at it."""
    if os.environ.get(f"{_OWN_RUN}_PID") == str(os.getpid()) and not session.testsfailed:
        session.config.add_cleanup(_remove_run)


def _remove_run() -> None:
    import shutil

    native.stop()
    shutil.rmtree(os.environ[_OWN_RUN], ignore_errors=True)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if any(map(item.get_closest_marker, _MARKERS)) and not memcreep.is_watched():
            item.add_marker(pytest.mark.skip(reason=_UNWATCHED))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    count = sum(_UNWATCHED in str(report.longrepr) for report in terminalreporter.stats.get("skipped", ()))
    if count:
        tests = "1 leak test was" if count == 1 else f"{count} leak tests were"
        terminalreporter.write_line(f"memcreep: {tests} skipped. Run pytest with --memcreep.", yellow=True)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: Any) -> Generator[None, None, None]:
    marker, released = map(item.get_closest_marker, _MARKERS)
    if marker is None and released is None:
        yield
        return
    if not isinstance(item, pytest.Function) or inspect.iscoroutinefunction(item.obj):
        problem = "no_leak can repeat" if marker else "released can wrap"
        advice = "the assert_no_leak fixture" if marker else "memcreep.assert_released()"
        pytest.fail(f"{problem} only a plain test function. Use {advice}", pytrace=False)
    test = item.obj

    @functools.wraps(test)
    def repeated(*arguments: object, **fixtures: object) -> None:
        __tracebackhide__ = True
        step = functools.update_wrapper(functools.partial(test, *arguments, **fixtures), test)
        with memcreep.assert_released(*released.args, **released.kwargs) if released else contextlib.nullcontext():
            if marker:
                memcreep.assert_no_leak(step, *marker.args, **marker.kwargs)
            else:
                step()

    item.obj = repeated
    try:
        yield
    finally:
        item.obj = test


@pytest.fixture
def assert_no_leak() -> Callable[..., None]:
    """`memcreep.assert_no_leak`, in a test that is skipped, with a reason, when memcreep is not watching."""
    if not memcreep.is_watched():
        pytest.skip(_UNWATCHED)
    return memcreep.assert_no_leak
