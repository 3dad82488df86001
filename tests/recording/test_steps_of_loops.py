"""Without an optimizer, a step is an iteration of the job's main loop."""

import sys

import pytest

from support import Recording, memscope, record, write

KIB = 1024
NEEDS_VARIABLES = pytest.mark.skipif(sys.version_info < (3, 11), reason="its frames lie apart")

JOB = """
import asyncio, threading, time, torch
from concurrent.futures import ThreadPoolExecutor
from kit import scene
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.set_num_threads(1)
model, criterion, kept = nn.Linear(64, 64).requires_grad_(False), nn.MSELoss(), []
prompts = [torch.ones(16, 64) for _ in range(30)]  # each is 4 KiB

def decode(token, tokens=25):
    cache = token
    for _ in range(tokens):
        token = model(token)
        cache = torch.cat([cache, token])
    return cache

def answer(prompt):
    kept.append(decode(prompt))

@scene
def evaluation():
    for prompt in prompts:  # @evaluation
        outputs = model(prompt)
        criterion(outputs, prompt)
        kept.append(outputs)

@scene
def pipeline():
    stages = [nn.Linear(64, 64).requires_grad_(False) for _ in range(3)]
    for _ in range(30):  # @pipeline
        batch = torch.ones(16, 64)
        for stage in stages:
            batch = stage(batch)
        kept.append(batch)

@scene
def epochs():
    for epoch in range(3):
        for prompt in prompts:  # @epochs
            kept.append(model(prompt))

@scene
def conversations():
    decode(prompts[0], 100)
    for _ in range(30):  # @conversations
        answer(torch.ones(16, 64))

@scene
def ready_prompts():
    for prompt in prompts:  # @ready_prompts
        answer(prompt)

@scene
def polling():
    left = 30
    while left:  # @polling
        left -= 1
        answer(torch.ones(16, 64))
        if left % 2:
            continue
        model(prompts[0])

@scene
def thread_pool():
    with ThreadPoolExecutor(2) as pool:
        for _ in range(30):
            pool.submit(lambda: answer(torch.ones(16, 64))).result()

@scene
def thread_for_each_request():
    for prompt in prompts:
        thread = threading.Thread(target=answer, args=[prompt])
        thread.start()
        thread.join()

@scene
def coroutines():
    async def handle():
        answer(torch.ones(16, 64))
    async def serve():
        await asyncio.gather(*[handle() for _ in range(30)])
    asyncio.run(serve())

@scene
def own_update():
    for epoch in range(22):
        for prompt in prompts[:3]:  # @own_update
            hidden = prompt.clone().requires_grad_()
            for _ in range(2):
                hidden = checkpoint(model, hidden, use_reentrant=True)
            hidden.sum().backward()
            kept.append(hidden.detach())

@scene
def functional():
    for prompt in prompts:  # @functional
        hidden = (prompt.repeat(32, 1) @ model.weight).relu()
        kept.append(hidden.sort().values)

def relax(x):
    for _ in range(700):
        x = x + x
        x = x - x
    return x

@scene
def busy_inner_loop():
    for _ in range(40):
        kept.append(relax(torch.ones(16, 64)))

def double(x, rounds):
    for _ in range(rounds):
        x = x + x
    return x

@scene
def long_and_short_calls():
    for rounds in [300, 4, 5, 6, 7] * 8:  # @long_and_short_calls
        kept.append(double(prompts[0], rounds))

@scene
def level_functional():
    for prompt in prompts:
        hidden = prompt @ model.weight

@scene
def level_requests():
    for length in [25, 40, 30] * 8 + [50]:
        reply = decode(torch.ones(16, 64), length)

@scene
def one_request():
    kept.append(decode(prompts[0], 100))

@scene
def loads_data():
    kept.extend([torch.randn(64, 64).relu() for _ in range(100)])

@scene
def builds_a_model():
    layers = torch.nn.ModuleList()
    for _ in range(40):
        layer = torch.nn.Linear(64, 64)
        layer.scale = torch.nn.Parameter(torch.ones(4096))
        layers.append(layer)
    kept.append(layers)

@scene
def loads_then_works():
    for _ in range(500):
        sample = torch.randn(64, 64)
        kept.append(sample)
    torch.stack(kept).mean()
"""


@pytest.fixture(scope="module")
def job(folders):
    return record(folders(), JOB)


@pytest.mark.parametrize(
    ("scene", "steps", "kib_per_step"),
    [
        ("evaluation", 30, 4),
        ("pipeline", 30, 4),
        ("epochs", 90, 4),
        ("conversations", 30, 104),
        pytest.param("ready_prompts", 30, 104, marks=NEEDS_VARIABLES),
        pytest.param("long_and_short_calls", 40, 4, marks=NEEDS_VARIABLES),
        ("polling", 30, 104),
        ("thread_pool", 30, 104),
        ("thread_for_each_request", 30, 104),
        ("coroutines", 30, 104),
        ("own_update", 66, 4),
        ("busy_inner_loop", 40, 4),
        ("functional", 30, 128),
    ],
)
def test_a_leak_has_its_rate_for_each_of_the_users_iterations(job, scene, steps, kib_per_step):
    run = job.scene(scene)
    # Without a frame's variables, a heap sample between two tasks can hide the second's start.
    may_lack = 2 if scene == "coroutines" and sys.version_info < (3, 11) else 0
    assert (
        steps - may_lack <= run.process["steps"] <= steps and run.process["step_source"] == "loop"
    )
    (leak,) = run.json("leaks")["leaks"]
    assert leak["bytes_per_step"] == pytest.approx(kib_per_step * KIB, rel=0.05)
    lines = [n for n, line in enumerate(JOB.splitlines(), 1) if line.endswith(f"# @{scene}")]
    assert all(leak["step_is"].endswith(f"{job.script.name}:{line}") for line in lines)


@pytest.mark.parametrize(
    ("scene", "verdict"),
    [
        ("level_functional", "none"),
        ("level_requests", "none"),
        ("one_request", "inconclusive"),
        ("loads_data", "inconclusive"),
        ("builds_a_model", "inconclusive"),
        ("loads_then_works", "inconclusive"),
    ],
)
def test_what_is_no_leak(job, scene, verdict):
    assert job.scene(scene).json("leaks")["verdict"] == verdict


def test_a_loop_without_modules_searches_for_its_holder(job):
    (leak,) = job.scene("functional").json("leaks")["leaks"]
    assert "kept" in leak["holder"]["path"]


def test_every_view_says_what_a_step_is(job):
    run = job.scene("evaluation")
    meaning = run.process["step_is"]
    assert meaning.startswith("an iteration of the loop at ")
    assert run.json("leaks")["step_is"] == meaning
    for command in (["summary"], ["leaks"], ["check", "--no-leaks"], ["top", "--once"]):
        shown = memscope(*command, run.process["trace"], cwd=job.script.parent, status=None).stdout
        assert "step is an iteration of the loop at" in shown, command


WITHOUT_PYTORCH = {
    "arrays": """
        for step in range(40):
            frame = bytearray(4 << 20)  # After an import, 1 MiB goes unsampled once in 55 times.
            kept.append(frame)
            frame[0] = 1
    """,
    "level": """
        for step in range(40):
            frame = bytearray(1 << 20)
            half = frame[: 1 << 19]
    """,
    "small_objects": """
        for step in range(1000):
            kept.append(bytes(20_000))
            time.sleep(max(0, started + step / 1000 - time.monotonic()))
    """,
    "warm_up": """
        for step in range(30):
            frame = bytearray(1 << 20)
            half = frame[: 1 << 19]
        for step in range(2500):
            kept.append(bytes(50_000))
            time.sleep(0.01)
    """,
    "imports_later": """
        for step in range(30):
            frame = bytearray(4 << 20)
            half = frame[: 1 << 19]
        import torch
    """,
    "reads_files": """
        pathlib.Path("shard").write_bytes(bytes(1 << 20))
        for step in range(40):
            data = pathlib.Path("shard").read_bytes()
            kept.append(bytearray(data))
    """,
}


def record_without_pytorch(folder, name):
    source = "import pathlib, time\nkept, started = [], time.monotonic()\nif True:"
    script = write(folder / "job.py", source + WITHOUT_PYTORCH[name])
    result = memscope("run", "-o", folder / "run", sys.executable, script, cwd=folder)
    return Recording(folder / "run", script, result)


def test_a_loop_without_pytorch_is_judged_by_its_iterations(tmp_path):
    run = record_without_pytorch(tmp_path, "arrays")
    (leak,) = run.json("leaks")["leaks"]
    assert run.process["steps"] == 40
    assert leak["bytes_per_step"] == pytest.approx(4 << 20, rel=0.05)
    assert "a step is an iteration of the loop at job.py:4" in run.result.stderr


def test_iterations_that_are_too_small_to_see_are_judged_by_time(tmp_path):
    run = record_without_pytorch(tmp_path, "small_objects")
    (leak,) = run.json("leaks")["leaks"]
    assert run.process["step_source"] == "time"
    assert leak["bytes_per_second"] == pytest.approx(20_000 * 1000, rel=0.3)


@pytest.mark.parametrize(
    ("size", "now_and_then"),
    [(4096, "len(kept) == 30: make(2048)"), (512, "len(kept) % 10 == 0: now = time.time()")],
)
def test_iterations_that_nothing_tells_apart_are_judged_by_time(tmp_path, size, now_and_then):
    source = f"""
    import time
    from kit import make
    def main(kept=[]):
        while len(kept) < 300:
            kept.append(make({size}))
            if {now_and_then}
            time.sleep(0.002)
    main()
    """
    assert record(tmp_path, source).process["step_source"] == "time"


@pytest.mark.slow
def test_a_timed_loop_takes_over_from_its_warm_up(tmp_path):
    (leak,) = record_without_pytorch(tmp_path, "warm_up").json("leaks")["leaks"]
    assert leak["step_is"].endswith("job.py:7") and leak["site"]["line"] == 8


@pytest.mark.parametrize(("room", "verdict"), [(None, "inconclusive"), (250, "none")])
def test_growth_after_the_last_step_rules_out_no_leak(tmp_path, room, verdict):
    source = f"""
    import collections, time, memscope
    for _ in range(30):
        memscope.step()
    kept = collections.deque(maxlen={room})
    for _ in range(2000):
        kept.append(b"x" * 80_000)
        time.sleep(0.0005)
    """
    run = record(tmp_path, source)
    answer = run.json("leaks")
    assert answer["verdict"] == verdict
    assert ("went on for longer" in answer["reason"]) == (room is None)
    assert run.json("forecast")["outlook"] == ("level" if room else "inconclusive")


def test_a_callbacks_globals_make_no_steps(tmp_path):
    source = """
    from kit import drop, make
    def remember(size):
        global latest
        return (latest := make(size))
    for _ in range(40):
        drop(make(512))
        list(map(drop, list(map(remember, range(4096, 4106)))))
    """
    assert record(tmp_path, source).process["steps"] == 40


def test_another_threads_globals_make_no_steps(tmp_path):
    source = """
    import threading, time
    from kit import drop, make
    def count():
        global counter
        while True:
            counter = time.sleep(0) or object()
    threading.Thread(target=count, daemon=True).start()
    for _ in range(40):
        drop(make(512))
        list(map(drop, map(make, range(4096, 4296))))
    """
    assert record(tmp_path, source).process["steps"] == 40


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("level", "none"), ("imports_later", "none"), ("reads_files", "inconclusive")],
)
def test_what_is_no_leak_without_pytorch(tmp_path, name, verdict):
    run = record_without_pytorch(tmp_path, name)
    assert run.json("leaks")["verdict"] == verdict
    assert "the run is recorded" not in run.result.stderr  # as after a crash of the summary
