"""usage: made_up_run.py FOLDER MARKERS SITES RANKS

Writes a run in which every site of rank R gains 1,024 * R bytes at every marker. A single rank is rank 1.
"""

import json
import sys
from pathlib import Path

LIBRARY_DEPTH = 12
FILES = 100


def write(folder, markers, sites, ranks):
    frames = [{"function": "main", "file": "train.py", "line": 1}]
    frames += [
        {"function": f"call{n}", "file": "/env/site-packages/lib/nn.py", "line": n} for n in range(LIBRARY_DEPTH)
    ]
    stacks = [[n, n - 1 if n else None] for n in range(len(frames))]
    first = len(frames)
    frames += [{"function": f"layer{n}", "file": f"model{n % FILES}.py", "line": n + 1} for n in range(sites)]
    stacks += [[first + n, first - 1] for n in range(sites)]
    tables = json.dumps({"stacks": stacks, "frames": frames, "modules": []})[1:]
    for rank in range(ranks) if ranks > 1 else [1]:
        process = Path(folder, f"node-{100 + rank}")
        process.mkdir(parents=True)
        for marker in range(markers):
            size = 4096 + 1024 * rank * marker
            site = '{"id":%d,"memory":"host","kind":"heap","bytes":' + str(size) + ',"blocks":1,"python":%d}'
            rows = ",".join(site % (n, first + n) for n in range(sites))
            head = json.dumps(header(rank, marker, size, sites), separators=(",", ":"))[:-1]
            (process / f"dump-{marker:06}.json").write_text(f'{head},"sites":[{rows}],{tables}')


def header(rank, marker, size, sites):
    process = {"pid": 100 + rank, "host": "node", "command": ["python", "train.py"], "started": 0, "rank": rank}
    usage = {"resident": size * sites + (50 << 20), "limit": 64 << 30, "available": 32 << 30}
    return {
        "format": 1,
        "process": {**process, "packages": {"lib": "1.2.3"}, "settings": {}},
        "marker": {"series": 0, "source": {"kind": "explicit"}, "iteration": marker, "seconds": marker},
        "usage": {**usage, "files": 0, "shared": 0, "arenas": 0, "own": 0},
        "devices": [],
        "notes": [],
        "sizes": [{"memory": "host", "up_to": 1 << size.bit_length(), "blocks": sites, "bytes": size * sites}],
    }


if __name__ == "__main__":
    write(sys.argv[1], *map(int, sys.argv[2:]))
