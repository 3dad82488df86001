"""A trace of every released format version opens, whole. Never record these again."""

import json
import re

import pytest

from support import ROOT, Recording, line_of

FIXTURES = ROOT / "tests/fixtures"
CURRENT = int(re.search(r"MS_TRACE_VERSION = (\d+)", (ROOT / "src/format/layout.h").read_text())[1])
WEIGHT_BYTES = 16 * 512 * 4


@pytest.mark.parametrize("version", range(1, CURRENT + 1))
def test_a_stored_trace_gives_the_same_answers(version):
    run = Recording(FIXTURES / f"v{version}")
    process = run.process
    assert (process["complete"], process["steps"], process["step_source"]) == (
        True,
        24,
        "optimizer",
    )
    assert [snapshot["name"] for snapshot in process["snapshots"]] == ["built"]

    (leak,) = run.json("leaks")["leaks"]
    assert (leak["site"]["line"], leak["bytes_per_step"]) == (
        line_of(FIXTURES / "job.py", "leak"),
        4096,
    )

    (peak,) = run.json("peak")["peaks"]
    assert [peak["by_category"][name] for name in ("weight", "gradient", "optimizer_state")] == [
        WEIGHT_BYTES
    ] * 3
    assert (peak["by_owner"]["kept"], peak["by_owner"]["shared"]) == (24 * 4096, 400)

    events = list(map(json.loads, run.text("events", "--json").splitlines()))
    assert {event["kind"] for event in events} == {"op", "node", "module", "call"}
    (linear,) = (
        event for event in events if event["name"] == "aten::linear" and event["step"] == 2
    )
    assert [access["shape"] for access in linear["accesses"]] == [[4, 16], [512, 16], [4, 512]]
