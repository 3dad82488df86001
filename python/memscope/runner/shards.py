"""Splitting the choice between machines, and the durations that balance it."""

import heapq
import json
import re
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path

from memscope import Error, _core
from memscope.runner.files import read_text, write_text


def shard(keys: Iterable[str], seconds: Mapping[str, float], rank: int, count: int) -> set[str]:
    """The keys of shard `rank`, from 1. Each, longest first, goes to the shard with least to do."""
    keys = set(keys)
    known = [seconds[key] for key in keys if key in seconds]
    usual = statistics.median(known) if known else 1.0
    loads = [(0.0, 0, number) for number in range(1, min(count, len(keys)) + 1)]
    ours = set()
    for key in sorted(keys, key=lambda key: (-seconds.get(key, usual), key)):
        load, files, number = loads[0]
        heapq.heapreplace(loads, (load + seconds.get(key, usual), files + 1, number))
        if number == rank:
            ours.add(key)
    return ours


def parse_durations(text: str, path: str) -> dict[str, float]:
    advice = "mend it, or delete it and run the tests again"
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"{path}: it is not JSON: {error}; {advice}") from None
    if not isinstance(table, dict):
        raise Error(f"{path}: it must map each test's path to its seconds; {advice}")
    for key, value in table.items():
        if type(value) not in (int, float) or not 0 <= value < 1e9:
            raise Error(f"{path}: {key[:200]!r} has no number of seconds; {advice}")
    return table


def load_durations(paths: Iterable[Path]) -> dict[str, float]:
    """Merge the files' durations. The order of the files does not matter."""
    seconds: dict[str, float] = {}
    for path in paths:
        for key, value in parse_durations(read_text(path), str(path)).items():
            seconds[key] = max(value, seconds.get(key, 0))
    return seconds


def earlier_durations(path: Path) -> dict[str, float]:
    """The durations already in `path`. Raises `Error` if that file holds anything else."""
    if not path.is_file() or _core.is_stream(path):
        return {}
    seconds = load_durations([path])
    if strange := [key for key in seconds if not re.search(r"[./:]", key)]:
        raise Error(
            f"{path}: {strange[0][:200]!r} is no test's path, so this is no file of durations; "
            "choose another path"
        )
    return seconds


def save_durations(path: Path, seconds: Mapping[str, float]) -> None:
    earlier = earlier_durations(path)
    merged = earlier | {key: round(value, 2) for key, value in seconds.items()}
    write_text(path, json.dumps(merged, indent=1, sort_keys=True) + "\n")
