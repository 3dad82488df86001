"""The frames that the recorder reads from CPython's private structures equal sys._getframe's."""

import json
import os
from pathlib import Path

from support import record, write

JOB = """
import asyncio, contextlib, functools, sys, threading
from kit import make, note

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
note(stacks=stacks)
"""


def test_stacks_equal_the_interpreters_own(pythons, folders):
    for python in pythons:
        run = record(folders(), JOB, [python])
        blocks = list(map(json.loads, run.text("blocks", "--json", "--stacks").splitlines()))
        assert len(blocks) == 16 * 60
        for block in blocks:
            ours = [[frame["file"], frame["line"], frame["function"]] for frame in block["stack"]]
            assert ours == run.notes["stacks"][str(block["size"])], python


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
