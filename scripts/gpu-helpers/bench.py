"""Times a PyTorch training step and a single tensor: bare, under memcreep, and under _record_memory_history()."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

from machine import PROGRAMS, Machine, from_arguments

ROUNDS = 5


def measure(machine: Machine, rounds: int) -> str:
    """The ways take turns, and each keeps its fastest time."""
    results: dict[str, list[dict[str, float]]] = {"bare": [], "memcreep": [], "history": []}
    for _ in range(rounds):
        for way, found in results.items():
            with tempfile.TemporaryDirectory() as folder:
                watcher = machine.watching(Path(folder, "run")) if way == "memcreep" else []
                program = [machine.python, str(PROGRAMS / "timing.py"), "history" if way == "history" else "bare"]
                found.append(json.loads(machine.run(watcher + program, {})))
    step, tensor = (
        {way: min(one[key] for one in found) * 1e6 for way, found in results.items()} for key in ("step", "tensor")
    )
    count = results["bare"][0]["tensors"]
    lines = [f"{'µs':10}{f'step of {count} tensors':>22}{'added':>9}{'per tensor':>12}{'lone tensor':>14}{'added':>8}"]
    for way in results:
        added = step[way] - step["bare"]
        alone = f"{tensor[way]:14.2f}{tensor[way] - tensor['bare']:8.2f}"
        lines.append(f"{way:10}{step[way]:22.0f}{added:9.0f}{added / count:12.2f}{alone}")
    return "\n".join(lines)


if __name__ == "__main__":
    for machine in from_arguments("gpu-bench", __doc__):
        print(f"{machine.python}, on {'the fake GPU' if machine.fake else 'hardware'}")
        print(measure(machine, ROUNDS))
