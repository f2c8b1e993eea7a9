"""What each tool costs a training job.

The bare job and the watched job run at the same time on the same core, and their loops start together, so that a noisy
machine slows both alike. Figures are ratios of CPU time, the median of the rounds.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
# Each workload's environment, and the most that its loop may cost.
WORKLOADS = {
    "torch_transformer": ("torch", 1.02),
    "dataloader": ("torch", 1.03),
    "keras_fit": ("tf", 1.03),
    "torch_mlp": ("torch", 1.03),
    "torch_leaking": ("torch", 1.05),
    "generate": ("torch", 1.03),
    "text_pipeline": ("tf", 1.04),
    "async_service": ("torch", 1.04),
    "short_commands": ("torch", 1.10),
    "rollouts": ("torch", 1.04),
    "decoding_threads": ("torch", 1.04),
    "fresh_pools": ("torch", 1.10),
    "malloc_storm": ("", 1.10),
}
PROCESS_RATIO, EXTRA_MIB = 1.05, 24
PATIENCE_SECONDS = 240


class Failed(Exception):
    pass


def measure(memcreep: str, only: str, rounds: int, peers: bool) -> bool:
    """Prints a row for each workload and tool. Returns whether memcreep met every target."""
    met = True
    for name, (environment, target) in WORKLOADS.items():
        tools = ["memcreep", *(["memray"] if peers and environment else [])]
        tools += ["heaptrack"] if peers and shutil.which("heaptrack") else []
        for tool in tools if re.search(only, name) else []:
            try:
                results = [one_round(tool, memcreep, name) for _ in range(rounds if tool == "memcreep" else 1)]
            except Failed as failure:
                print(f"{name:18} {tool:10} {failure}", flush=True)
                met &= tool != "memcreep"
                continue
            loop, process, extra = (median(column) for column in zip(*results))
            ok = loop <= target and extra <= EXTRA_MIB and (process <= max(PROCESS_RATIO, target) or not environment)
            verdict = f"{'ok' if ok else 'MISS'} (loop target {target:.2f})" if tool == "memcreep" else ""
            met &= ok or tool != "memcreep"
            print(
                f"{name:18} {tool:10} loop {loop:.3f}x  process {process:.2f}x  {extra:+4.0f} MiB  {verdict}",
                flush=True,
            )
    return met


def one_round(tool: str, memcreep: str, name: str) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as work:
        command = bare_command(name, Path(work))
        wrapped = {
            "memcreep": [memcreep, "run", "-o", "out", "--", *command],
            "memray": [command[0], "-m", "memray", "run", "-q", "--follow-fork", "-o", "out.bin", *command[1:]],
            "heaptrack": ["heaptrack", "-o", "out", *command],
        }
        bare, watched = run_together([command, wrapped[tool]], work)
        if tool == "memcreep" and WORKLOADS[name][0]:
            # A tool that records nothing is fast for nothing.
            verdict = json.loads(subprocess.check_output([memcreep, "report", "out", "--json"], cwd=work))["verdict"]
            if verdict != ("leak" if name == "torch_leaking" else "clean"):
                raise Failed(f"gave the wrong verdict, {verdict}")
    extra = (watched["peak_rss_kib"] - bare["peak_rss_kib"]) / 1024
    return watched["loop_cpu_seconds"] / bare["loop_cpu_seconds"], watched["process"] / bare["process"], extra


def bare_command(name: str, work: Path) -> list[str]:
    environment, source = WORKLOADS[name][0], HERE / "workloads" / name
    if environment:
        venv = subprocess.check_output([HERE.parent / "scripts/make-env", environment], text=True).strip()
        return [f"{venv}/bin/python", f"{source}.py"]
    subprocess.run(["cc", "-O2", "-g", "-pthread", f"{source}.c", "-o", work / name], check=True)
    return [str(work / name), "0.5", "2"]


def run_together(commands: list[list[str]], work: str) -> list[dict[str, float]]:
    pinned = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    variables = {**os.environ, "WORKLOAD_WAIT": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    jobs = [
        subprocess.Popen(
            [*pinned, *command],
            cwd=work,
            env=variables,
            text=True,
            start_new_session=True,
            stdin=pipe,
            stdout=pipe,
            stderr=quiet,
        )
        for command in commands
    ]

    def end_unfinished() -> None:
        for job in jobs:
            if job.returncode is None:
                os.killpg(job.pid, signal.SIGKILL)

    timer = threading.Timer(PATIENCE_SECONDS, end_unfinished)
    timer.start()
    try:
        if not all(job.stdout and "ready\n" in job.stdout for job in jobs):
            raise Failed("hung or failed before its loop")
        for job in jobs:
            print(file=job.stdin, flush=True)
        return [figures(job) for job in jobs]
    finally:
        timer.cancel()
        end_unfinished()


def figures(job: subprocess.Popen[str]) -> dict[str, float]:
    assert job.stdout
    printed = {key: float(value) for key, value in re.findall(r"^(\w+)=([\d.]+)$", job.stdout.read(), re.MULTILINE)}
    _, job.returncode, usage = os.wait4(job.pid, 0)
    if job.returncode:
        raise Failed("hung or failed")
    return {**printed, "process": usage.ru_utime + usage.ru_stime}
