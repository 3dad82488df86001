"""One row of the table of commands gives its parsing, its help and its Python method."""

import json
import re
from pathlib import Path

import pytest

from memscope import Error, Run, _core, _run
from support import memscope

RUN = Path(__file__).parent.parent / "fixtures/v2"
COMMANDS = re.findall(r"^  memscope ([\w-]+)", memscope("--help").stdout, re.M)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_takes_each_option_of_its_help_and_says_which_need_a_value(command):
    text = memscope(command, "--help").stdout
    options = re.findall(r"^  (?:-\w, )?(--[\w-]+)( [A-Z])?", text, re.M)
    assert options[-1] == ("--help", "")
    for option, value in options:
        if value:
            assert f"{option} needs a value" in memscope(command, option, status=2).stderr
        else:
            assert memscope(command, option, "-h").stdout == text


def test_options_may_be_abbreviated_and_belong_to_their_own_commands():
    whole = memscope("blocks", RUN, "--json", "--min-size", "1KiB", "--live").stdout
    assert whole and memscope("blocks", "--j", "--min=1KiB", RUN, "--l").stdout == whole
    assert "has no option --live" in memscope("peak", RUN, "--live", status=2).stderr
    assert "has no option --rank" in memscope("doctor", "--rank", "0", status=2).stderr
    assert "needs --output PATH" in memscope("export", RUN, "--to", "csv", status=2).stderr


def test_every_report_is_a_method_of_run():
    names = [name for name, _, _ in _core.list_reports()]
    assert names == COMMANDS[COMMANDS.index("leaks") :]
    assert all(callable(getattr(Run, name.replace("-", "_"))) for name in names)


def test_a_report_with_no_typed_method_gives_the_json_of_its_command():
    methods = {row[0]: _run._make_method(*row) for row in _core.list_reports()}
    run = Run(RUN)
    printed = memscope("compare", RUN, RUN, "--json", "--device", "cpu").stdout
    assert methods["compare"](run, run, device="cpu") == json.loads(printed)
    lines = memscope("blocks", RUN, "--json", "--live", "--min-size", "1KiB").stdout.splitlines()
    assert list(methods["blocks"](run, live=True, min_size="1KiB")) == list(map(json.loads, lines))
    with pytest.raises(Error, match="needs two runs"):
        methods["compare"](run)
    with pytest.raises(TypeError, match="called 'live'"):
        methods["peak"](run, live=True)
    with pytest.raises(Error, match="whole number"):
        run.peak(rank=-1)
