"""Ever new stacks and names do not fill the cap, and the line that leaks is still named."""

import sys

import pytest

from support import record

pytestmark = pytest.mark.slow

JOB = """
import random, memscope
from kit import drop, make
from memscope import _core

random.seed(0)
leaked, walkers = [], []

def descend(depth, then):
    if not depth:
        return then()
    if random.random() < 0.5:
        return descend(depth - 1, then)
    return descend(depth - 1, then)

for number in range(30):
    exec(f"def walk{number}(d): return random.choice(walkers)(d - 1) if d else churn()")
    walkers.append(globals()[f"walk{number}"])

def churn():
    drop(make(64))

def leak():
    leaked.append(make(4096))  # @leak

for step in range(120):
    for n in range(100):
        name = f"{step} {n:900}"
        FLOOD
    descend(60, leak if step >= 110 else churn)
    memscope.step()
"""


@pytest.mark.parametrize(
    ("flood", "notice"),
    [
        ("descend(90, churn)", "each function once"),
        ("walk0(90)", "each file once"),
        ("exec(compile('churn()', f'<{name}>', 'exec'))", "generates too much code"),
        ("_core.mark(name); churn()", "distinct marks"),
        ("memscope.snapshot(name); churn()", "distinct labels, modules or snapshots"),
    ],
)
def test_a_flood_leaves_the_trace_whole_and_a_late_leak_named(tmp_path, flood, notice):
    run = record(tmp_path, JOB.replace("FLOOD", flood), ("--max-size", "16MiB", sys.executable))
    process = run.process
    assert process["complete"] and process["steps"] == 120
    assert process["pools"][0]["allocs"] == 120 * 101
    assert sum(file.stat().st_size for file in run.path.iterdir()) < 8 << 20
    assert notice in run.text("summary")
    assert "no allocation is missing" in run.text("check", "--max-peak=1GiB")
    assert len(run.at("leak")) == 10


FILES = """
import os, memscope
from kit import drop, make

folder = os.path.abspath("/".join(["a" * 200] * 10))
os.makedirs(folder)
for number in range(3000):
    path = f"{folder}/{number}.py"
    FLOOD
    exec(compile("drop(make(64))", path, "exec"))
LATE
for step in range(30):
    late_module.leak()
    memscope.step()
"""
LATE_MODULE = "from kit import make\nkept = []\ndef leak():\n    kept.append(make(4096))\n"


@pytest.mark.parametrize(
    ("flood", "late"),
    [
        ("pass", "open(os.path.dirname(__file__) + '/late_module.py', 'a').write('#')"),
        ("open(path, 'w').close()", ""),
    ],
    ids=["made-up names, then a new file", "generated files, then an old file"],
)
def test_a_module_imported_after_a_flood_of_file_names_is_named(tmp_path, flood, late):
    (tmp_path / "late_module.py").write_text(LATE_MODULE)
    job = FILES.replace("FLOOD", flood).replace("LATE", f"{late}\nimport late_module")
    run = record(tmp_path, job, ("--max-size", "16MiB", sys.executable))
    assert "too many source files" in run.text("summary")
    assert "late_module.py:4 in leak" in run.text("leaks")
