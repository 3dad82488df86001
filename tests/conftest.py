import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support", "attaching", "busy", "cann")

from cann import cann  # noqa: E402, F401
from support import ROOT  # noqa: E402

# Longest first, so that no worker ends on one of these while the others wait.
SLOW_FILES = [
    "test_cases",
    "test_finetune",
    "test_fit",
    "test_fsdp",
    "test_events",
    "test_exact",
    "test_manual",
    "test_max_size",
    "test_msmemscope_jobs",
    "test_page",
    "test_plugin",
]


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session", autouse=True)
def job_environment(tmp_path_factory):
    """What every job inherits: tests/kit, and no sign of a launch that pytest itself runs in."""
    library = tmp_path_factory.mktemp("stand-in") / "libc10.so"
    flags = ["-shared", "-fPIC", "-fsemantic-interposition", "-Wl,-soname,libc10.so"]
    subprocess.run(["cc", *flags, "-o", library, ROOT / "tests/kit/c10.c"], check=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` has it ignored
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name == "RANK" or name.startswith(("SLURM_", "TORCHELASTIC_")):
                patch.delenv(name)
        if "MEMSCOPE_RUN" in os.environ:  # as under `make test-changed`
            for name in ("MEMSCOPE_RUN", "LD_PRELOAD", "NVTX_INJECTION64_PATH"):
                patch.delenv(name, raising=False)
        patch.setenv("STAND_IN_C10", str(library))
        patch.setenv("PYTHONPATH", str(ROOT / "tests/kit"))
        patch.setenv("MEMSCOPE_DEBUG", "1")
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Gives a new folder at each call, for a job that a file's tests share."""
    return lambda: tmp_path_factory.mktemp("job")


PROBE = """
import ctypes, sys, sysconfig
free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED") or 0
print(sys.implementation.name, sys.version_info[1], free_threaded)
"""


def candidates(minor):
    """On PATH, among pyenv's versions, and in MEMSCOPE_TEST_PYTHONS (paths joined by colons)."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    yield from filter(None, os.environ.get("MEMSCOPE_TEST_PYTHONS", "").split(":"))
    yield from pyenv.glob(f"versions/3.{minor}*/bin/python")
    yield from filter(None, (shutil.which(f"python3.{minor}", path=p) for p in os.get_exec_path()))


@pytest.fixture(scope="module", params=range(10, 15), ids="3.{}".format)
def pythons(request):
    """Every build of one release: a distribution's is often static, and pyenv's shared."""
    found = [
        path
        for path in {Path(path).resolve() for path in candidates(request.param)}
        if subprocess.run([path, "-c", PROBE], capture_output=True, text=True).stdout.split()
        == ["cpython", str(request.param), "0"]
    ]
    if not found:
        pytest.skip(f"no CPython 3.{request.param}; name one in MEMSCOPE_TEST_PYTHONS")
    return found


@pytest.fixture(scope="session")
def busy(tmp_path_factory):
    """The program tests/jobs/busy.c."""
    program = tmp_path_factory.mktemp("busy") / "busy"
    flags = ["-O2", "-pthread", f"-I{ROOT / 'include'}"]
    subprocess.run(["cc", *flags, "-o", program, ROOT / "tests/jobs/busy.c", "-ldl"], check=True)
    return program
