"""`msmemscope --watch` and `msmemscope.watcher`, down to the files in watch_dump."""

import csv
import re
import struct
import sys

import pytest

from answers.test_watch import crc64
from support import MEMSCOPE, call, notes_in, write

ADD, MUL, SUM = (f"torch._ops.aten.{op}" for op in ("add.Tensor", "mul_.Tensor", "sum.default"))

API = f"""
import threading, torch, msmemscope
from msmemscope import watcher
from kit import note

msmemscope.config(device="cpu", output_path="out", watch="{ADD},{SUM}")
w, x = torch.nn.Parameter(torch.ones(2), requires_grad=False), torch.zeros(4)
(x + 1).sum()
msmemscope.start()
watcher.watch(w, name='=w,"1"', dump_nums=1)
watcher.watch(x.data_ptr() + 8, length=8, name="half")
x.add_(2)
watcher.remove(x.data_ptr() + 8, length=8)
watcher.remove(w)
y = x + 1
y.mul_(2)
y.sum()
y.mul_(2)
msmemscope.stop()
(x + 1).sum()

errors = []
for wrong in (
    lambda: watcher.watch(x), lambda: watcher.watch(x, name="n" * 65),
    lambda: watcher.watch(8, name="n", length=0), lambda: watcher.watch(x, "n"),
    lambda: watcher.watch(8, name="n"), lambda: watcher.watch("x", name="n"),
    lambda: watcher.watch(x, name="n", dump_nums="1"), lambda: watcher.remove(8),
):
    try:
        wrong()
    except Exception as error:
        errors.append(type(error).__name__)
note(tid=threading.get_native_id(), errors=errors)
"""


def floats(*values):
    return struct.pack(f"{len(values)}f", *values)


@pytest.fixture(scope="module")
def api(folders):
    folder = folders()
    result = call([sys.executable, write(folder / "job.py", API)], cwd=folder)
    return folder, result


def test_the_api_writes_a_checksum_for_each_entry_while_it_records(api):
    folder, result = api
    (table,) = folder.glob("out/msmemscope_*_ascend/device_cpu/watch_dump/*")
    assert re.fullmatch(r"watch_dump_data_check_sum_\d{14}\.csv", table.name)
    add_, three, six = "torch._ops.aten.add_.Tensor", floats(*[3] * 4), floats(*[6] * 4)
    expected = [
        (f'{add_}_1-=w,"1"_0_before', floats(1, 1)),
        (f"{add_}_1-half_0_before", floats(0, 0)),
        (f"{add_}_1-half_0_after", floats(2, 2)),
        (f"{ADD}_1-{ADD}_0_after", three),
        (f"{MUL}_1-{ADD}_0_before", three),
        (f"{MUL}_1-{ADD}_0_after", six),
        (f"{SUM}_1-{ADD}_0_before", six),
        (f"{SUM}_1-{ADD}_0_after", six),
    ]
    tid = notes_in(result.stdout)["tid"]
    assert list(csv.reader(table.open())) == [["Tensor info", "Check data sum"]] + [
        [f"cpu_{tid}/{entry}.bin", crc64(data)] for entry, data in expected
    ]


def test_misuse_raises_what_msmemscope_raises(api):
    _, result = api
    assert notes_in(result.stdout)["errors"] == ["ValueError"] * 3 + ["TypeError"] * 5
    assert result.stderr.count("is not being watched") == 1


@pytest.mark.slow
def test_the_command_keeps_full_contents_as_files(tmp_path):
    source = """
    import torch, msmemscope
    x = torch.ones(2)
    for _ in range(2):
        (x + x).mul_(3)
    msmemscope.watcher.watch(x, name="../x", dump_nums=1)
    x.sum()
    """
    options = ["--device=cpu", "-o", "out", f"--watch={ADD}:0,{MUL},full-content"]
    job = [sys.executable, write(tmp_path / "job.py", source)]
    call([MEMSCOPE.with_name("msmemscope"), *options, *job], cwd=tmp_path)
    files = tmp_path.glob("out/*/device_cpu/watch_dump/*")
    found = {re.sub(r"^cpu_\d+\.", "", file.name): file.read_bytes() for file in files}
    expected = {f"{SUM}_1-...x_0_before.bin": floats(1, 1)}
    for n in 1, 2:
        expected[f"{ADD}_{n}-{ADD}_0_after.bin"] = floats(2, 2)
        expected[f"{MUL}_{n}-{ADD}_0_before.bin"] = floats(2, 2)
        expected[f"{MUL}_{n}-{ADD}_0_after.bin"] = floats(6, 6)
    assert found == expected
