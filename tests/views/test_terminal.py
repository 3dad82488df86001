"""How reports look on a terminal, and the help that the command line gives."""

import json
import os
import re
import shutil
import unicodedata

import pytest

from support import MEMSCOPE, ROOT, call, memscope, write
from terminals import on_terminal, read_all, shown

RUN = ROOT / "tests/fixtures/v1"
COMMANDS = re.findall(r"^  memscope (\w+)", memscope("--help").stdout, re.M)
ESCAPE = re.compile(r"\x1b\[[0-9;]*m")


def width(line):
    return sum(1 + (unicodedata.east_asian_width(letter) == "W") for letter in line)


def styled(text):
    """Each piece of text that has a style, with the style's code."""
    return {piece: code for code, piece in re.findall(r"\x1b\[([1-9][0-9;]*)m(.*?)\x1b", text)}


def letters(text):
    return re.sub(r"\s|[▁-█]", "", text)


def test_colour_is_for_terminals_that_want_it():
    assert "\x1b[1;31mMemory leaks\x1b[0m" in shown("leaks", RUN)
    assert "\x1b" not in memscope("leaks", RUN, env={"TERM": "xterm"}).stdout
    assert "\x1b" not in shown("leaks", RUN, env={"NO_COLOR": "1"})
    assert shown("leaks", RUN, env={"TERM": "dumb"}).isascii()
    assert "\x1b" not in shown("leaks", RUN, env={"TERM": "dumb"})


@pytest.mark.parametrize("name", ["passed.csv", "leaks.csv", "Warning: train.py:12"])
def test_a_files_name_is_never_taken_for_a_title_or_a_place(name, tmp_path):
    complaint = shown("peak", name, cwd=tmp_path)
    assert complaint.startswith(f"memscope: {name}") and "\x1b" not in complaint


def test_only_what_a_report_marks_is_coloured(tmp_path):
    run = shutil.copytree(RUN, tmp_path / "FAILED:  a.py:1  b  c  d")
    assert styled(shown("summary", run)) == dict.fromkeys(
        ["Run", "Command", "Also recorded", "Snapshots"], "1"
    )
    marked = styled(shown("check", run, "--max-peak", "1KiB", columns=200))
    assert marked["FAILED"] == "1;31" and marked["passed"] == "1;32"
    assert marked["/srv/job/job.py:21"] == "36"


def test_the_verdict_after_a_job_is_coloured_and_fitted(tmp_path):
    verdict = shown("run", "-o", tmp_path / "run", "true", columns=40)
    assert styled(verdict) == {"warning: ": "1;33"}
    first, *rest = ESCAPE.sub("", verdict).splitlines()
    assert rest and all(line.startswith(" " * len("memscope: ")) for line in rest)
    assert max(map(width, [first, *rest])) <= 40


@pytest.mark.parametrize("command", ["peak", "summary", "top", "blocks"])
def test_a_table_has_one_unit(command):
    rows = [line for line in memscope(command, RUN).stdout.splitlines() if "  " in line]
    units = set(re.findall(r"\d (B|KiB|MiB)\b", "\n".join(rows)))
    assert units == (set() if command == "blocks" else {"MiB"})


@pytest.mark.parametrize("columns", [20, 47, 80])
@pytest.mark.parametrize("command", ["leaks", "peak", "summary", "blocks", "events", "--help"])
def test_every_line_fits_and_no_word_is_lost(command, columns):
    fitted = ESCAPE.sub("", shown(command, RUN, columns=columns))
    assert max(map(width, fitted.splitlines())) <= columns
    whole = memscope(command, RUN, env={"LC_ALL": "C.UTF-8"}).stdout
    if columns > 20:  # no room for a timeline, so its caption goes too
        kept = letters(fitted)
        assert not [word for word in whole.split() if letters(word) not in kept]


def test_a_wide_table_keeps_its_columns_and_a_wide_terminal_changes_nothing():
    lines = ESCAPE.sub("", shown("summary", RUN, columns=60)).splitlines()
    (at,) = (i for i, line in enumerate(lines) if line.endswith("peak resident"))
    assert lines[at + 1].startswith("pid ") and len(lines[at + 1]) == len(lines[at])
    assert ESCAPE.sub("", shown("summary", RUN, columns=300)) == memscope("summary", RUN).stdout


def test_wide_characters_count_twice(tmp_path):
    run = shutil.copytree(RUN, tmp_path / ("显存" * 30))
    lines = ESCAPE.sub("", shown("summary", run, columns=41)).splitlines()
    assert max(map(width, lines)) <= 41 and "显存" * 30 in letters("".join(lines))


def test_json_on_a_terminal_is_still_json():
    assert json.loads(shown("peak", RUN, "--json", columns=30))["peaks"]


def test_other_output_for_programs_is_not_wrapped_either():
    for form in ["junit", "markdown"]:
        command = ["check", RUN, "--max-peak", "1KiB", "--format", form]
        assert shown(*command, columns=30) == memscope(*command, status=1).stdout
    assert shown("completion", "fish", columns=30) == memscope("completion", "fish").stdout


def test_the_timelines_climb_with_a_leak():
    (line,) = re.findall(r"(\S+)  step by step", shown("leaks", RUN))
    assert len(line) == 24 and list(line) == sorted(line) and line[0] + line[-1] == "▁█"
    (line,) = re.findall(r"(\S+)  over the run", memscope("peak", RUN, env={"LC_ALL": "C"}).stdout)
    assert line.isascii() and line.index("#") > len(line) / 2


def test_a_long_wait_shows_progress_and_wipes_it(tmp_path):
    slow = write(tmp_path / "python", "#!/bin/sh\nuntil [ -e $0.go ]; do sleep 0.1; done")
    slow.chmod(0o755)
    with on_terminal("doctor", "--json", "--python", slow) as (_, ours):
        assert os.read(ours, 100).startswith(b"\rworking")
        write(tmp_path / "python.go", "")
        assert json.loads(read_all(ours).rpartition("\r\x1b[K")[2])["checks"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("leak", "leaks"), ("paek", "peak"), ("OOM", "oom"), ("comapre", "compare")],
)
def test_a_mistyped_command_gets_a_suggestion(typed, meant):
    assert f"did you mean `memscope {meant}`?" in memscope(typed, status=2).stderr


def test_other_mistakes_get_other_advice():
    assert "memscope run train.py" in memscope("train.py", status=2).stderr
    assert "did you mean" not in memscope("frobnicate", status=2).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_commands_help_has_an_example(command):
    assert re.search(rf"^  .*memscope {command}\b", memscope("help", command).stdout, re.M)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["pe"], ["peak"]),
        (["blocks", "--mi"], ["--min-size"]),
        (["run", "--na"], ["--native"]),
        (["export", "--to", "p"], ["perfetto", "pprof"]),
        (["peak", "run"], []),
    ],
)
def test_bash_completes(words, expected):
    script = """eval "$("$1" completion bash)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                _memscope; echo "${COMPREPLY[@]}" """
    assert call(["bash", "-c", script, "-", MEMSCOPE, *words]).stdout.split() == expected
