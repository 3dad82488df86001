"""The recorder reads the frames and the loops of each CPython rightly."""

import json
import os
import re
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


LOOPS = """
import asyncio
from kit import drop, make, scene

def work():
    drop(make(4096))
    drop(make(2048))

def over_a_call():
    for _ in range(40):
        work()

def over_a_name(items=[0] * 40):
    for _ in items:
        work()

def over_a_generator():
    for _ in (each for each in range(40)):
        work()

def ending_in_a_test():
    for step in range(40):
        work()
        if step > 99:
            print(step)

def with_continue():
    for step in range(40):
        work()
        if step % 2:
            continue
        abs(step)

def while_at_the_end(left=40):
    while left > 0:
        work()
        left -= 1

def while_true(left=40):
    while True:
        work()
        if not (left := left - 1):
            break

def comprehension():
    [work() for _ in range(40)]

def with_a_handler():
    for step in range(40):
        try:
            work()
            {0: 0}[step % 2]
        except KeyError:
            pass

def with_a_rare_second_site():
    for step in range(40):
        drop(make(4096))
        if step % 3 == 0:
            drop(make(2048))

def with_one_site_of_small_and_growing_blocks():
    for step in range(40):
        drop(make(64 + step))

def with_equal_blocks_from_one_call():
    for _ in range(40):
        work()
        list(map(drop, map(make, [4096] * 100)))

def with_a_burst_of_equal_blocks():
    for step in range(40):
        work()
        if step == 30:
            list(map(drop, map(make, [8192] * 100)))

def with_one_call_and_its_scalars():
    for _ in range(40):
        list(map(drop, map(make, [8, 8, 4096])))

def asynchronous():
    async def items():
        for _ in range(40):
            yield
    async def serve():
        async for _ in items():
            work()
    asyncio.run(serve())

padding = "        abs(step)\\n" * 100
exec(f"def long_for():\\n    for step in range(40):\\n        work()\\n{padding}")
exec(f"def long_while(step=40):\\n    while step:\\n        work()\\n{padding}        step -= 1")
"""
SHAPES = [
    name for name in re.findall(r"def (\w+)", LOOPS) if name not in ("work", "items", "serve")
]


def test_every_shape_of_loop_gives_its_iterations(pythons, folders):
    source = LOOPS + "".join(f"scene({shape})\n" for shape in SHAPES)
    for python in pythons:
        run = record(folders(), source, ["--no-heap", python])
        steps = {each["pid"]: (each["steps"], each["step_source"]) for each in run.processes}
        found = {shape: steps[run.notes[shape]["pid"]] for shape in SHAPES}
        assert found == dict.fromkeys(SHAPES, (40, "loop")), python


def test_a_scripts_loop_is_seen_by_its_globals_or_else_timed(pythons, folders):
    source = """
        import sys, time
        from kit import drop, make, note
        note(has_version=sys.version_info < (3, 14))
        for step in range(300):
            drop(make(4096))
            if step == 30:
                drop(make(2048))
            time.sleep(0.002)
    """
    for python in pythons:
        run = record(folders(), source, ["--no-heap", python])
        if run.notes["has_version"]:
            assert (run.process["steps"], run.process["step_source"]) == (300, "loop")
        else:
            assert run.process["step_source"] == "time"


def test_code_without_a_loop_gets_the_address_of_code_with_one(pythons, folders):
    source = """
        import marshal
        from kit import drop, make
        work, padding = "drop(make(64))", "x = 1;" * 4
        texts = f"for _ in 0, 1: x = 1; {work}; {padding}", f"x = 1; {padding} {work}"
        looping, plain = (marshal.dumps(compile(text, "", "exec")) for text in texts)
        def main(kept=[]):
            for code in [looping, plain, plain, plain, plain] * 20:
                exec(marshal.loads(code), globals())
                kept.append([b"\\xff" * size for size in range(330, 400, 8)])  # over its frame
        main()
    """
    for python in pythons:
        assert record(folders(), source, [python]).process["pools"][0]["allocs"] == 120
