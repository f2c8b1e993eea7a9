"""Checks memcreep against the frameworks that each PYTHON has, on this machine's GPU. Needs no network."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import bench
from job import Failed
from machine import PROGRAMS, Machine, from_arguments

FRAMEWORKS = ["torch", "tensorflow", "jax", "cupy"]
# What every program leaks in a step, and how many steps it takes.
LEAKED, STEPS = 4 << 20, 10
STARVED, RUNNING = "frameworks/starved.py", "frameworks/running.py"


@dataclass
class Check:
    name: str
    # A package, or `nvcc`.
    needs: str
    arguments: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    needs_hardware: bool = False
    # For a program that runs out of memory.
    cause: str | None = None
    # Under PROGRAMS, if it is not the framework's own.
    script: str | None = None
    # What a program has shown by succeeding, if it makes its own comparison.
    shows: str | None = None


CHECKS = [
    Check("native allocator", "torch", ["plain"]),
    Check("expandable segments", "torch", ["plain"], {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}),
    Check("cudaMallocAsync", "torch", ["uncounted"], {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}),
    Check("no caching", "torch", ["uncounted"], {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}),
    Check("CUDA graphs", "torch", ["graphs"]),
    Check("cuDNN", "torch", ["cudnn"], needs_hardware=True),
    Check("torch.compile", "torch", ["compile"], needs_hardware=True),
    Check("NCCL", "torch", ["nccl"], needs_hardware=True),
    Check("a pinned loader", "torch", ["pinned"]),
    Check("attach and holders", "torch", script=RUNNING),
    Check("holders", "transformers", script="frameworks/holders.py", shows="equal to the byte; purposes within 1%"),
    Check("training", "tensorflow"),
    Check("a starved library", "tensorflow", ["tensorflow", "outside"], cause="preallocation", script=STARVED),
    Check("a full pool", "tensorflow", ["tensorflow", "inside"], cause="peak", script=STARVED),
    Check("training", "jax"),
    Check("a starved library", "jax", ["jax", "outside"], cause="preallocation", script=STARVED),
    Check("a full pool", "jax", ["jax", "inside"], cause="peak", script=STARVED),
    Check("threads and pools", "cupy"),
    *(Check("a leak under a limit", name, [name, "leak"], cause="leak", script="oom/limit.py") for name in FRAMEWORKS),
    Check("static runtime", "nvcc", needs_hardware=True),
]


def versions(machine: Machine) -> dict[str, str]:
    """The frameworks that are installed, found without importing them."""
    listing = "import importlib.metadata as m\nfor d in m.distributions(): print(d.metadata['Name'], d.version)"
    printed = subprocess.run([machine.python, "-c", listing], capture_output=True, text=True, check=True).stdout
    installed = (line.replace("cupy-", "cupy ").split() for line in printed.splitlines())
    return {words[0]: words[-1] for words in installed if words[0] in (*FRAMEWORKS, "transformers")}


def obstacle(check: Check, machine: Machine, version: str) -> str | None:
    if check.needs_hardware and machine.fake:
        return "the fake GPU cannot run it"
    too_new = "PYTORCH_CUDA_ALLOC_CONF" in check.settings or "compile" in check.arguments
    return "PyTorch 1 lacks it" if too_new and version.startswith("1.") else None


def command(check: Check, machine: Machine, folder: Path) -> list[str]:
    if check.needs == "nvcc":
        machine.run(["nvcc", "-g", "-o", str(folder / "program"), str(PROGRAMS / "frameworks/with_nvcc.cu")], {})
        return [str(folder / "program")]
    script = check.script or f"frameworks/with_{check.needs}.py"
    return [machine.python, str(PROGRAMS / script), *check.arguments]


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failed(f"{what}: memcreep has {found}, and should have {wanted}")


def compare_counters(run: Path, printed: str) -> str:
    theirs = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    dumps = [json.loads(path.read_text()) for path in sorted(run.glob("*/dump-*.json"))]
    marked = [dump for dump in dumps if dump["marker"].get("label") == "step"]
    expect("dumps and printed counters", (len(marked), len(theirs)), (STEPS, STEPS))
    for step, (dump, counters) in enumerate(zip(marked, theirs)):
        device: dict[str, int] = next(iter(dump["devices"]), {})
        expect(f"bytes at step {step}", {key: device.get(key, 0) for key in counters}, counters)
    return " and ".join(theirs[0]) + " equal to the byte; " if theirs[0] else ""


def compare_finding(report: dict[str, Any], has_holder: bool) -> str:
    findings = [finding for finding in report["findings"] if finding["memory"] == "cuda:0"]
    expect("leaks on cuda:0", [finding["bytes_per_iteration"] for finding in findings], [LEAKED])
    line = "".join(place["source"] or "" for place in findings[0]["allocated_at"][:1])
    if "kept" not in line:
        raise Failed(f"the leak is charged to {line!r}")
    if has_holder:
        expect("holder", findings[0]["held_by"], "kept[*]")
    return "leak, line and holder found" if has_holder else "leak and line found"


def visit(check: Check, machine: Machine, run: Path) -> str:
    """Enters a job that was started without memcreep."""
    with machine.start(command(check, machine, run), {}) as running:
        running.ask("")
        pid = str(running.process.pid)
        moments = json.loads(machine.run([machine.memcreep, "holders", pid, "--json"], {}))["moments"]
        largest = [moment["holders"][0]["held_by"] for moment in moments if moment["memory"] == "cuda:0"]
        expect("the largest holder now", largest, ["kept[*]"])
        machine.run([machine.memcreep, "attach", pid, "--for", "4", "-o", str(run)], {})
        running.finish(must_succeed=True)
    findings = json.loads(machine.run([machine.memcreep, "report", str(run), "--json"], {}))["findings"]
    expect("holders that leak", [finding["held_by"] for finding in findings], ["kept[*]"])
    return "both name the holder, and the job ends well"


def perform(check: Check, machine: Machine) -> str:
    with tempfile.TemporaryDirectory() as name:
        run = Path(name, "run")
        if check.script == RUNNING:
            return visit(check, machine, run)
        program = machine.watching(run) + command(check, machine, Path(name))
        # On the fake, a holder search that calls CUDA from its forked child then finds nothing.
        settings = {"FAKE_GPU_STRICT_FORK": "1", **check.settings}
        printed = machine.run(program, settings, must_succeed=not check.cause)
        report = json.loads(machine.run([machine.memcreep, "report", str(run), "--json"], {}))
        expect("out-of-memory cause", (report["oom"] or {}).get("cause"), check.cause)
        if check.cause or check.shows:
            return check.shows or f"cause: {check.cause}"
        return compare_counters(run, printed) + compare_finding(report, check.needs != "nvcc")


def main() -> int:
    machines, began = from_arguments("gpu-check", __doc__), time.monotonic()
    if machines[0].fake:
        print("On the fake GPU. This says nothing of real hardware.")
    elif not shutil.which("nvidia-smi") or subprocess.run(["nvidia-smi", "-L"]).returncode != 0:
        print("gpu-check: nvidia-smi finds no GPU here. Use --fake for the fake one.", file=sys.stderr)
        return 2
    outcomes, absent = [], {*FRAMEWORKS, "transformers", "nvcc"}
    for machine in machines:
        installed = versions(machine)
        if "nvcc" in absent and shutil.which("nvcc"):
            installed["nvcc"] = ""
        absent -= installed.keys()
        for check in (check for check in CHECKS if check.needs in installed):
            version = installed[check.needs]
            try:
                reason = obstacle(check, machine, version)
                outcome, detail = ("skipped", reason) if reason else ("ok", perform(check, machine))
            except Failed as failure:
                outcome, detail = "FAILED", str(failure)
            outcomes.append(outcome)
            print(f"{outcome:8}{f'{check.needs} {version}':20}{check.name:22}{detail}", flush=True)
        if not installed.get("torch", "1.").startswith("1."):
            try:
                print(bench.measure(machine, rounds=1), flush=True)
            except Failed as failure:
                outcomes.append("FAILED")
                print(f"FAILED  the timing {failure}")
    if absent:
        print(f"Not installed, so not checked: {', '.join(sorted(absent))}")
    counts = ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("ok", "FAILED", "skipped"))
    print(f"{counts} in {time.monotonic() - began:.0f} s")
    return int("FAILED" in outcomes or "ok" not in outcomes)


if __name__ == "__main__":
    sys.exit(main())
