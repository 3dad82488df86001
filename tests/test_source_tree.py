"""The rules of src/: includes point one way, and no name has two definitions."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def check(folder):
    script = ROOT / "scripts/check_includes.py"
    return subprocess.run([sys.executable, script, folder], capture_output=True, text=True)


def check_tree(folder, includes):
    for name, header in includes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"#include <stdio.h>\n#include {header}\n")
    return check(folder)


def test_the_source_follows_the_rules():
    result = check(ROOT / "src")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_module_may_include_its_own_header_and_lower_folders(tmp_path):
    result = check_tree(tmp_path, {"model/a.c": '"model/a.h"', "model/a.h": '"base/map.h"'})
    assert (result.returncode, result.stderr) == (0, "")


def test_a_circle_through_c_files_fails_though_no_header_includes_itself(tmp_path):
    includes = {"base/a.c": '"base/b.h"', "base/b.h": '"base/c.h"', "base/c.c": '"base/a.h"'}
    result = check_tree(tmp_path, includes)
    assert result.returncode == 1
    for step in ("base/a -> base/b", "base/b -> base/c", "base/c -> base/a"):
        assert step in result.stderr


@pytest.mark.parametrize(
    ("name", "header", "fault"),
    [
        ("model/a.c", '"import/writer.h"', "model may not include"),
        ("model/a.c", "<import/writer.h>", "model may not include"),
        ("model/a.c", '"model/../import/writer.h"', "model may not include"),
        ("model/a.c", '"b.h"', "model may not include"),
        ("export/a.c", '"msmemscope/read/rows.h"', "export may not include"),
        ("holder_search/a.c", '"python/core.h"', "holder_search may not include"),
        ("recorder/core/a.c", '"trace/trace.h"', "recorder may not include"),
        ("report/common/a.c", '"report/report.h"', "report/common may not include"),
        ("modelling/a.c", '"base/map.h"', "its folder is unknown"),
    ],
)
def test_an_include_against_the_order_fails(tmp_path, name, header, fault):
    result = check_tree(tmp_path, {name: header})
    assert result.returncode == 1
    assert f"{name}: {fault}" in result.stderr


def test_all_headers_compile_as_one_file():
    headers = sorted(path.relative_to(ROOT / "src") for path in (ROOT / "src").rglob("*.h"))
    assert len(headers) > 100
    source = "".join(f'#include "{header}"\n' for header in ["python/core.h", *headers])
    folders = [f"-I{ROOT}/src", f"-I{ROOT}/include", "-isystem", sysconfig.get_path("include")]
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-fsyntax-only", "-Wredundant-decls", "-Werror"]
    result = subprocess.run(
        ["cc", *flags, *folders, "-xc", "-"], input=source, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
