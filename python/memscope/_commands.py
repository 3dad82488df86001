"""Running a row of the engine's table of commands, with keywords for its options."""

import json
import operator
import os
from collections.abc import Iterable
from typing import Any

from memscope import _core


def _encode(value: Any) -> bytes:
    if hasattr(value, "__index__"):
        value = operator.index(value)
    return os.fsencode(value if isinstance(value, (bytes, os.PathLike)) else str(value))


def _given(options: dict[str, Any]) -> list[tuple[str] | tuple[str, bytes]]:
    given: list[tuple[str] | tuple[str, bytes]] = []
    for keyword, value in options.items():
        name = keyword.replace("_", "-")
        for one in value if isinstance(value, list) else [value]:
            if one is not None and one is not False:
                given.append((name,) if one is True else (name, _encode(one)))
    return given


def spell_options(options: dict[str, Any]) -> list[bytes]:
    """The same options as `answer` takes, as words for the program."""
    return [b"=".join([f"--{each[0]}".encode(), *each[1:]]) for each in _given(options)]


def answer(
    command: str,
    runs: Iterable[str | os.PathLike[str] | None],
    options: dict[str, Any],
    *,
    fd: int = -1,
    is_test: bool = False,
    text_fd: int = -1,
    as_json: bool = True,
) -> bytes:
    """Return the command's JSON, or write it to `fd`. The same answer's text goes to `text_fd`.

    An option is named as on the command line, with `_` for `-`. True turns a switch on, None and
    False leave the option out, and a list repeats it.
    """
    paths = tuple(os.fsencode(run) for run in runs if run is not None)
    return _core.answer(command, paths, tuple(_given(options)), fd, is_test, text_fd, as_json)


def answer_with_text(
    command: str, runs: Iterable[str | os.PathLike[str] | None], options: dict[str, Any]
) -> tuple[Any, str]:
    """Return the command's parsed JSON and its text. They agree, even while the run grows."""
    with open(_core.memory_file(), encoding="utf-8", errors="replace") as text:
        data = answer(command, runs, options, text_fd=text.fileno())
        text.seek(0)
        return json.loads(data), text.read()
