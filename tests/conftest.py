import os
import subprocess

import pytest

pytest.register_assert_rewrite("support")

from support import ROOT  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def job_environment(tmp_path_factory):
    """What every job inherits: tests/kit, and no sign of a launch that pytest itself runs in."""
    library = tmp_path_factory.mktemp("stand-in") / "libc10.so"
    flags = ["-shared", "-fPIC", "-fsemantic-interposition", "-Wl,-soname,libc10.so"]
    subprocess.run(["cc", *flags, "-o", library, ROOT / "tests/kit/c10.c"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name == "RANK" or name.startswith(("SLURM_", "TORCHELASTIC_")):
                patch.delenv(name)
        patch.setenv("STAND_IN_C10", str(library))
        patch.setenv("PYTHONPATH", str(ROOT / "tests/kit"))
        patch.setenv("MEMSCOPE_DEBUG", "1")
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Gives a new folder at each call, for a job that a file's tests share."""
    return lambda: tmp_path_factory.mktemp("job")
