"""Which frame is a block's site, and which its origin."""

import pytest

from support import line_of, record, write

JOB = """
import contextlib, os, sys
from kit import make

sys.path[:0] = ["relative", os.path.abspath("site-packages")]
import library, nearby

library.allocate()  # @library
nearby.allocate()
with contextlib.ExitStack() as stack:  # @standard
    stack.callback(make, 3)
exec("make(4)")  # @generated

def recurse(depth):
    if depth:
        return recurse(depth - 1)
    make(5)  # @deep

sys.setrecursionlimit(10000)
recurse(3000)
make(6)  # @after_deep

def generator():
    while True:
        yield make(7)  # @generator

batches = generator()
next(batches)
next(batches)

os.chdir("relative")
exec(compile("make(8)", "nearby.py", "exec"))
"""


@pytest.fixture(scope="module")
def job(folders):
    folder = folders()
    write(folder / "site-packages/library.py", "import kit\ndef allocate():\n    kit.make(1)")
    write(folder / "relative/nearby.py", "import kit\ndef allocate():\n    kit.make(2)")
    return record(folder, JOB)


def test_an_installed_package_is_the_origin_and_its_caller_the_site(job):
    (block,) = job.at("library")
    file = str(job.script.parent / "site-packages/library.py")
    assert block["origin"] == {"file": file, "line": 3, "function": "allocate"}


def test_the_standard_library_is_neither(job):
    (block,) = job.at("standard")
    assert block["origin"] == block["site"]


def test_generated_code_is_no_site(job):
    assert [block["size"] for block in job.at("generated")] == [4]


def test_relative_paths_become_absolute(job):
    files = [block["site"]["file"] for block in job.blocks if block["size"] in (2, 8)]
    assert files == [str(job.script.parent / "relative/nearby.py")] * 2


def test_a_very_deep_stack_keeps_its_innermost_frames(job):
    assert [block["site"]["function"] for block in job.at("deep")] == ["recurse"]
    assert [block["size"] for block in job.at("after_deep")] == [6]


def test_a_generator_is_found_each_time_it_resumes(job):
    site = {
        "file": str(job.script),
        "line": line_of(job.script, "generator"),
        "function": "generator",
    }
    assert [block["site"] for block in job.at("generator")] == [site] * 2
