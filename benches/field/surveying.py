"""Runs a job once without memcreep, for the functions of its packages that run throughout its main work."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Iterator, NamedTuple

from field import planting
from field.jobs import FIELD, Job

_LEAST_CALLS = 16


class Call(NamedTuple):
    # None once the function has been called too often to follow.
    time: float | None
    owner: str
    argument: str
    size: int


def steady_functions(job: Job) -> list[planting.Function]:
    cache = job.venv / f"survey-{job.path.stem}-{hashlib.sha256(job.path.read_bytes()).hexdigest()[:8]}.json"
    if not cache.exists():
        with tempfile.TemporaryDirectory() as work:
            roots = ":".join(f"{package}/" for package in job.packages)
            job.run(Path(work), [], FIELD / "survey", FIELD_SURVEY=work, FIELD_ROOTS=roots)
            functions = list(_steady(Path(work)))
        if not functions:
            raise SystemExit(f"no function of its packages runs throughout {job.path.stem}")
        cache.write_text(json.dumps(functions))
    return [planting.Function(*fields) for fields in json.loads(cache.read_text())]


def _steady(folder: Path) -> Iterator[planting.Function]:
    began, ended = map(float, (folder / "window").read_text().split())
    calls: dict[tuple[str, int], dict[str, list[Call]]] = defaultdict(lambda: defaultdict(list))
    for log in folder.glob("*.calls"):
        for file, line, time, owner, argument, size in map(str.split, log.read_text().splitlines()):
            call = Call(None if time == "often" else float(time), owner, argument, int(size))
            calls[file, int(line)][log.stem].append(call)
    for (file, first_line), by_process in sorted(calls.items()):
        each = list(by_process.values())
        if all(_is_spread(own, began, ended) for own in each) and planting.find_function(Path(file), first_line):
            has_one_owner = all(len({call.owner for call in own}) == 1 and own[0].owner != "-" for own in each)
            argument = each[0][-1].argument
            is_always_new = all(call.argument == argument and call.size for own in each for call in own)
            given = sum(call.size for call in max(each, key=len)) if is_always_new else 0
            yield planting.Function(file, first_line, [len(own) for own in each], has_one_owner, argument, given)


def _is_spread(calls: list[Call], began: float, ended: float) -> bool:
    times = [call.time for call in calls if call.time]
    if len(times) < max(len(calls), _LEAST_CALLS) or sum(time < began for time in times) > len(times) / 10:
        return False
    quarters = Counter(int((time - began) / (ended - began) * 4) for time in times)
    return all(quarters[part] >= len(times) / 8 for part in (1, 2, 3))
