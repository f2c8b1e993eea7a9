"""The epoch loop and the clock shared by the Python workloads.

Import this before any framework: it pins the maths libraries to one thread.
"""

import ctypes
import os
import resource
import sys
import time

for _name in (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
):
    os.environ.setdefault(_name, "1")

EPOCHS = 8

# A holder search is the child only of a job that adopts orphans. Its CPU time would otherwise count for nobody.
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def scaled(count):
    """`count` times the scale given as the first command-line argument."""
    scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
    return max(1, round(count * scale))


def _cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Clock:
    """Times the whole loop, with whatever a tool does between its epochs."""

    def __init__(self):
        if "WORKLOAD_WAIT" in os.environ:  # set by the benchmark, which starts two loops together
            print("ready", flush=True)
            sys.stdin.readline()
        self._cpu = _cpu_seconds()

    def report(self):
        print(f"loop_cpu_seconds={_cpu_seconds() - self._cpu:.4f}")
        print(f"peak_rss_kib={resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}", flush=True)


def run(run_steps, steps_per_epoch, warmup_steps):
    """Warm up untimed, then time EPOCHS calls of `run_steps(steps_per_epoch)`."""
    run_steps(warmup_steps)
    clock = Clock()
    for epoch in range(EPOCHS):
        print(f"epoch {epoch} loss {run_steps(steps_per_epoch):.4f}")
    clock.report()
