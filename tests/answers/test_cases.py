"""Every job in tests/cases gets its known verdict, line, rate and holder."""

import json
import sys
from pathlib import Path

import pytest

from cases import score
from support import Recording, memscope, write

CASES = Path(score.__file__).parent
EXPECTED = json.loads((CASES / "expected.json").read_text())

# Each job runs in a forked child, as a script would, so that PyTorch is imported only once.
DRIVER = """
import atexit, os, runpy, sys
import torch, torch._dynamo
from kit import note

for path in sys.argv[1:]:
    if (pid := os.fork()) == 0:
        sys.argv = [path]
        kept = runpy.run_path(path, run_name="__main__")
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(0)
    note(**{os.path.basename(path): {"pid": pid, "status": os.waitpid(pid, 0)[1]}})
"""


def record_cases(folder, leak, *options):
    jobs = [CASES / name for name in EXPECTED if EXPECTED[name]["leak"] == leak]
    driver = write(folder / "driver.py", DRIVER)
    command = "-q", *options, "-o", folder / "run", sys.executable, driver, *jobs
    return Recording(folder / "run", driver, memscope("run", *command, cwd=folder))


@pytest.fixture(scope="module")
def recordings(folders):
    """By whether their jobs leak."""
    return {True: record_cases(folders(), True, "--holders"), False: record_cases(folders(), False)}


@pytest.mark.parametrize("name", EXPECTED)
def test_known_answer(recordings, name, tmp_path):
    all_cases = recordings[EXPECTED[name]["leak"]]
    job = all_cases.notes[name]
    assert job["status"] == 0, all_cases.result.stderr
    for process in all_cases.processes:
        if job["pid"] in (process["pid"], process["parent_pid"]):
            (tmp_path / Path(process["trace"]).name).symlink_to(process["trace"])
    answer = Recording(tmp_path).json("leaks")
    assert score.faults(CASES / name, EXPECTED[name], answer, holders=True) == []
