"""Each kind of waste is planted, then fixed, and the peak must fall by what was promised."""

import sys

import pytest

import memscope as api
from foreign import Dump
from support import Recording, line_of, memscope, record

MIB = 1 << 20

JOB = """
import ctypes, torch, memscope
from kit import scene
N = 1 << 20  # 4 MiB of float32

def train(step):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(4):
        optimizer.zero_grad()
        model(torch.randn(32, 64)).sum().backward()
        step()
        optimizer.step()

def heavy():
    return (torch.ones(4 * N) * 2).sum()

def early_step():
    buffer = torch.zeros(2 * N)  # @early_allocation
    heavy().item()
    buffer.add_(1).sum().item()

def late_step():
    logits = torch.randn(3 * N).exp()  # @late_deallocation
    logits.max().item()
    heavy().item()

def late_fixed_step():
    torch.randn(3 * N).exp().max().item()
    heavy().item()

def unused_step():
    spare = torch.zeros(N)  # @never_used
    heavy().item()

@scene
def early_allocation(): train(early_step)
@scene
def early_allocation_fixed():
    train(lambda: (heavy().item(), torch.zeros(2 * N).add_(1).sum().item()))
@scene
def late_deallocation(): train(late_step)
@scene
def late_deallocation_fixed(): train(late_fixed_step)
@scene
def never_used(): train(unused_step)
@scene
def never_used_fixed(): train(lambda: heavy().item())

@scene
def temporary_idleness():
    table = torch.arange(3.0 * N)  # @temporary_idleness
    train(lambda: (table.sum().item(), heavy().item()))
@scene
def temporary_idleness_fixed():
    train(lambda: (torch.arange(3.0 * N).sum().item(), heavy().item()))

@scene
def second_peak():
    def step():
        buffer = torch.zeros(3 * N)  # @bounded
        heavy().item()
        (buffer * torch.ones(3 * N)).sum().item()
    train(step)

@scene
def output():
    result = torch.ones(N) + 1  # @output
    heavy().item()
    result.sum().item()

@scene
def sparse():
    places = torch.zeros(2, N // 4, dtype=torch.long)  # @places
    values = torch.ones(N // 4)  # @values
    matrix = torch.sparse_coo_tensor(places, values, (4, 4), check_invariants=False)
    rows = torch.ones(512, 512).to_sparse_csr()  # @compressed
    for _ in range(2):
        heavy().item()
        (matrix @ torch.ones(4, 4)).sum().item(), (rows @ torch.ones(512, 4)).sum().item()

@scene
def reachable():
    array = torch.zeros(N).numpy()  # @numpy
    raw = torch.zeros(N)  # @pointer
    pointer = raw[5:].data_ptr()
    lent = torch.zeros(N)  # @dlpack
    capsule = lent.__dlpack__()
    plain = torch.zeros(N)  # @plain
    heavy().item()
    assert array.sum() == ctypes.c_float.from_address(pointer).value == 0
"""


@pytest.fixture(scope="module")
def run(folders):
    return record(folders(), JOB, ["--events", "access", sys.executable])


def peak_of(scene):
    return scene.json("peak")["peaks"][0]["live_bytes"]


def kinds_at(run, scene, marker):
    findings = run.scene(scene).json("waste")["findings"]
    return {f["kind"]: f for f in findings if f["site"]["line"] == line_of(run.script, marker)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["early_allocation", "late_deallocation", "temporary_idleness", "never_used"]
)
def test_the_planted_line_is_first_and_its_fix_saves_what_was_promised(run, kind):
    first = run.scene(kind).json("waste")["findings"][0]
    assert (first["kind"], first["site"]["line"]) == (kind, line_of(run.script, kind))
    saved = peak_of(run.scene(kind)) - peak_of(run.scene(f"{kind}_fixed"))
    assert first["peak_saving_bytes"] == first["bytes"] == saved >= 4 * MIB
    assert f"job.py:{line_of(run.script, kind)}" in run.scene(kind).text("waste")


@pytest.mark.slow
def test_a_saving_ends_at_the_next_highest_moment(run):
    finding = kinds_at(run, "second_peak", "bounded")["early_allocation"]
    assert finding["bytes"] == 12 * MIB
    assert finding["peak_saving_bytes"] == pytest.approx((12 + 32 - 36) * MIB, rel=0.001)


@pytest.mark.slow
def test_an_operators_output_is_idle_and_not_early(run):
    assert set(kinds_at(run, "output", "output")) == {"temporary_idleness"}


@pytest.mark.slow
def test_what_numpy_or_a_pointer_can_reach_is_not_judged(run):
    assert [kinds_at(run, "reachable", name) for name in ("numpy", "pointer", "dlpack")] == [{}] * 3
    assert set(kinds_at(run, "reachable", "plain")) == {"never_used"}
    typed = api.open(run.path).waste(pid=run.notes["reachable"]["pid"])
    assert "never_used" in {finding.kind for finding in typed.findings}


@pytest.mark.slow
def test_a_sparse_tensor_in_use_is_not_freed_late(run):
    assert [kinds_at(run, "sparse", name) for name in ("places", "values")] == [{}] * 2
    assert "late_deallocation" not in kinds_at(run, "sparse", "compressed")


@pytest.mark.parametrize("launch", [True, False])
def test_a_dump_with_accesses(tmp_path, launch):
    early, late, unused, idle, result, heavy = (i << 28 for i in range(1, 7))
    dump = Dump()
    for address, size, line in (early, 1, 1), (late, 2, 2), (unused, 3, 3), (idle, 4, 4):
        dump.operator("zeros", writes=[address], makes=(address, size * MIB, line), launch=launch)
    dump.operator("add", [late, idle], [result], (result, 5 * MIB, 5), launch)
    dump.operator("ones", writes=[heavy], makes=(heavy, 64 * MIB, 6), launch=launch)
    dump.operator("sum", [heavy], launch=launch)
    dump.free(heavy)
    dump.operator("addcmul", [early, idle, result], launch=launch)
    for address in early, late, unused, idle, result:
        dump.free(address)
    findings = Recording(dump.csv(tmp_path / "dump.csv")).json("waste")["findings"]
    assert [(f["site"]["line"], f["kind"], f["peak_saving_bytes"]) for f in findings[:5]] == [
        (5, "temporary_idleness", 5 * MIB),
        (4, "temporary_idleness", 4 * MIB),
        (3, "never_used", 3 * MIB),
        (2, "late_deallocation", 2 * MIB),
        (1, "early_allocation", MIB),
    ]


def test_a_run_without_accesses_names_the_flag(tmp_path):
    plain = record(tmp_path, "from kit import make; make(8)")
    assert "--events access" in memscope("waste", plain.path, status=2).stderr
