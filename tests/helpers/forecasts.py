"""Recording tests/jobs/dying.py, and holding a forecast against the step at which the job died."""

import sys
from pathlib import Path

from support import MEMSCOPE, ROOT, Recording, call

JOB = ROOT / "tests/jobs/dying.py"


def record_deaths(folder, *arguments, before=(), **options):
    command = *before, MEMSCOPE, "run", "-q", "-o", "run", sys.executable, JOB, *arguments
    return Recording(folder / "run", JOB, call(command, cwd=folder, **options))


def family_of(run, pid, folder):
    """A run of only that process and its children."""
    for process in run.processes:
        if pid in (process["pid"], process["parent_pid"]):
            trace = Path(process["trace"])
            for file in trace, trace.with_suffix(".holders"):
                if file.exists():
                    (folder / file.name).symlink_to(file)
    return Recording(folder)


def assert_foretold(run, scene, folder, source, leeway_steps=0):
    whole, third = run.notes[scene]["whole"], run.notes[scene]["third"]
    assert whole["status"] and not third["status"], run.result.stderr
    first = family_of(run, third["pid"], folder).json("forecast")["forecasts"][0]
    steps = first["earliest_step"], first["fails_at_step"], first["latest_step"]
    print(f"\n{scene} under {source} died in step {whole['step']}; foretold: {steps}")
    assert first["limit_source"] == source
    assert abs(first["fails_at_step"] - whole["step"]) <= max(whole["step"] / 10, leeway_steps)
    assert steps[0] <= whole["step"] <= steps[2]
    return first
