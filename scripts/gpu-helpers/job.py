"""A command with a time limit, which leaves nothing behind to hold the card during the next check."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO


class Failed(Exception):
    """A check did not hold."""


@dataclass
class Job:
    process: subprocess.Popen[bytes]
    errors: IO[bytes]
    most_seconds: float
    is_late: bool = False

    def ask(self, line: str) -> str:
        """Sends `line`, and gives the next line that the job prints."""
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(line.encode())
        answer = self.process.stdout.readline()
        if not answer:
            self.finish(must_succeed=True)
            raise Failed("ended without an answer")
        return answer.decode()

    def finish(self, must_succeed: bool) -> str:
        """Waits for the end, and gives the rest of what was printed."""
        assert self.process.stdin and self.process.stdout
        self.process.stdin.close()
        printed = self.process.stdout.read().decode(errors="replace")
        # Not yet reaped, so that the group's id is still its own when the group is killed.
        end = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOWAIT)
        assert end
        if self.is_late:
            raise self._failure(f"did not end in {self.most_seconds:g} s")
        if must_succeed and end.si_status != 0:
            how = "exited with status" if end.si_code == os.CLD_EXITED else "was killed by signal"
            raise self._failure(f"{how} {end.si_status}")
        return printed

    def expire(self) -> None:
        self.is_late = True
        self.kill()

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def _failure(self, what: str) -> Failed:
        self.errors.seek(0)
        last_words = self.errors.read()[-2000:].decode(errors="replace").rstrip()
        return Failed(f"{what}:\n{last_words}" if last_words else what)


@contextmanager
def start(command: list[str], settings: dict[str, str], most_seconds: float) -> Iterator[Job]:
    with tempfile.TemporaryFile() as errors:
        pipe, variables = subprocess.PIPE, {**os.environ, **settings}
        process = subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, stderr=errors, env=variables, start_new_session=True
        )
        job = Job(process, errors, most_seconds)
        timer = threading.Timer(most_seconds, job.expire)
        with process:
            try:
                timer.start()
                yield job
            finally:
                timer.cancel()
                job.kill()
