"""Runs every check that needs a GPU, with this Python, and leaves the results in memcreep-gpu-results.txt."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import job
from machine import ROOT

RESULTS = Path("memcreep-gpu-results.txt")
MOST_SECONDS = 540
# Each of the corpus's jobs takes a context of several hundred MiB.
MOST_AT_ONCE = 6


def outcome(name: str, command: list[str], seconds: float) -> tuple[bool, str]:
    """Whether a command succeeds in time, and its part of the results."""
    began, printed = time.monotonic(), ""
    with job.start(["sh", "-c", '"$@" 2>&1; echo "status $?"', "sh", *command], {}, max(seconds, 1)) as running:
        try:
            printed = running.finish(must_succeed=True)
        except job.Failed as failure:
            printed = f"{failure}\n"
    has_passed = printed.endswith("status 0\n")
    return has_passed, f"== {'ok' if has_passed else 'FAILED'}: {name}, in {time.monotonic() - began:.0f} s\n{printed}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fake", action="store_true", help="use the fake GPU; this Python must be in a venv")
    is_fake = parser.parse_args().fake
    memcreep, python, began = str(ROOT / "target/release/memcreep"), sys.executable, time.monotonic()
    flags = ["--memcreep", memcreep, *["--fake"] * is_fake, python]
    on_card = [str(ROOT / "tests/fake_gpu/with-fake-gpu"), sys.prefix] * is_fake

    with tempfile.TemporaryDirectory() as linked, RESULTS.open("w") as results:

        def run(step: tuple[str, list[str]]) -> bool:
            has_passed, text = outcome(*step, began + MOST_SECONDS - time.monotonic())
            print(text.partition("\n")[0], flush=True)
            results.write(text)
            results.flush()
            return has_passed

        # The scorer runs bin/python, which an installation may have only as python3.
        Path(linked, "bin").mkdir()
        Path(linked, "bin/python").write_text(f'#!/bin/sh\nexec "{python}" "$@"\n')
        Path(linked, "bin/python").chmod(0o755)
        cuda = ["--cuda", "fake", "--venv", sys.prefix] if is_fake else ["--cuda", "real", "--venv", linked]
        score = [python, str(ROOT / "scripts/score"), memcreep, *cuda, "--only"]
        cases = [(f"corpus {name}", [*score, f"^{name}$"]) for name in plain_pytorch_cases()]

        passed = [run(("doctor", [*on_card, memcreep, "doctor", "--python", python]))]
        passed.append(run(("gpu-check", [python, "-B", str(ROOT / "scripts/gpu-helpers/check.py"), *flags])))
        passed.append(run(("gpu-bench", [python, "-B", str(ROOT / "scripts/gpu-helpers/bench.py"), *flags])))
        with ThreadPoolExecutor(min(MOST_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
            passed += pool.map(run, cases)
        where = "the fake GPU, which says nothing of real hardware" if is_fake else "this machine's GPU"
        summary = f"{sum(passed)} of {len(passed)} passed in {time.monotonic() - began:.0f} s, on {where}."
        results.write(f"== {summary}\n")
    print(f"{summary} See {RESULTS}")
    return int(not all(passed))


def plain_pytorch_cases() -> list[str]:
    """The corpus's CUDA cases that import no library on top of PyTorch."""
    corpus = ROOT / "tests/corpus"
    names = [it["name"] for it in json.loads((corpus / "cases.json").read_text()) if "cuda_bytes_per_iteration" in it]
    needs_more = re.compile(r"^(import|from) (lightning|transformers|torchmetrics)", re.MULTILINE)
    return [name for name in names if not needs_more.search((corpus / "cases" / f"{name}.py").read_text())]


if __name__ == "__main__":
    sys.exit(main())
