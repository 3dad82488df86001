"""The frames that the recorder reads from CPython's private structures equal sys._getframe's.

Interpreters are sought on PATH, among pyenv's versions, and in MEMSCOPE_TEST_PYTHONS (paths joined
by colons).
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import record, write

# Only a leak is reported with its whole stack, and those need steps, which need memscope in the
# interpreter. So the job calls the recorder's `step` itself, through src/format/recorder_api.h.
JOB = """
import asyncio, contextlib, ctypes, functools, sys, threading
from kit import make, note

class Api(ctypes.Structure):
    _fields_ = [("before", ctypes.c_void_p * 9), ("step", ctypes.CFUNCTYPE(None, ctypes.c_int))]

stacks = {}

def size(kib):
    frame, stack = sys._getframe(1), []
    while frame:
        stack.append([frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name])
        frame = frame.f_back
    stacks[kib * 1024] = stack
    return kib * 1024

def generator():
    yield
    yield make(size(2))

def delegate():
    yield from generator()

async def coroutine():
    await asyncio.sleep(0)
    make(size(3))

class Thing:
    def __init__(self):
        make(size(4))

    def __getitem__(self, index):
        return make(size(5))

    @property
    def größe(self):
        return make(size(6))

    def __del__(self):
        make(size(7))

@contextlib.contextmanager
def managed():
    try:
        yield
    finally:
        make(size(8))

def recurse(depth):
    return recurse(depth - 1) if depth else make(size(9))

def closure(kib):
    def 内側():
        make(size(kib))
    return 内側

long_source = "def far():\\n" + " x = 1\\n" * 300 + "\\n" * 5000 + " make(size(11))"
exec(compile(long_source, "<far>", "exec"))

def everything():
    list(delegate())
    asyncio.run(coroutine())
    thing = Thing()
    thing[0], thing.größe
    del thing
    with managed():
        pass
    recurse(200)
    functools.partial(closure(10))()
    far()
    [make(size(12)) for _ in "x"]
    sorted("x", key=lambda _: make(size(13)))
    try:
        raise KeyError
    except KeyError:
        make(size(14))
    max(
        0,
        make(size(15)),
    )
    thread = threading.Thread(target=lambda: make(size(16)))
    thread.start()
    thread.join()

    class Body:
        make(size(17))

for _ in range(60):  # long enough for the interpreter to specialise the bytecode
    everything()
    Api.in_dll(ctypes.CDLL(None), "ms_recorder_api_table").step(4)
note(stacks=stacks)
"""

PROBE = """
import ctypes, sys, sysconfig
free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED") or 0
print(sys.implementation.name, sys.version_info[1], free_threaded)
"""


def candidates(minor):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    yield from filter(None, os.environ.get("MEMSCOPE_TEST_PYTHONS", "").split(":"))
    yield from pyenv.glob(f"versions/3.{minor}*/bin/python")
    yield from filter(None, (shutil.which(f"python3.{minor}", path=p) for p in os.get_exec_path()))


@pytest.fixture(scope="module", params=range(10, 15), ids="3.{}".format)
def pythons(request):
    """Every build of one release: a distribution's is often static, and pyenv's shared."""
    found = [
        path
        for path in {Path(path).resolve() for path in candidates(request.param)}
        if subprocess.run([path, "-c", PROBE], capture_output=True, text=True).stdout.split()
        == ["cpython", str(request.param), "0"]
    ]
    if not found:
        pytest.skip(f"no CPython 3.{request.param}; name one in MEMSCOPE_TEST_PYTHONS")
    return found


def test_stacks_equal_the_interpreters_own(pythons, folders):
    for python in pythons:
        run = record(folders(), JOB, [python])
        ours = {
            str(leak["bytes_per_step"]): [
                [f["file"], f["line"], f["function"]] for f in leak["stack"]
            ]
            for leak in run.json("leaks")["leaks"]
        }
        assert len(ours) == 16
        assert ours == run.notes["stacks"], python


def test_generated_code_at_a_reused_address_has_its_own_lines(pythons, folders):
    source = """
        from kit import make, note

        addresses = set()
        for i in range(1, 301):
            code = compile("\\n" * i + "make(i)", f"/generated/{i}.py", "exec")
            addresses.add(id(code))
            exec(code)
            del code
        note(addresses=len(addresses))
    """
    for python in pythons:
        run = record(folders(), source, [python])
        assert run.notes["addresses"] < 300
        sites = [(block["site"]["file"], block["site"]["line"]) for block in run.blocks]
        assert sites == [(f"/generated/{i}.py", i + 1) for i in range(1, 301)]


def test_paths_of_every_character_width(pythons, folders):
    names = ["plain", "café", "模型", "🔥", os.fsdecode(b"bad\xff")]
    for python in pythons:
        folder = folders()
        for name in names:
            write(folder / name / "part.py", "import kit\nkit.make(1)")
        source = f"import runpy\nfor name in {names!r}: runpy.run_path(name + '/part.py')"
        files = [Path(block["site"]["file"]) for block in record(folder, source, [python]).blocks]
        assert files[:-1] == [folder / name / "part.py" for name in names[:-1]]
        assert files[-1].parent.name.startswith("bad")


def test_daemon_threads_allocate_while_the_interpreter_shuts_down(pythons, folders):
    source = """
        import threading
        from kit import drop, make

        def work(depth):
            while not depth:
                drop(make(64))
                running.release()
            work(depth - 1)

        running = threading.Semaphore(0)
        for _ in range(4):
            threading.Thread(target=work, args=(50,), daemon=True).start()
        for _ in range(1000):
            running.acquire()
    """
    for python in pythons:
        process = record(folders(), source, [python]).process
        assert process["complete"] and process["pools"][0]["allocs"] >= 1000
