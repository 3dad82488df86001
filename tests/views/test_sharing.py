"""What gets passed on has no secret in it, and quotes only the source that the job ran."""

import os
import pickle
import sys

import pytest

from support import MEMSCOPE, call, memscope, record, write

JOB = """
    import torch, memscope
    from memscope import _core
    class Server(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.heads = torch.nn.ModuleDict({"acme" + "_corp": torch.nn.Linear(64, 64)})
        def forward(self, x):
            return self.heads["acme" + "_corp"](x)
    def load(password, max_tokens): return 65536
    model, sessions = Server(), {}
    head = model.heads["acme" + "_corp"]
    head.sessions = sessions
    del sessions
    for user in range(30):
        output = model(torch.ones(64, 64))
        _core.mark("mark of " + "alice" + " api_" + "key=" + "hidden" + "-mark")
        with memscope.label("alice" + "'s request"):
            api_key = "hidden-neighbour"
            value = torch.ones(load(password="hidden-source", max_tokens=512))
        head.sessions["db://alice:" + "hidden" + f"-key@host/{user}"] = value
    del head, value
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharing")
    script = write(folder / "job.py", JOB)
    job = [sys.executable, script, "--api-key", "a hidden-argument", "--max-tokens", "512"]
    result = memscope("run", "--holders", "-o", "run", *job, cwd=folder)
    assert 'password="***"' in result.stderr
    assert "hidden" not in result.stderr
    return folder / "run"


def test_secrets_are_masked_everywhere(run, tmp_path):
    files = [tmp_path / name for name in ("page.html", "a.md", "a.xml", "trace", "csv")]
    memscope("report", run, "-o", files[0])
    memscope("check", run, "--no-leaks", "--markdown", files[1], "--junit", files[2], status=1)
    memscope("export", run, "--to", "perfetto", "-o", files[3])
    memscope("export", run, "--to", "csv", "-o", files[4])
    texts = [path.read_text("latin-1") for path in [*files[:4], *files[4].rglob("*.csv")]]
    for command in ("summary", "leaks", "peak", "events"):
        texts += [memscope(command, run, *form).stdout for form in ([], ["--json"])]
    for secret in ("source", "neighbour", "argument", "mark", "key"):
        assert not any(f"hidden-{secret}" in text for text in texts), secret
    for kept in ("--api-key *** --max-tokens 512", "max_tokens=512", "alice:***@host", "acme_corp"):
        assert kept in texts[0]
    assert "alice:***@host" in texts[1]


def test_no_source_leaves_none_of_the_jobs_data(run, tmp_path):
    memscope("report", run, "--no-source", "--baseline", run, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    for data in ("alice", "acme", "max_tokens"):
        assert data not in page
    assert ".sessions[...]" in page
    assert "Server.heads.name" in page


def test_the_test_runners_report_is_masked(tmp_path):
    write(tmp_path / "pyproject.toml", "[tool.memscope.test]\n")
    write(tmp_path / "test/test_a.py", "raise SystemExit('refused: HF_TOKEN=' + 'hidden-value')")
    runner = MEMSCOPE.with_name("memscope-test")
    call([runner, "--all", "--junit", "a.xml"], cwd=tmp_path, status=1)
    text = (tmp_path / "a.xml").read_text()
    assert "HF_TOKEN=***" in text
    assert "hidden-value" not in text.replace("'hidden-value'", "")


def test_an_edited_file_gives_no_other_line(tmp_path):
    run = record(tmp_path, "import kit\nkit.make(4096)")

    def quoted(source):
        os.utime(write(run.script, source), (1, 1))  # as after `cp -p`: the time tells nothing
        memscope("report", run.path, "-o", tmp_path / "page.html")
        return run.text("peak"), (tmp_path / "page.html").read_text()

    for text in quoted("import kit\ninnocent()\n\nkit.make(4096)"):
        assert "kit.make(4096)" in text
        assert "innocent" not in text
    for text in quoted("import kit\ninnocent()"):
        assert "innocent" not in text
        assert "the file has changed since" in text


@pytest.mark.parametrize("name", ["work/.netrc", "work/link.py", "elsewhere/settings.py"])
def test_a_foreign_file_cannot_have_local_files_quoted(name, tmp_path):
    write(tmp_path / "work/.netrc", "private words")
    write(tmp_path / "elsewhere/settings.py", "private words")
    (tmp_path / "work/link.py").symlink_to(".netrc")
    frames = [{"filename": str(tmp_path / name), "line": 1, "name": "f"}]
    event = {"action": "alloc", "addr": 4096, "size": 512, "stream": 0, "frames": frames}
    snapshot = tmp_path / "work/snapshot.pickle"
    snapshot.write_bytes(pickle.dumps({"segments": [], "device_traces": [[event]]}))
    text = memscope("peak", snapshot, cwd=snapshot.parent).stdout
    assert f"{os.path.basename(name)}:1" in text
    assert "private words" not in text
