"""The search for holders reads each CPython's frames, objects and collector rightly."""

import fnmatch
import json
from pathlib import Path

import pytest

from support import ROOT, call, write

pytestmark = pytest.mark.slow

# A DLPack capsule stands for a tensor. Its address is the number of the path that it expects.
JOB = """
import collections, contextvars, ctypes, functools, gc, json, queue, sys, threading

gc.disable()
new_capsule = ctypes.pythonapi.PyCapsule_New
new_capsule.restype = ctypes.py_object
NAME, headers, paths = b"dltensor", [], []

def at(path):
    paths.append(path)
    headers.append(ctypes.c_void_p(len(paths)))
    return new_capsule(ctypes.byref(headers[-1]), NAME, None)

class Plain:
    shared = at("__main__.Plain.shared")

    def __init__(self, value):
        self.first, self.value = 1, value

class Slotted:
    __slots__ = ("value",)

def enclose(inner):
    return lambda: inner

def default(first, seen=at("__main__.default.__defaults__.seen")):
    pass

def generate(held):
    yield

async def wait(held):
    pass

def fail(held):
    raise ValueError

def serve(ready, done):
    backlog = [at("<frame serve>.backlog[0]")]
    local.stash = at("__main__.local*stash*")
    ready.put(0)
    done.get()

def cycle(path):
    garbage = Plain(at(path))
    garbage.again = garbage

plain = Plain(at("__main__.plain.value"))
listed = Plain({"key": at("__main__.listed.value['key']")})
opened = Plain(at("__main__.opened.value"))
vars(opened)["late"] = at("__main__.opened.late")
slotted = Slotted()
slotted.value = at("__main__.slotted.value")
closure = enclose(at("__main__.closure.__closure__.inner"))
generator = generate(at("__main__.generator.gi_frame.f_locals['held']"))
coroutine = wait(at("__main__.coroutine.cr_frame.f_locals['held']"))
line = collections.deque([0, at("__main__.line[1]")])
keyed = {at("__main__.keyed.<key>"): 0}
variable = contextvars.ContextVar("variable")
variable.set(at("__main__.variable.get()"))
cached = functools.cache(at)
cached("__main__.cached.<cache>*")
try:
    fail(at("__main__.error.__traceback__.tb_next.tb_frame.f_locals['held']"))
except ValueError as caught:
    error = caught
local, ready, done = threading.local(), queue.Queue(), queue.Queue()
threading.Thread(target=serve, args=(ready, done), daemon=True).start()
ready.get()
cycle("<Plain>.again.value")
gc.freeze()
cycle("<Plain>.again.value")

def search(argument):
    captured = at("<frame search>.captured")
    yield lambda: captured
    yield at("<frame *>.<list>[1]")
    yield 0
    library = ctypes.PyDLL(sys.argv[1])
    library.print_paths.restype = ctypes.c_bool
    print(json.dumps([library.print_paths(), paths]))

[item for item in search(at("<frame search>.argument"))]
done.put(0)
coroutine.close()
"""

SOURCES = [
    ROOT / "tests/kit/paths.c",
    *(
        ROOT / "src" / f"{name}.c"
        for name in ("base/map", "base/vector", "base/arena", "model/paths", "format/dtypes")
    ),
    ROOT / "src/format/code_paths.c",
    ROOT / "src/text/secrets.c",
    *(ROOT / "src/holder_search").glob("*.c"),
]


LOOKALIKES = """
import abc, ctypes, sys
is_object = ctypes.PyDLL(sys.argv[1]).is_object
is_object.argtypes, is_object.restype = [ctypes.c_void_p], ctypes.c_bool
class Row(abc.ABC): pass
row, table = Row(), {}
assert all(is_object(id(each)) for each in (row, Row, table, None, 1, "a", int))
for words in (1, id(row)), (1, id(table)), (id(table), id(Row)), (0, id(Row)), (1, 0):
    assert not is_object((ctypes.c_size_t * 2)(*words)), words
"""


def test_paths(pythons, tmp_path):
    python = pythons[0]
    asked = call([python, "-c", "import sysconfig; print(sysconfig.get_path('include'))"])
    headers = Path(asked.stdout.strip())
    if not (headers / "Python.h").exists():
        pytest.skip(f"{python} has no headers")
    flags = [
        "-shared",
        "-fPIC",
        "-D_GNU_SOURCE",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-isystem",
        headers,
    ]
    call(["cc", *flags, "-I", ROOT / "src", "-o", tmp_path / "paths.so", *SOURCES])
    call([python, "-c", LOOKALIKES, tmp_path / "paths.so"])
    *lines, last = call(
        [python, write(tmp_path / "job.py", JOB), tmp_path / "paths.so"]
    ).stdout.splitlines()
    is_whole, expected = json.loads(last)
    found = dict(line.split(" ", 1) for line in lines)
    assert is_whole and len(expected) > 20
    wrong = {
        pattern: found.get(str(number))
        for number, pattern in enumerate(expected, 1)
        if not fnmatch.fnmatchcase(found.get(str(number), ""), pattern.replace("[", "[[]"))
    }
    assert wrong == {}
