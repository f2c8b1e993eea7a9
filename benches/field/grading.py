"""Compares a report with the leak that was planted."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator, NamedTuple

from field.planting import Leak


class Answer(NamedTuple):
    question: str
    is_right: bool
    # What was said in its place. Saying nothing is a miss, and saying something else is a wrong answer.
    said: object = None


def of_clean_job(report: dict[str, Any]) -> list[Answer]:
    return [Answer("quiet", report["verdict"] == "clean", report["findings"] and "leak")]


def of_leak(report: dict[str, Any], leak: Leak, calls: list[int]) -> Iterator[Answer]:
    yield Answer("verdict", report["verdict"] == "leak", report["verdict"] == "clean" and "clean")
    if not report["findings"]:
        return
    top = report["findings"][0]
    # One holder may leak in two memories.
    holders = {finding["held_by"] or index for index, finding in enumerate(report["findings"])}
    yield Answer("count", len(holders) == 1, f"{len(holders)} holders")
    yield Answer("loop", top["unit"] != "second")
    # Workers add up, while each rank has its own. An argument may bring its graph along.
    share, most = top["bytes_added"] / leak.size, 1.3 if leak.allocates else float("inf")
    is_right = any(0.5 < share / processes < most for processes in (1, sum(calls) / max(calls)))
    yield Answer("size", is_right, f"{share:.2f} of it")
    yield Answer("holder", leak.name in (top["held_by"] or ""), top["held_by"])
    if leak.allocates:
        yield _line("line", top["made_at"], leak.file, [leak.allocates])
    yield _line("keeps", top["stored_at"], leak.file, leak.keeps)


def _line(question: str, said: dict[str, Any] | None, file: Path, lines: list[int]) -> Answer:
    place = said and (Path(said["file"]).name, said["line"])
    # The user's own call into the library is true, though it is not the answer.
    return Answer(question, place in [(file.name, line) for line in lines], place and place[0] != "job.py" and place)
