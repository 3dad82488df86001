"""`memscope check`. The jobs use the stand-in allocator, so each takes a moment."""

import json
import shutil

import pytest
from junitparser import Failure, JUnitXml, Skipped
from markdown_it import MarkdownIt

import memscope as api
from support import ROOT, line_of, memscope, record

JOB = """
    import os, memscope
    from kit import drop, make
    {above}
    weights = make(8_000_000)
    kept = []
    for step in range({steps}):
        batch = make({batch})  # @batch
        {extra}
        drop(batch)
        memscope.step()
    {last}
"""
HOSTILE = '<b>&amp;]]>|`*x*`"\x1b[2J\udcff\uffff'


def job(folder, **changes):
    parts = {"above": "", "steps": 30, "batch": 2_000_000, "extra": "", "last": ""}
    return record(folder, JOB.format(**parts | changes))


def check(run, *options, status):
    return memscope("check", run.path, *options, status=status, cwd=run.script.parent)


@pytest.fixture(scope="module")
def base(folders):
    run = job(folders())
    run.saved = run.script.with_name("memory.json")
    check(run, "--save-baseline", run.saved, status=0)
    return run


@pytest.fixture(scope="module")
def grown(folders):
    """In another folder, with every line moved down."""
    return job(folders(), above="\n" * 3, batch=3_000_000)


def test_a_budget_holds_to_the_byte(base):
    check(base, "--max-peak", "10MB", status=0)
    text = check(base, "--max-peak", "9999999", status=1).stdout
    assert "1 B over" in text and "weights = make(8_000_000)" in text


@pytest.mark.parametrize("kind", ["saved", "path"])
def test_growth_names_only_the_line_that_grew(base, grown, kind):
    options = "--baseline", getattr(base, kind), "--json"
    failed = json.loads(check(grown, *options, status=1).stdout)["checks"][0]
    assert (failed["base_bytes"], failed["peak_bytes"]) == (10_000_000, 11_000_000)
    (line,) = failed["lines"]
    assert line["site"]["line"] == line_of(grown.script, "batch")
    assert (line["base_bytes"], line["bytes"]) == (2_000_000, 3_000_000)
    check(grown, *options, "--max-growth", "10%", status=0)


def test_an_unchanged_job_passes_and_saves_the_same_file(base, folders):
    for _ in range(3):
        again = job(folders())
        saved = again.script.with_name("again.json")
        options = "--baseline", base.saved, "--max-growth", "0%", "--save-baseline", saved
        check(again, *options, status=0)
        assert saved.read_bytes() == base.saved.read_bytes()


def test_a_failure_is_not_saved(base, grown, tmp_path):
    saved = shutil.copy(base.saved, tmp_path)
    assert (
        "Not saved" in check(grown, "--baseline", saved, "--save-baseline", saved, status=1).stdout
    )
    assert (tmp_path / "memory.json").read_bytes() == base.saved.read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_reformatted_baseline_reads_the_same(base, grown, tmp_path, encoding):
    text = json.dumps(json.loads(base.saved.read_text()), indent="\t", sort_keys=True)
    (tmp_path / "b").write_text(text, encoding=encoding, newline="\r\n")
    answers = [api.open(grown.path).check(baseline=b).checks for b in (base.saved, tmp_path / "b")]
    assert answers[0] == answers[1]


def test_a_baseline_of_the_first_schema_still_reads(base):
    result = api.open(base.path).check(baseline=ROOT / "tests/fixtures/baseline.json")
    assert not result and result.checks[0].base_bytes == 1200


def test_a_leak_fails_with_its_line(base, tmp_path):
    assert api.open(base.path).check(no_leaks=True)
    leaky = job(tmp_path, extra="kept.append(make(4096))  # @leak")
    result = api.open(leaky.path).check(no_leaks=True, max_peak="1g")
    assert not result and [c.status for c in result.checks] == ["failed", "passed", "passed"]
    (line,) = result.checks[0].lines
    assert (line.site.line, line.bytes_per_step) == (line_of(leaky.script, "leak"), 4096)
    assert "kept.append(make(4096))" in result.text


@pytest.mark.parametrize(
    "changes, rule, reason",
    [
        ({"steps": 5}, ["--no-leaks"], "15 more needed"),
        ({"last": "os.fork() or make(1) and os.kill(os.getpid(), 9); os.wait()"}, [], "killed"),
        ({"above": "raise SystemExit"}, [], "no allocation was recorded"),
    ],
)
def test_doubt_never_passes_silently(tmp_path, changes, rule, reason):
    run, report = job(tmp_path, **changes), tmp_path / "junit.xml"
    for allowed, status, kind in ([], 1, Failure), (["--allow-incomplete"], 0, Skipped):
        options = "--max-peak", "1g", "--junit", report, *rule, *allowed
        text = check(run, *options, status=status).stdout
        assert "INCONCLUSIVE" in text and reason in text
        (suite,) = JUnitXml.fromfile(str(report))
        (result,) = [result for case in suite for result in case.result]
        assert isinstance(result, kind) and reason in result.message
        assert (suite.failures, suite.skipped) == (status, 1 - status)


def test_users_text_stays_text(tmp_path):
    source = f"""
        from kit import make
        exec(compile("make(4096)", {"/``````" + HOSTILE + ".py"!r}, "exec"))
    """
    run = record(tmp_path, source)
    files = "--junit", "junit.xml", "--markdown", "check.md"
    text = check(run, "--max-peak", "1", *files, status=1).stdout
    shown = HOSTILE.partition("\x1b")[0]
    assert shown in text and "\x1b" not in text
    (suite,) = JUnitXml.fromfile(str(tmp_path / "junit.xml"))
    assert shown in next(iter(suite)).result[0].text
    tokens = MarkdownIt().enable("table").parse((tmp_path / "check.md").read_text("utf-8"))
    assert [token.type for token in tokens if shown in token.content] == ["fence"]
    assert sum(token.type == "td_open" for token in tokens) == 6


@pytest.mark.parametrize(
    "options, reason",
    [
        ([], "nothing to check"),
        (["--max-growth", "5%"], "needs --baseline"),
        (["--max-peak", "much"], "not a size"),
        (["--max-peak", "1", "--max-peak", "2"], "given twice"),
        (["--baseline", "memory.json", "--max-growth", "5"], "write a percentage or a size"),
        (["--baseline", "absent.json"], "absent.json: No such file"),
        (["--baseline", "job.py"], "job.py"),
        (["--save-baseline", "job.py/b.json"], "job.py/b.json"),
        (["--no-leaks", "--format", "pdf"], "not 'pdf'"),
    ],
)
def test_a_wrong_call_is_refused(base, options, reason):
    assert reason in check(base, *options, status=2).stderr
