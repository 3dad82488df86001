"""torch.profiler's traces, wherever a run is taken."""

import gzip
import json
import random
import sys

import pytest

from foreign import MIB, ODD, START_NS, figures, memory, pools_of, refusal, sample_profile, span
from support import Recording, call, memscope, notes_in, write

JOB = """
import torch
from kit import note

def step():
    with torch.profiler.record_function("=forward, x"):
        loss = model(torch.ones(100, 64)).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    keep()

def keep():
    kept.append(torch.ones(2000))

model, kept = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU()), []
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with torch.profiler.profile(profile_memory=True, with_stack=True) as profile:
    for _ in range(24):
        step()
profile.export_chrome_trace("trace.json.gz")
events = profile.profiler.kineto_results.events()
changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.nbytes())
note(changes=changes)
"""


@pytest.fixture
def saved(tmp_path):
    def save(trace):
        (tmp_path / "trace").write_text(trace if isinstance(trace, str) else json.dumps(trace))
        return Recording(tmp_path / "trace")

    return save


@pytest.mark.slow
def test_a_real_trace_agrees_with_the_profilers_own_events(tmp_path):
    script = write(tmp_path / "job.py", JOB)
    notes = notes_in(call([sys.executable, script], cwd=tmp_path).stdout)
    run = Recording(tmp_path / "trace.json.gz")
    made = [[time_ns, size] for time_ns, size in notes["changes"] if size > 0]
    assert [[block["alloc_ns"], block["size"]] for block in run.blocks] == made
    levels = [0]
    for _, size in notes["changes"]:
        levels.append(levels[-1] + size)
    (pool,) = run.process["pools"]
    assert (pool["device"], figures(pool)[4:]) == ("cpu", [max(levels), levels[-1]])
    assert (run.process["steps"], run.process["complete"]) == (24, True)
    (leak,) = run.json("leaks")["leaks"]
    assert (leak["site"]["function"], leak["bytes_per_step"]) == ("keep", 8000)
    outputs = [b for b in run.blocks if b["op"] == "aten::linear" and b["size"] == 12800]
    assert len(outputs) == 24
    assert {(b["module"], b["owner"], b["category"], b["site"]["function"]) for b in outputs} == {
        ("Linear_0", "=forward, x", "activation", "step")
    }
    assert "AddmmBackward0" in {block["node"] for block in run.blocks}


def test_a_gpus_trace_starts_from_what_was_live(saved):
    run = saved(sample_profile())
    (pool,) = run.process["pools"]
    assert (pool["device"], figures(pool)) == ("cuda:1", [1, 1, 0, 512, 5512, 4512])
    assert (run.process["pid"], run.process["rank"], run.process["steps"]) == (7, 3, 1)
    block = run.blocks[-1]
    assert (block["op"], block["owner"], block["site"]["line"]) == ("aten::linear", ODD, 3)
    assert block["alloc_ns"] == START_NS + 20_500
    (failure,) = run.json("oom")["failures"]
    assert (failure["requested_bytes"], failure["reserved_bytes"]) == (8 * MIB, 2 * MIB)


@pytest.mark.parametrize("seed", range(4))
def test_events_in_any_order_with_or_without_addresses(saved, seed):
    dice, events, live, levels = random.Random(seed), [], {}, []
    for time in range(3000):
        address = dice.randrange(1, 50)
        size = -live.pop(address) if address in live else live.setdefault(address, address % 7 + 1)
        levels.append(sum(live.values()))
        events.append(memory(1_619_000_000_000_000 + time, size, address, levels[-1]))
        if seed % 2:  # as in 2021
            events[-1]["args"] = {"Device Type": 1, "Device Id": 1, "Bytes": size}
    start = 0 if seed % 2 else 500
    window = dice.sample(events[start:], len(events) - start)
    (pool,) = pools_of(saved(json.dumps(window, indent=seed)).path).values()
    assert figures(pool)[4:] == [max(levels[max(start - 1, 0) :]), levels[-1]]


def test_stray_bytes_and_quotes_in_one_name_harm_no_other(saved):
    run = saved(json.dumps(sample_profile(), ensure_ascii=False))
    run.path.write_bytes(run.path.read_bytes().replace(b"gemm", b'\x8f\xff"a" \x90\x91b'))
    assert run.blocks[-1]["owner"] == ODD


def test_a_trace_that_is_cut_short_says_so(saved):
    summary = saved(json.dumps(sample_profile())[:-150]).json("summary")
    assert not summary["processes"][0]["complete"]
    assert "cut short" in summary["warnings"][0]


def test_what_is_beyond_the_limits_or_no_trace_is_refused(saved, tmp_path):
    for trace, words in [
        ({"traceEvents": [span("cpu_op", "aten::add", 1, 1)]}, "profile_memory=True"),
        ({"name": "package"}, "no `traceEvents`"),
        ([memory(1, "many", 1, 1)], "`Bytes`"),
        ("[" * 100, "64 deep"),
        ("[}", "not JSON"),
        ('["' + "x" * (40 * MIB), "over 16 MiB"),
    ]:
        assert words in refusal(saved(trace).path)
    (tmp_path / "cut.gz").write_bytes(gzip.compress(json.dumps(sample_profile()).encode())[:-30])
    assert "damaged or cut short" in refusal(tmp_path / "cut.gz")


def test_without_zlib_the_package_is_named(tmp_path):
    (tmp_path / "trace.gz").write_bytes(gzip.compress(json.dumps(sample_profile()).encode()))
    (tmp_path / "libz.so.1").write_text("no library")
    broken = {"LD_LIBRARY_PATH": str(tmp_path)}
    assert "zlib1g" in memscope("peak", tmp_path / "trace.gz", env=broken, status=2).stderr
