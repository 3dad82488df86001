"""`pip install .` gives a working memscope, and does not ask for PyTorch."""

import json
import os
import sys

from support import ROOT, call, write


def test_a_fresh_environment_in_a_path_with_a_space(tmp_path):
    home = tmp_path / "my env"
    python, memscope = home / "bin/python", home / "bin/memscope"
    call([sys.executable, "-m", "venv", "--without-pip", home])
    # Built with this environment's tools, so that no network is needed, and in the folder where
    # `make` has done the same, so that nothing is compiled twice.
    pip = [sys.executable, "-m", "pip"]
    options = ["--no-build-isolation", "--no-deps", "-Cbuild-dir=build/wheel"]
    tools = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])}
    call([*pip, "wheel", *options, "-w", tmp_path, ROOT], env=tools)
    call([*pip, "--python", python, "install", "--no-index", "--no-deps", *tmp_path.glob("*.whl")])
    shown = call([*pip, "--python", python, "show", "memscope-torch"]).stdout
    assert "Requires: wrapt" in shown.splitlines()

    source = "import kit, memscope\nfor _ in range(30):\n    kit.make(4096)\n    memscope.step()"
    call([memscope, "run", python, write(tmp_path / "job.py", source)], cwd=tmp_path)
    (leak,) = json.loads(call([memscope, "leaks", "--json"], cwd=tmp_path).stdout)["leaks"]
    assert (leak["bytes_per_step"], leak["site"]["line"]) == (4096, 3)
