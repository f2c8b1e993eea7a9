"""What `memcreep attach` costs a job: its longest pause, and its speed afterwards.

Two copies of the job share one core. Their ratio after the visit to one is divided by their ratio before it, since
no two processes are quite equally fast.
"""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import time
from statistics import median

from overhead import HERE

LONGEST_PAUSE, RATIO_AFTER = 0.1, 1.01
SECONDS = 6


def measure(memcreep: str, rounds: int) -> bool:
    pause, during, after = (median(column) for column in zip(*(one_round(memcreep) for _ in range(rounds))))
    ok: bool = pause < LONGEST_PAUSE and after <= RATIO_AFTER
    print(f"attach   pause {pause * 1e3:.0f} ms  loop {during:.3f}x  after {after:.3f}x  {'ok' if ok else 'MISS'}")
    return ok


def one_round(memcreep: str) -> tuple[float, float, float]:
    venv = subprocess.check_output([HERE.parent / "scripts/make-env", "torch"], text=True).strip()
    command = [f"{venv}/bin/python", str(HERE / "workloads/torch_attached.py")]

    def start() -> subprocess.Popen[str]:
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    with start() as bare, start() as job, tempfile.TemporaryDirectory() as work:

        def visit(run: str, seconds: float) -> subprocess.Popen[bytes]:
            words = [memcreep, "attach", str(job.pid), "--for", str(seconds), "-o", f"{work}/{run}"]
            return subprocess.Popen(words, stderr=subprocess.DEVNULL)

        def ratio() -> float:
            core = {max(os.sched_getaffinity(0))}
            for each in bare, job:
                os.sched_setaffinity(each.pid, core)
                ask(each)
            time.sleep(SECONDS)
            return ask(job)[0] / ask(bare)[0]

        before = ratio()
        # The pause is by the clock, so the job has the machine to itself.
        bare.send_signal(signal.SIGSTOP)
        os.sched_setaffinity(job.pid, os.sched_getaffinity(0))
        ask(job)
        assert visit("first", 1).wait() == 0
        pause = ask(job)[1]
        bare.send_signal(signal.SIGCONT)
        with visit("second", SECONDS + 2):
            time.sleep(1)
            during = ratio()
        return pause, during / before, ratio() / before


def ask(job: subprocess.Popen[str]) -> tuple[float, float]:
    """The CPU time of a step since the last question, and the longest step."""
    assert job.stdout
    print(file=job.stdin, flush=True)
    steps, cpu, longest = map(float, job.stdout.readline().split())
    return cpu / steps, longest
