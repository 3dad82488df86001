"""Who holds the most memory, leak or not; and the cycles that a default search finds."""

import sys

import pytest

from support import call, notes_in, record, write

MIB = 1 << 20

SCENES = """
import gc, resource
import numpy as np
import torch, torch._dynamo
import memscope
from kit import note, scene
from memscope import _core

torch.set_num_threads(1)
MIB = 1 << 20

def block(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8)

@scene
def level():
    global model, optimizer, table, rows, same_rows
    model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(1024, 1024, bias=False)))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(1024)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    table = {"small": block(1), "large": [block(10), block(10)]}
    rows = same_rows = np.ones(3 * MIB)
    _core.search_at_exit()

@scene
def failure():
    def train():
        cache = [block(40), block(40)]
        batch = block(30)
        block(1000)

    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 600 * MIB, resource.RLIM_INFINITY))
    try:
        train()
    except RuntimeError as error:
        note(failed_with=str(error))

class Rollout:
    def __init__(self):
        self.rows, self.own = torch.ones(1024), self

class Remembers(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        context.saved = [value.exp()]
        return context.saved[0]

def leak(step):
    gc.disable()
    for _ in range(20):
        step()
        memscope.step()

weight = torch.ones(4, 256, requires_grad=True)

@scene
def cycle():
    leak(Rollout)

@scene
def context():
    leak(lambda: Remembers.apply(weight))

@scene
def slices():
    def step():
        tokens = weight + 1
        tokens[1:] = tokens[1:] * weight[0]
    leak(step)

@scene
def behind_a_librarys_class():
    torch.nn.GRU.kept = []
    def step():
        torch.nn.GRU.kept.append(Rollout())
    leak(step)
"""


@pytest.fixture(scope="module")
def scenes(folders):
    return record(folders(), SCENES)


def by_path(holders):
    return {holder["path"]: holder for holder in holders}


def test_a_job_too_short_to_be_judged_lists_its_variables(scenes):
    run = scenes.scene("level")
    found = by_path(run.json("holders")["largest_holders"])
    table, model = found["__main__.table"], found["__main__.model"]
    assert (table["bytes"], table["blocks"], table["device"]) == (21 * MIB, 3, "cpu")
    assert table["part"] == "__main__.table['large']" and table["exact"]
    assert (model["bytes"], model["also"]) == (4 * MIB, ["__main__.optimizer"])
    assert found["__main__.optimizer"]["bytes"] == pytest.approx(8 * MIB, abs=64)
    rows = found["__main__.rows"]
    assert (rows["layer"], rows["also"]) == ("numpy", ["__main__.same_rows"])
    assert rows["bytes"] == pytest.approx(24 * MIB, rel=0.01)
    assert "21.0 MiB  __main__.table, mostly __main__.table['large']" in run.text("holders")


def test_a_failure_lists_the_variables_of_the_frames_that_it_left(scenes):
    run = scenes.scene("failure")
    (failure,) = run.json("oom")["failures"]
    assert [(holder["path"], holder["bytes"]) for holder in failure["largest_holders"][:2]] == [
        ("<frame train>.cache", 80 * MIB),
        ("<frame train>.batch", 30 * MIB),
    ]
    assert "80.0 MiB  <frame train>.cache" in run.text("oom")


@pytest.mark.parametrize(
    ("name", "kind", "advice"),
    [
        ("cycle", "cycle", "gc.enable()"),
        ("context", "cycle", "save_for_backward"),
        ("slices", "cycle", ".clone() of the slice"),
    ],
)
def test_a_default_search_finds_what_no_variable_leads_to(scenes, name, kind, advice):
    holder = scenes.scene(name).json("leaks")["leaks"][0]["holder"]
    assert holder["kind"] == kind
    assert advice in holder["advice"]


def test_a_default_search_finds_that_only_native_code_has_a_block(folders):
    job = "import kit, memscope\nfor _ in range(20):\n    kit.make(4096)\n    memscope.step()"
    assert record(folders(), job).json("leaks")["leaks"][0]["holder"]["path"] == "<native>"


def test_what_a_librarys_class_holds_is_never_called_a_cycle(scenes):
    """On a busy machine the search has no time for libraries' classes, and names no holder."""
    holder = scenes.scene("behind_a_librarys_class").json("leaks")["leaks"][0]["holder"]
    assert holder is None or ".kept[" in holder["path"]


NOTEBOOK = """
import re, memscope, torch
from IPython.core.interactiveshell import InteractiveShell
from kit import note

shell = InteractiveShell.instance()

def cell(source):
    shell.run_cell(source, store_history=True)

def look(run, name):
    found = [holder for holder in run.holders().largest_holders if holder.bytes >= 1 << 20]
    note(**{name: [(each.path, each.bytes >> 20, sorted(each.also)) for each in found]})
    return found

cell("import numpy, torch; early = torch.zeros(1 << 20); array = numpy.ones(3 << 17)")
with memscope.record("run") as run:
    cell("named = torch.zeros(2 << 20); named")
    cell("torch.zeros(3 << 20)")
    cell("def fail():\\n    rows = torch.zeros(4 << 20)\\n    raise ValueError")
    cell("fail()")
    cell("for _step in range(30): __import__('memscope').step()")
    for holder in look(run, "before"):
        for command in re.findall("run `(.*?)`", holder.advice or ""):
            cell(command)
    look(run, "after")
look(run, "ended")
"""


@pytest.mark.slow
def test_a_notebooks_outputs_and_last_exception_are_named_and_the_advice_frees_them(folders):
    pytest.importorskip("IPython")
    folder = folders()
    script = write(folder / "job.py", NOTEBOOK)
    notes = notes_in(call([sys.executable, script], cwd=folder).stdout)
    earlier = [["__main__.early", 4, []], ["__main__.array", 3, []]]
    assert notes["before"] == [
        ["sys.last_traceback", 16, ["sys.last_value"]],
        ["Out[3]", 12, ["_", "_3"]],
        ["__main__.named", 8, ["Out[2]", "_2", "__"]],
        *earlier,
    ]
    assert notes["after"] == notes["ended"] == earlier
