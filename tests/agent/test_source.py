"""What the agent reads from source code. Run by tests/agent.rs, under each interpreter."""

import ast
import json
import os
import sys
import types
import unittest

sys.dont_write_bytecode = True
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../../shim/agent"))
# The native half exists only inside a watched process.
native = sys.modules["_memcreep.native"] = types.ModuleType("native")
native.source_names = lambda: ""
native.owner_of = lambda file, stdlib, mine: None
native.attributes = lambda value: getattr(value, "__dict__", None)
# This package would start watching loops as it is imported.
loops = sys.modules["_memcreep.loops"] = types.ModuleType("_memcreep.loops")
loops.__path__ = [os.path.join(sys.path[0], "_memcreep/loops")]

from _memcreep.loops.candidates import find_loops  # noqa: E402
from _memcreep.search import bounds, carried  # noqa: E402


def marked(source, mark):
    return [number for number, line in enumerate(source.splitlines(), 1) if line.endswith(mark)]


def bound(body, is_list=True):
    """The bound on `items` in a loop with this body, where `size` is 50. The lines that add end in `#`."""
    source = "def trim():\n    while len(items) > size: items.pop()\nfor step in steps:\n    " + body.replace(
        "\n", "\n    "
    )

    def evaluate(node):
        return bounds.number(node, lambda name: 50 if getattr(name, "id", "") == "size" else None)

    found = bounds.Bounds(ast.parse(source), "items", evaluate, lambda line: line > 2)
    return found.over(marked(source, "#"), is_list)


class Bounds(unittest.TestCase):
    def test_each_way_of_bounding_gives_its_size(self):
        for body in [
            "items.append(x) #\nif len(items) > size: items.pop(0)",
            "items[x] = x #\nif size and size < len(items): del items[next(iter(items))]",
            "items.extend(x) #\nwhile len(items) >= size: items.popleft()",
            "items.extend(x) #\nif len(items) == size: items.clear()",
            "items.append(x) #\ntrim()",
            "items.append(x) #\nif len(others) == size: others.pop(0); items.pop(0)",
            "if len(items) < size:\n    items.append(x) #",
            "if len(items) >= size: continue\nitems.append(x) #",
            "items = (items + [x])[-size:] #",
            "items.append(x) #\ndel items[:-size]",
            "items[step % size] = x #",
            "items[at] = x #\nat = (at + 1) % size",
        ]:
            self.assertEqual(bound(body, is_list=False), 50, body)
        self.assertEqual(bound("items.append(x) #\nitems = items[-2 * size:]"), 100)

    def test_a_bound_that_does_not_hold_is_none(self):
        for body in [
            "items.append(x) #",
            "items.append(x) #\nif len(others) > size: others.pop(0)",
            "items.append(x) #\nif len(others) > size: items.pop(0)",
            "items.append(x) #\nif len(items) > size: print('full')",
            "items.append(x) #\nif len(items) > unknown: items.pop(0)",
            "items.append(x) #\nif debug and len(items) > size: items.pop(0)",
            "items.extend(x) #\nif len(items) > size: items.pop(0)",
            "items.append(x) #\nitems.append(y) #\nif len(items) > size: items.pop(0)",
            "for part in x:\n    items.append(part) #\nif len(items) > size: items.pop(0)",
            "if len(items) < size:\n    items.append(x) #\nitems.append(y) #",
            "if len(items) > size:\n    items.append(x) #",
            "items.append(x) #\nitems = items[1:]",
        ]:
            self.assertEqual(bound(body), 0, body)


class Carried(unittest.TestCase):
    def test_a_variable_is_carried_over_only_if_its_old_value_flows_into_the_new(self):
        for body, expected in [
            ("x = cat([x, new]) #", True),
            ("x += new #", True),
            ("x['all'] = cat([x['all'], new]) #", True),
            ("if step == 0:\n    x = new\nelse:\n    x = cat([x, new]) #", True),
            ("larger = zeros(size) #\nlarger[:used] = x\nx = larger", True),
            ("larger = zeros(size) #\ncopyto(larger, x)\nx = larger", True),
            ("old = x\nx = cat([old, new]) #\nif failed:\n    x = None", True),
            ("x.extend(new) #", True),
            ("current, x = x, load(step) #", False),
            ("loss = model(x)\nnp.save(file, x)\nx = np.load(step) #", False),
            ("x = load(step) #\nuse(x)", False),
            ("x = load(step)\nx = x.to(device) #", False),
            ("x['batch'] = load(step) #", False),
            ("for x in loader:\n    x = x.to(device) #", False),
            ("y = load(step) #", None),
        ]:
            source = "for step in steps:\n    " + body.replace("\n", "\n    ")
            self.assertIs(
                carried.is_carried_over(ast.parse(source), marked(source, "#")[0], "x", False), expected, body
            )


class Loops(unittest.TestCase):
    def test_a_loop_is_described_by_its_header_and_its_calls(self):
        for source, expected in [
            ("for epoch in range(9): loss.backward()", ("epoch", True, False)),
            ("for x, y in train_loader: model.partial_fit(x, y)", ("step", False, True)),
            ("for n in range(9): w -= rate * gradient(w)", ("iteration", True, False)),
        ]:
            (loop,) = find_loops(ast.parse(source), source.encode(), "train.py", None)
            told = json.loads(loop.describe())
            self.assertEqual((told["unit"], told["optimizes"], told["fits"]), expected, source)

    def test_a_loop_that_only_waits_is_left_out_whatever_it_asks(self):
        for source, count in [
            ("while glob.glob('*.part'): time.sleep(1)", 0),
            ("while not stop.wait(1): print('running')", 0),
            ("while not stop.wait(1): work()", 1),
            ("while work(): pass", 1),
            ("while more(): work(); time.sleep(1)", 1),
        ]:
            self.assertEqual(len(find_loops(ast.parse(source), source.encode(), "train.py", None)), count, source)


if __name__ == "__main__":
    unittest.main()
