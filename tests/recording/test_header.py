"""include/memscope.h, as the installed package offers it."""

import sys

import pytest

import memscope as api
from support import ROOT, Recording, call, memscope, record, write

MIB = 1 << 20
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-g", f"-I{api.get_include()}"]


def test_the_example_runs_alone_and_is_diagnosed_under_the_recorder(tmp_path):
    program = tmp_path / "paged_cache"
    call(["cc", "-std=c99", *STRICT, ROOT / "examples/paged_cache.c", "-o", program, "-ldl"])
    result = memscope("run", "--native", "-o", tmp_path / "run", program)
    assert result.stdout == call([program]).stdout == "the cache is full after 57 requests\n"
    assert "warning" not in result.stderr
    run = Recording(tmp_path / "run")
    (leak,) = run.json("leaks")["leaks"]
    assert (leak["layer"], leak["bytes_per_step"]) == ("kv_cache", MIB)
    assert leak["site"]["function"] == "take_page"
    (failure,) = run.json("oom")["failures"]
    assert (failure["cause"], failure["live_bytes"], failure["step"]) == ("leak", 64 * MIB, 58)


ENGINE = r"""
#include <memscope.h>
static memscope_pool pools[] = {MEMSCOPE_POOL("pages\033[2J", "cuda:0"),
                                MEMSCOPE_POOL("pages\033[2J", "cuda:1")};
int start(void) { return memscope_connect(&pools[0]) && memscope_connect(&pools[1]); }
void take(int pool, int page) { memscope_alloc(&pools[pool], (uint64_t)page, 1000u + pool); }
void give(int pool, int page) { memscope_free(&pools[pool], (uint64_t)page); }
void mark(const char *text) { memscope_mark(&pools[0], text); }
"""

JOB = """
import ctypes, os, memscope
from kit import scene
engine = ctypes.CDLL(os.path.abspath("engine.so"))
assert engine.start()
engine.take(1, 5)

@scene
def child():
    with memscope.label("decode"):
        engine.take(0, 0)  # @first
    engine.take(1, 0)
    engine.give(1, 0)
    engine.mark(b"served")
"""


@pytest.fixture(scope="module")
def engine(folders):
    folder = folders()
    source = write(folder / "engine.c", ENGINE)
    call(["cc", *STRICT, "-shared", "-fPIC", source, "-o", folder / "engine.so", "-ldl"])
    return record(folder, JOB, [sys.executable]).scene("child")


def test_pools_share_addresses_survive_a_fork_and_get_python_sites(engine):
    live = {pool["device"]: pool["live_bytes_at_end"] for pool in engine.process["pools"]}
    assert live == {"cuda:0": 1000, "cuda:1": 0}
    (block,) = engine.at("first")
    assert (block["device"], block["addr"], block["owner"]) == ("cuda:0", 0, "decode")
    assert [peak["device"] for peak in engine.json("peak", "--device", "cuda:1")["peaks"]] == [
        "cuda:1"
    ]
    assert len(engine.json("peak", "--device", "cuda")["peaks"]) == 2


def test_marks_are_listed_and_a_pools_name_stays_text(engine):
    assert engine.json("events")["name"] == "served"
    for command in ("summary", "peak", "blocks"):
        text = engine.text(command)
        assert "pages" in text and "\033" not in text
