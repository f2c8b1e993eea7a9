"""Deleting a variable that is called unused never changes what a function does. Run by tests/agent.rs.

Functions are generated with branches, loops, handlers and closures. Each runs once as it is, and is asked for its
unused variables at every `probe()`. It then runs again for each of those, with that variable deleted at that moment.
"""

import ast
import contextlib
import os
import random
import sys
import types
import unittest

sys.dont_write_bytecode = True
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../../shim/agent"))
# The native half exists only inside a watched process, and this package would need it as it is imported.
sys.modules["_memcreep.native"] = types.ModuleType("native")
search = sys.modules["_memcreep.search"] = types.ModuleType("_memcreep.search")
search.__path__ = [os.path.join(sys.path[0], "_memcreep/search")]

from _memcreep.search.liveness import Liveness  # noqa: E402
from _memcreep.syntax import last_line  # noqa: E402

NAMES = "abcde"
SIMPLE = [
    "{0} = use()",
    "{0} = use({1})",
    "{0}, {1} = use(), use()",
    "use({0})",
    "use({0}, {1}) if flip() else None",
    "{0} += use()",
    "{0} = fail({1})",
    "fail()",
    "use(*[{0} for _ in range(2)])",
    "use(*[{0} for {0} in range(2)])",
    "PROBE",
    "PROBE",
    "PROBE",
]
RARE = ["use((lambda: {0})())", "use(locals()[chr({2})])", "del {0}; {0} = use()", "return use({0})"]
COMPOUND = [
    ["if flip():"],
    ["if flip():", "else:"],
    ["for {0} in range(2):"],
    ["for _ in range(2):", "else:"],
    ["while flip():"],
    ["try:", "except KeyError:"],
    ["try:", "except KeyError:", "else:"],
    ["try:", "finally:"],
    ["with contextlib.suppress(KeyError):"],
    ["with no_grad():"],
]


def block(chance, depth, in_loop):
    lines = []
    for _ in range(chance.randint(1, 4)):
        names = [*chance.sample(NAMES, 2), ord(chance.choice(NAMES))]
        if depth < 3 and chance.random() < 0.35:
            for head in chance.choice(COMPOUND):
                # Python 3.7 allows no `continue` in a `finally`.
                loops = head.startswith(("for", "while")) or in_loop and head != "finally:"
                lines += [head.format(*names), *(f"    {line}" for line in block(chance, depth + 1, loops))]
        elif in_loop and chance.random() < 0.1:
            lines += ["if flip():", f"    {chance.choice(['break', 'continue'])}"]
        else:
            lines.append(chance.choice(RARE if chance.random() < 0.02 else SIMPLE).format(*names))
    return lines


def run(lines, seed, probe, deleted=None):
    """All that the function does, when `probe()` says whether to delete that variable."""
    body = [f"{name} = use()" for name in NAMES] + lines
    statement = f"if probe(): del {deleted}" if deleted else "probe()"
    source = "def function():\n" + "".join(f"    {line.replace('PROBE', statement)}\n" for line in body)
    chance, events = random.Random(seed), []

    def use(*values):
        events.append(values)
        return len(events)

    def fail(*values):
        if chance.random() < 0.4:
            raise KeyError
        return use(*values)

    variables = {"use": use, "fail": fail, "flip": lambda: chance.random() < 0.5, "probe": lambda: probe(source)}
    variables.update(contextlib=contextlib, no_grad=contextlib.nullcontext)
    exec(source, variables)
    try:
        events.append(variables["function"]())
    except (KeyError, NameError) as error:
        events.append(type(error))
    return events


def unused_at_each_probe(lines, seed):
    found = []

    def probe(source):
        frame = sys._getframe(2)
        liveness = Liveness(frame.f_code, [frame.f_lasti], ast.parse(source))
        found.append({name: liveness.release_of([name]) for name in NAMES if liveness.is_unused(name)})

    return run(lines, seed, probe), found


def at(moment):
    count = iter(range(1 << 30))
    return lambda _: next(count) == moment


def liveness_at_probe(source):
    found = []

    def probe():
        frame = sys._getframe(1)
        found.append(Liveness(frame.f_code, [frame.f_lasti], ast.parse(source)))

    exec(source, {"probe": probe, "no_grad": contextlib.nullcontext})
    return found[0]


class Unused(unittest.TestCase):
    def test_deleting_one_changes_nothing(self):
        deletions = 0
        for seed in range(600):
            lines = block(random.Random(seed), 0, False) + block(random.Random(-seed), 0, False)
            events, found = unused_at_each_probe(lines, seed)
            for moment, name in [(moment, name) for moment, names in enumerate(found[:6]) for name in names]:
                deletions += 1
                self.assertEqual(run(lines, seed, at(moment), name), events, "\n".join([f"{name}, {moment}:", *lines]))
        self.assertGreater(deletions, 500)

    def test_following_the_advice_changes_nothing(self):
        edits = 0
        for seed in range(150):
            lines = block(random.Random(seed), 0, False) + block(random.Random(-seed), 0, False)
            _, found = unused_at_each_probe(lines, seed)
            advice = {(name, *release) for names in found[:6] for name, release in names.items() if release}
            for name, statement, may_be_unbound in advice:
                edit = " " * (statement.col_offset - 4) + (f"{name} = None" if may_be_unbound else f"del {name}")
                # The function's first lines bind its variables.
                after = max(last_line(statement) - len(NAMES) - 1, 0)
                edited, edits = [*lines[:after], edit, *lines[after:]], edits + 1
                for other in range(seed, seed + 4):
                    self.assertEqual(run(edited, other, len), run(lines, other, len), "\n".join([edit, *edited]))
        self.assertGreater(edits, 50)

    def test_the_last_steps_output_goes_after_its_last_use(self):
        liveness = liveness_at_probe(
            "def train():\n    data = [1]\n    for step in range(2):\n        with no_grad():\n"
            "            output = data[:]\n        len(output)\n        probe()\ntrain()"
        )
        self.assertEqual([liveness.is_unused("output"), liveness.is_unused("data")], [True, False])
        statement, may_be_unbound = liveness.release_of(["output"])
        self.assertEqual((statement.lineno, may_be_unbound), (6, False))

    def test_what_a_loop_reads_or_a_string_names_is_in_use(self):
        liveness = liveness_at_probe(
            "def scan():\n    rows, limit = [1], 2\n    len([limit])\n    for row in rows:\n        probe()\n"
            "    return 'size < @limit'\nscan()"
        )
        self.assertEqual([liveness.is_unused("rows"), liveness.is_unused("limit")], [False, False])


if __name__ == "__main__":
    unittest.main()
