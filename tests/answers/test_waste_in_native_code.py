"""A tensor that compiled code or a C++ extension reads is never called unused."""

import importlib.util
import sys
import sysconfig
from pathlib import Path

import pytest

from support import ROOT, call, line_of, record, write

KEY = "cab" + "k" * 49
JOB = f"""
import runpy, torch, extension
N = 1 << 20
generated = runpy.run_path("cache/ab/{KEY}.py")
before = torch.ones(N)
generated["allocating"](before)  # @allocating
given, changed = torch.ones(N), torch.ones(N)  # @native
assert extension.take(given) and not extension.take(None)
generated["in_place"](changed)
unused = torch.ones(N)  # @unused
other = torch.UntypedStorage(8)
"""


def never_used(run):
    return [f["site"]["line"] for f in run.json("waste")["findings"] if f["kind"] == "never_used"]


@pytest.mark.slow
def test_native_readers_in_a_project_that_is_named_like_the_cache(tmp_path):
    folder, torch = tmp_path / "torchinductor_x", Path(importlib.util.find_spec("torch").origin)
    write(
        folder / f"cache/ab/{KEY}.py",
        """
        from torch._C._dynamo.guards import _empty_strided_cpu, assert_size_stride
        import torch
        def allocating(tensor):
            return _empty_strided_cpu((8,), (1,), torch.float32)
        def in_place(tensor):
            assert_size_stride(tensor, (1 << 20,), (1,))
        """,
    )
    libraries = [torch.with_name("lib") / name for name in ("libtorch_python.so", "libc10.so")]
    compiler = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
    call([*compiler, ROOT / "tests/jobs/extension.c", *libraries, "-o", folder / "extension.so"])
    run = record(folder, JOB, ["--events", "access", sys.executable])
    assert never_used(run) == [line_of(run.script, "unused")]
    assert len(run.at("allocating")) == 1  # generated code is no site


@pytest.mark.slow
def test_real_kernels_in_another_cache_folder(tmp_path):
    job = """
    import torch
    fused = torch.compile(lambda x, y: (x * y).sin())
    in_place = torch.compile(lambda x, y: x.mul_(y).sin_())
    for function in fused, fused, in_place, in_place:
        x, y = torch.ones(1 << 20), torch.ones(1 << 20)
        function(x, y).sum()
    """
    env = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    assert not never_used(record(tmp_path, job, ["--events", "access", sys.executable], env=env))
