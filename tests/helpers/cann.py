"""The stand-in for Ascend's libraries, as the fixture `cann`.

`record(folder, source, env=cann.env)` runs a Python job that can `import npu`, which is
tests/standins/ascend/npu.py. Each card has `STAND_IN_NPU_MIB`, or 1024.
"""

import json
import os

import pytest

from support import ROOT, call

SOURCES = ROOT / "tests/standins/ascend"


class Cann:
    """Builds the libraries and job.c in `folder`."""

    def __init__(self, folder, compiler="cc"):
        call([SOURCES / "build", folder], env={"CC": compiler})
        self.folder, self.job = folder, folder / "job"
        self.env = {
            "ASCEND_HOME_PATH": str(folder),
            "LD_LIBRARY_PATH": f"{folder}/lib64:{folder}/torch_npu",
            "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{SOURCES}",
        }


@pytest.fixture(scope="session")
def cann(tmp_path_factory, job_environment):
    return Cann(tmp_path_factory.mktemp("cann"))


def pools_of(process):
    return {(pool["device"], pool["layer"]): pool for pool in process["pools"]}


def events(run, kind):
    rows = map(json.loads, run.text("events", "--json").splitlines())
    return [(row["name"], row["device"]) for row in rows if row["kind"] == kind]


def assert_counters_equal(pool, own):
    """`own` is what the allocator itself has counted."""
    names = {
        "allocs": "allocs",
        "frees": "frees",
        "live_bytes_at_end": "live_bytes",
        "peak_live_bytes": "peak_bytes",
        "reserved_bytes_at_end": "reserved_bytes",
        "peak_reserved_bytes": "peak_reserved_bytes",
    }
    assert {theirs: pool[ours] for ours, theirs in names.items()} == {
        theirs: own[theirs] for theirs in names.values()
    }
    assert pool["allocs"] > 0 and pool["unmatched_frees"] == 0
