"""Ascend, over stand-ins for its libraries. tests/real_npu has the same with the real torch_npu."""

import shutil
import sys

import pytest

from cann import Cann, assert_counters_equal, events, pools_of
from support import Recording, call, memscope, record, sizes, write

MIB = 1 << 20


@pytest.fixture(scope="module")
def ranks(cann, folders):
    """job.c, from a script that sets up CANN's environment itself, on cards 1 and 5."""
    folder = folders()
    script = f'. "{cann.folder}/set_env.sh"; ASCEND_RT_VISIBLE_DEVICES=1,5 "{cann.job}"'
    result = memscope("run", "-o", "run", "--events", "launch", "sh", "-c", script, cwd=folder)
    return Recording(folder / "run", result=result)


@pytest.fixture(scope="module", params=[0, 1], ids="rank{}".format)
def rank(request, ranks):
    own = ranks.notes[str(request.param)]
    one = ranks.of(own["pid"])
    one.own, one.number, one.device = own, request.param, f"npu:{request.param}"
    return one


def test_the_layers_of_a_card_have_the_name_that_the_job_uses(rank):
    layers = ["tensor", "workspace", "atb", "mindspore", "driver"]
    expected = {(rank.device, layer) for layer in layers} | {("cpu", "pinned")}
    assert set(pools_of(rank.process)) == expected
    assert not any(pool["unmatched_frees"] for pool in rank.process["pools"])
    assert (rank.process["rank"], rank.process["lost_events"]) == (rank.number, 0)


def test_tensors_equal_the_allocators_counters(rank):
    assert_counters_equal(pools_of(rank.process)[rank.device, "tensor"], rank.own)


def test_a_range_is_a_step(rank):
    assert (rank.process["steps"], rank.process["step_source"]) == (30, "range")


def test_marks_and_ranges(rank):
    card = ["npu:0 is card 1", "npu:1 is card 5"][rank.number]
    marks = ["aclInit", card, *["loss"] * 30, "trained", "aclFinalize"]
    assert [name for name, _ in events(rank, "mark")] == marks
    assert (
        sorted(name for name, _ in events(rank, "range")) == ["forward"] * 30 + ["step start"] * 30
    )


def test_every_kind_of_launch_counts_once(rank):
    names = "MatMul rtKernelLaunchWithHandleV2 MatMul Unique Add Add Softmax Softmax Add Softmax"
    assert events(rank, "kernel") == [(name, rank.device) for name in names.split()] * 30


def test_one_rank_leaks(ranks):
    (leak,) = ranks.json("leaks")["leaks"]
    assert (leak["rank"], leak["device"], leak["bytes_per_step"]) == (1, "npu:1", MIB // 2 + 512)


def test_a_retry_that_succeeds_is_no_failure(ranks):
    assert [(own["retries"], own["failures"]) for own in map(ranks.notes.get, "01")] == [
        (1, 0),
        (2, 1),
    ]
    (failure,) = ranks.json("oom")["failures"]
    assert (failure["rank"], failure["device"], failure["requested_bytes"]) == (
        1,
        "npu:1",
        152 * MIB,
    )
    assert (failure["capacity_bytes"], failure["outside_bytes"]) == (256 * MIB, 17 * MIB)
    own = ranks.notes["1"]
    assert (failure["live_bytes"], failure["reserved_bytes"]) == (
        own["live_bytes"],
        own["reserved_bytes"],
    )


def in_layer(run, layer):
    return [block for block in run.blocks if block["layer"] == layer]


def test_driver_blocks_have_their_module(rank):
    found = [
        (b["owner"], b["size"], b["page"], b["free_ns"] is None) for b in in_layer(rank, "driver")
    ]
    assert found[:4] == [
        ("CANN@RUNTIME", MIB, "normal", True),
        ("CANN@HCCL", 8 * MIB, "huge", True),
        ("CANN@UNKNOWN", 3 * MIB, "giant", False),
        ("CANN@APP", 4 * MIB, "huge", False),
    ]
    live = pools_of(rank.process)[rank.device, "driver"]["live_bytes_at_end"]
    assert live == rank.own["reserved_bytes"] + (1 + 8 + 2 + 2 + 4) * MIB


def test_pinned_memory_outlives_a_mere_mapping(rank):
    found = [(b["size"], b["free_ns"] is None) for b in in_layer(rank, "pinned")]
    assert found == [(8192, False), (5000, False), (6000, True)]


def test_the_other_pools(rank):
    assert sizes(in_layer(rank, "workspace")) == [2 * MIB] * 2 + [4 * MIB] * 28
    assert [(b["size"], not b["free_ns"]) for b in in_layer(rank, "atb")] == [
        (1000, False),
        (3000, True),
    ]
    assert sizes(in_layer(rank, "mindspore")) == [7000]
    pools = [
        pools_of(rank.process)[rank.device, name] for name in ("workspace", "atb", "mindspore")
    ]
    assert [(pool["peak_reserved_bytes"], pool["reserved_bytes_at_end"]) for pool in pools] == [
        (4 * MIB, 4 * MIB),
        (3 * MIB // 2, MIB),
        (2 * MIB, 2 * MIB),
    ]


TRAINING = """
import os, kit, npu

def train(rank):
    os.environ["RANK"] = str(rank)
    npu.start(rank)
    kept = []
    for _ in range(30):
        with npu.step():
            batch = npu.alloc(3 << 20)
            kept.append(npu.alloc(4064))  # @leak
            assert npu.launch('Add') == 0
            npu.free(batch)
    kit.note(**{f"own{rank}": npu.stats()})
    npu.finalize()

os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "1,0"  # too late: the runtime has read it
@kit.scene
def first():
    train(0)
@kit.scene
def second():
    train(1)
"""


def test_a_python_job_that_loads_the_libraries_locally(cann, tmp_path):
    run = record(tmp_path, TRAINING, env=cann.env).scene("second")
    assert set(pools_of(run.process)) == {("npu:1", "tensor"), ("npu:1", "driver")}
    assert_counters_equal(pools_of(run.process)["npu:1", "tensor"], run.notes["own1"])
    assert events(run, "kernel") == []  # not asked for
    assert sizes(b for b in run.at("leak") if b["layer"] == "tensor") == [4096] * 30


SHORT = """
import kit, npu
assert npu.start(0) == 0
npu.free(npu.alloc(1000))
assert npu.alloc(2000)
kit.note(own=npu.stats())
npu.finalize()
"""


def notices(run):
    return [text for text in run.json("summary")["warnings"] if "not recorded" in text]


def assert_all_recorded(run):
    assert_counters_equal(pools_of(run.process)["npu:0", "tensor"], run.notes["own"])
    assert notices(run) == []


def copy_of(cann, folder):
    shutil.copytree(cann.folder, folder)
    return {name: text.replace(str(cann.folder), str(folder)) for name, text in cann.env.items()}


def test_a_cann_without_mstx_gets_ours_and_stays_as_it_is(cann, tmp_path):
    env = copy_of(cann, tmp_path / "cann")
    (tmp_path / "cann/lib64/libms_tools_ext.so").unlink()
    before = sorted((tmp_path / "cann").rglob("*"))
    assert_all_recorded(record(tmp_path, SHORT, env=env))
    assert sorted((tmp_path / "cann").rglob("*")) == before


def test_an_injection_path_that_leads_nowhere_is_no_obstacle(cann, tmp_path):
    env = cann.env | {"MSTX_INJECTION_PATH": str(tmp_path / "gone.so")}
    assert_all_recorded(record(tmp_path, SHORT, env=env))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("os.environ['MSTX_INJECTION_PATH'] = 'libm.so.6'", "MSTX_INJECTION_PATH names another"),
        ("del os.environ['ASCEND_HOME_PATH']", "ASCEND_HOME_PATH is not set"),
        ("del os.environ['LD_PRELOAD']", "is not in LD_PRELOAD"),
        ("os.environ['STAND_IN_OLD_MSTX'] = '1'", "torch_npu reported none"),
    ],
)
def test_tensors_that_go_unrecorded_are_named(cann, tmp_path, change, cause):
    run = record(tmp_path, f"import os; {change}{SHORT}", env=cann.env)
    assert set(pools_of(run.process)) == {("npu:0", "driver")}
    (notice,) = notices(run)
    assert "NPU tensors" in notice and cause in notice


def test_a_driver_with_other_names_and_a_cann_that_lacks_a_function(tmp_path):
    names = "halMemAlloc halMemFree halMemCreate halMemRelease aclrtHostRegisterV2".split()
    renamed = " ".join(f"-D{name}={name}V9" for name in names)
    old = Cann(tmp_path / "cann", compiler=f"cc {renamed}")
    source = f"""{SHORT}
import ctypes
kit.note(status=ctypes.CDLL(None).aclrtHostRegisterV2(None, 0, 0))
"""
    run = record(tmp_path, source, env=old.env)
    assert run.notes["status"] == 207000
    assert_counters_equal(pools_of(run.process)["npu:0", "tensor"], run.notes["own"])
    driver, function = notices(run)
    assert "driver memory" in driver and "aclrtHostRegisterV2 is not recorded" in function


def test_older_releases_call_the_caching_pool_msleaks(cann, tmp_path):
    assert_all_recorded(record(tmp_path, SHORT, env=cann.env | {"STAND_IN_DOMAIN": "msleaks"}))


def test_a_job_without_ascend_hears_nothing_of_it(tmp_path):
    run = record(tmp_path, "import kit; kit.make(100)", env={"MSTX_INJECTION_PATH": "libm.so.6"})
    assert notices(run) == [] and "ld.so" not in run.result.stderr
    assert set(pools_of(run.process)) == {("cpu", "tensor")}


WINDOW = """
import os, kit, npu
from memscope import _core
_core.connect(os.path.join(os.path.dirname(_core.__file__), _core.RECORDER_LIBRARY))
npu.start(0)
_core.open_window("run", False, None, None, False)  # record(), without its import of PyTorch
npu.alloc(12 << 20)
_core.close_window()
"""


def test_a_window_has_the_driver_and_says_what_it_lacks(cann, tmp_path):
    call([sys.executable, write(tmp_path / "job.py", WINDOW)], env=cann.env, cwd=tmp_path)
    run = Recording(tmp_path / "run")
    assert [(b["device"], b["layer"], b["size"]) for b in run.blocks] == [
        ("npu:0", "driver", 14 * MIB)
    ]
    (notice,) = notices(run)
    assert "NPU tensors" in notice and "memscope run" in notice
