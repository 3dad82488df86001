"""`make test-install`: each way to install gives working commands in a new environment.

PyTorch shows through from this environment. pip needs its index, and `make wheel` has run.
"""

import gzip
import json
import os
import shutil
import sqlite3
import sys
import sysconfig
import tarfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import ROOT, call, write

STAND_IN_JOB = """
import sys, kit
try:
    from memscope import step
except ImportError:
    step = int
for _ in range(30):
    kit.make(4096)
    step()
print("GIL" if sys._is_gil_enabled() else "no GIL")
"""


class Environment:
    """A new one, whose commands run in an empty folder, with nothing else of ours on PATH."""

    def __init__(self, folder, python=sys.executable):
        self.home, self.work = folder / "env", folder / "work"
        self.bin = self.home / "bin"
        self.work.mkdir()
        call([python, "-m", "venv", self.home])
        self.variables = {"PATH": f"{self.bin}:/usr/bin:/bin"}

    def install(self, *arguments, **options):
        call([self.bin / "pip", "install", "--no-compile", *arguments], cwd=self.work, **options)

    @property
    def packages(self):
        (folder,) = self.home.glob("lib/python*/site-packages")
        return folder

    def lend_pytorch(self):
        """After installing, so that pip has had to fetch what memscope needs."""
        folders = {Path(find_spec(name).origin).parents[1] for name in ("torch", "pytest")}
        (self.packages / "lent.pth").write_text("\n".join(map(str, folders)))

    def call(self, program, *arguments, **options):
        command = [self.bin / program, *arguments]
        return call(command, cwd=self.work, env=self.variables, **options)

    def json(self, *arguments):
        return json.loads(self.call("memscope", *arguments, "--json").stdout)


def conda_env(*arguments):
    return Path(call([ROOT / "scripts/conda-env", *arguments]).stdout.strip())


def tracked(*paths):
    return call(["git", "ls-files", *paths], cwd=ROOT).stdout.splitlines()


@pytest.fixture(scope="module")
def wheel():
    tag = f"cp{sysconfig.get_config_var('py_version_nodot')}"
    return max(ROOT.glob(f"dist/*-{tag}-*manylinux*.whl"), key=os.path.getmtime)


@pytest.fixture(scope="module", params=["wheel", "path", "git"])
def installed(request, folders, wheel):
    environment = Environment(folders())
    if request.param == "wheel":
        environment.install(wheel, env={"PATH": str(environment.bin)})  # no compiler there
    else:
        environment.install(ROOT if request.param == "path" else f"git+{ROOT.as_uri()}")
    environment.lend_pytorch()
    demo = shutil.copy(ROOT / "examples/leaky_training.py", environment.work)
    environment.demo = environment.call("memscope", "run", "--holders", "-o", "run", "python", demo)
    return environment


def test_the_demo_gets_its_answer(installed):
    assert "leaky_training.py:15" in installed.demo.stderr
    leak, *_ = installed.json("leaks", "run")["leaks"]
    assert (leak["bytes_per_step"], leak["site"]["line"]) == (pytest.approx(1 << 20, 0.01), 15)
    assert leak["holder"]["path"].startswith("__main__.total_error")


def test_the_packages_are_the_installed_ones(installed):
    source = """if True:
        import memscope, msmemscope
        print(memscope.__file__, msmemscope.__file__, memscope.get_include() + "/memscope.h")
        assert memscope.open("run").leaks().leaks
    """
    for path in map(Path, installed.call("python", "-c", source).stdout.split()):
        assert path.is_relative_to(installed.home) and path.exists()


def test_report(installed):
    installed.call("memscope", "report", "run", "-o", "report.html")
    assert "leaky_training.py" in (installed.work / "report.html").read_text(encoding="utf-8")


def test_msmemscope(installed):
    installed.call(
        "msmemscope", "--output-path=dump", "--device=cpu", "python", "leaky_training.py"
    )
    (dump,) = (installed.work / "dump").rglob("memscope_dump_*.csv")
    assert "MALLOC" in dump.read_text()


def test_the_test_runner_and_the_plugin(installed):
    source = """
        import pytest, torch

        @pytest.mark.max_peak("1 MiB")
        def test_large():
            torch.ones(1 << 20)
    """
    write(installed.work / "tests/test_large.py", source)
    output = installed.call("memscope-test", "--all", status=1).stdout
    assert "exec ut test_large failed" in output and "4.00 MiB" in output


def test_a_long_trace_is_folded(installed):
    """By memscope-fold, which the recorder starts from the package."""
    burst = installed.work / "burst.so"
    call(["cc", "-shared", "-fPIC", "-o", burst, ROOT / "tests/jobs/burst.c"])
    source = f"""if True:
        import ctypes, memscope, os
        ctypes.CDLL(os.environ["STAND_IN_C10"], ctypes.RTLD_GLOBAL)
        for _ in range(600):
            ctypes.CDLL("{burst}").burst(3000, 64)
            memscope.step()
    """
    installed.call("memscope", "run", "--max-size", "16MiB", "-o", "long", "python", "-c", source)
    (process,) = installed.json("summary", "long")["processes"]
    assert process["pools"][0]["allocs"] == 600 * 3000 and process["detail_from_step"] > 1


def test_no_program_is_left_untried(installed):
    files = [*installed.bin.glob("*memscope*"), *installed.packages.glob("memscope/*")]
    ours = {path.name for path in files if path.is_file() and not path.suffix}
    assert ours == {"memscope", "msmemscope", "memscope-test", "memscope-fold"}


def test_the_source_distribution_has_every_tracked_file_and_no_build_output(tmp_path):
    call([sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", tmp_path, ROOT])
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == {*tracked("--cached", "--others", "--exclude-standard"), "PKG-INFO"}


def test_the_wheel_has_every_module_and_the_licences(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert names >= {path.removeprefix("python/") for path in tracked("python")}
    assert names >= {"memscope/carried/LICENSE.zlib", "memscope/carried/LICENSE.sqlite"}


@pytest.fixture(scope="module")
def old_node(folders, wheel):
    """The wheel's program on the real glibc 2.17, whose loader finds no other library."""
    (sysroot,) = conda_env("toolchain").glob("*/sysroot")
    (loader,) = sysroot.glob("lib64/ld-linux*")
    environment = Environment(folders())
    environment.install("--no-deps", wheel)
    blind = Path(shutil.copy(loader, environment.home))  # to the system's list of libraries
    blind.write_bytes(blind.read_bytes().replace(b"/etc/ld.so.cache", b"/etc/ld.so.none\0"))
    environment.on_old_glibc = [blind, "--library-path", loader.parent]
    for change in ["--set-interpreter", blind], ["--force-rpath", "--set-rpath", loader.parent]:
        call(["patchelf", *change, environment.bin / "memscope"])
    call(["patchelf", "--no-default-lib", environment.bin / "memscope"])
    return environment


def test_a_job_on_glibc_2_17(old_node):
    (compiler,) = conda_env("toolchain").glob("bin/*-gcc")
    source = """
        #include <gnu/libc-version.h>
        #include <stdio.h>
        void *make(size_t);
        int main(void) { return !make(4096) || puts(gnu_get_libc_version()) < 0; }
    """
    library = ["-shared", "-fPIC", "-Wl,-soname,libc10.so", ROOT / "tests/kit/c10.c"]
    call([compiler, *library, "-o", "libc10.so"], cwd=old_node.work)
    job = [write(old_node.work / "job.c", source), "libc10.so", "-Wl,-rpath,$ORIGIN"]
    call([compiler, *job, "-o", "job"], cwd=old_node.work)
    result = old_node.call("memscope", "run", "-o", "run", *old_node.on_old_glibc, "./job")
    assert result.stdout == "2.17\n"
    assert old_node.json("blocks", "run")["size"] == 4096


def test_the_carried_libraries_serve_where_the_system_has_none(old_node):
    packed = old_node.work / "profile.json.gz"
    packed.write_bytes(
        gzip.compress((ROOT / "tests/fixtures/imports/profile/trace.json").read_bytes())
    )
    export = "export", ROOT / "tests/fixtures/v2", "--to", "db", "-o"
    assert old_node.json("summary", packed)["processes"]
    old_node.call("memscope", *export, "db")
    (database,) = (old_node.work / "db").rglob("*.db")
    assert sqlite3.connect(database).execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    shutil.rmtree(old_node.packages / "memscope/carried")
    assert "needs zlib" in old_node.call("memscope", "summary", packed, status=2).stderr
    assert "needs SQLite" in old_node.call("memscope", *export, "other", status=2).stderr


@pytest.mark.parametrize(
    ("package", "output", "steps"),
    [("python-freethreading=3.14", "no GIL\n", 0), ("python=3.15", "GIL\n", 30)],
)
def test_an_unknown_interpreter_is_recorded_without_python_stacks(tmp_path, package, output, steps):
    python = conda_env(package.replace("=", "-"), package) / "bin/python"
    environment = Environment(tmp_path, python)
    environment.install(ROOT)
    job = write(environment.work / "job.py", STAND_IN_JOB)
    result = environment.call("memscope", "run", "--holders", "-o", "run", "python", job)
    assert result.stdout == output and "recorded without Python stacks" in result.stderr
    assert "not installed" not in result.stderr
    (process,) = environment.json("summary", "run")["processes"]
    assert process["complete"] and process["pools"][0]["allocs"] == 30
    assert process["steps"] == steps
