"""--native: C and C++ frames, in their places among the Python ones."""

import json
import sys

from support import call, line_of, record, write

LIBRARY = "void *through_c(void *(*back)(void)) { return (char *)back() + 1; }\n"

JOB = """
import ctypes, os
from kit import make

def inner():
    return make(64)

def middle():
    return inner()

def outer():
    back = ctypes.CFUNCTYPE(ctypes.c_void_p)(middle)
    ctypes.CDLL(os.path.abspath("libthrough.so")).through_c(back)

outer()
"""


def build(folder, source=LIBRARY):
    flags = ["-shared", "-fPIC", "-Wl,--build-id", "-o", folder / "libthrough.so"]
    call(["cc", *flags, write(folder / "through.c", source)])


def functions(run):
    (block,) = [json.loads(line) for line in run.text("blocks", "--json", "--stacks").splitlines()]
    return [frame["function"] for frame in block["stack"]]


def test_native_and_python_frames_are_merged_in_order(pythons, folders):
    order = ["make", "inner", "middle", "through_c", "outer", "<module>"]
    for python in pythons:
        build(folder := folders())
        run = record(folder, JOB, ["--native", python])
        assert [name for name in functions(run) if name in order] == order
        assert run.blocks[0]["site"]["function"] == "inner"


def test_a_library_that_was_rebuilt_lends_no_names(tmp_path):
    build(tmp_path)
    run = record(tmp_path, JOB, ["--native", sys.executable])
    place = functions(run).index("through_c")
    build(tmp_path, LIBRARY.replace("through_c", "another"))
    assert functions(run)[place].startswith("0x")


def test_a_leak_shows_the_kernel_that_allocates(tmp_path):
    source = """
        import torch, memscope
        kept = []
        for _ in range(20):
            kept.append(torch.ones(1024).neg())  # @leak
            memscope.step()
    """
    run = record(tmp_path, source, ["--native", sys.executable])
    (leak,) = run.json("leaks")["leaks"]
    names = [frame["function"] for frame in leak["stack"]]
    kernel = next(i for i, name in enumerate(names) if name.startswith("at::_ops::neg::call("))
    assert kernel < names.index("<module>")
    assert leak["site"]["line"] == line_of(run.script, "leak")
