"""`make test-gates`: the gates on a real training job, and on a real library's own tests.

It takes a few minutes and downloads the library, so `make test` leaves it out.
"""

import re
import resource
import sys
import tarfile

import pytest
from junitparser import JUnitXml

from support import MEMSCOPE, call, line_of, memscope, write

LIBRARY, ITS_DEPENDENCY = "torch-optimizer==0.3.0", "pytorch-ranger==0.1.1"
SUBSET = "not test_benchmark_function"  # tens of thousands of steps each
JOB = """
    import torch
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 8))
    optimizer = torch.optim.AdamW(model.parameters())
    data = torch.utils.data.TensorDataset(torch.randn(2048, 256), torch.randint(8, [2048]))
    {change}
    for inputs, targets in torch.utils.data.DataLoader(data, 64, shuffle=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
"""


def test_an_unchanged_job_passes_20_times_and_10_percent_more_fails(tmp_path):
    def check(name, *options, change="", status=0):
        write(tmp_path / "train.py", JOB.format(change=change))
        memscope("run", "-q", "-o", name, sys.executable, "train.py", cwd=tmp_path)
        return memscope("check", name, *options, cwd=tmp_path, status=status).stdout

    check("base", "--save-baseline", "memory.json")
    for number in range(20):
        check(f"same-{number}", "--no-leaks", "--baseline", "memory.json", "--max-growth", "0%")
    peak = int(re.search(r'"peak_bytes": (\d+)', (tmp_path / "memory.json").read_text())[1])
    change = f"table = torch.zeros({peak // 40})  # @change"
    text = check("grown", "--baseline", "memory.json", change=change, status=1)
    print(text)
    assert "(10.0%)" in text
    assert re.findall(r"train.py:(\d+)", text) == [str(line_of(tmp_path / "train.py", "change"))]


@pytest.fixture(scope="module")
def library(folders):
    folder, pip = folders(), [sys.executable, "-m", "pip"]
    as_source = "--no-binary", ":all:", "--no-build-isolation"
    call([*pip, "download", "--no-deps", *as_source, LIBRARY], cwd=folder)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    root = next(folder.glob("*/tests")).parent
    call([*pip, "install", "--no-deps", "--target", root, ITS_DEPENDENCY])
    return root


def outcomes(reports):
    cases = [case for path in reports for suite in JUnitXml.fromfile(str(path)) for case in suite]
    return {(case.classname, case.name): case.is_passed for case in cases}


def test_a_librarys_tests_pass_and_fail_as_they_do_alone(library):
    def timed(name, command):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        env = {"PYTEST_ADDOPTS": f"-k '{SUBSET}'"}
        output = call(command, cwd=library, status=None, env=env).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"{name}: {sum(after[:2]) - sum(before[:2]):.1f} s of CPU")
        return output

    pytest_command = [sys.executable, "-m", "pytest", "tests"]
    timed("alone", [*pytest_command, "-p", "no:memscope", "--junitxml=alone.xml"])
    alone = outcomes([library / "alone.xml"])
    print(f"{sum(alone.values())} of {len(alone)} tests pass")
    assert sum(alone.values()) > 100

    listing = timed("--memscope", [*pytest_command, "--memscope", "--junitxml=listed.xml"])
    assert outcomes([library / "listed.xml"]) == alone
    assert len(re.findall(r"^ +[\d.]+ \w*B +\S+ +tests/", listing, re.M)) == len(alone)

    command = "{python} -m pytest -s -v {path} --junitxml=each/{name}.xml"
    write(library / "runner.toml", f"[tool.memscope.test]\ncommand = '{command}'")
    runner = MEMSCOPE.with_name("memscope-test")
    output = timed("memscope-test", [runner, "--all", "--config", "runner.toml"])
    print(output[output.index("***** Total result:") :])
    assert outcomes(library.glob("each/*.xml")) == alone
    failed = {file.split(".")[1] for (file, _), passed in alone.items() if not passed}
    assert set(re.findall(r"^exec ut (\S+) failed\.$", output, re.M)) == failed
