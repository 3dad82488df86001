"""Reading a run."""

import html
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Generic, TypeVar

from memscope import _core
from memscope.results import (
    Block,
    Check,
    Comparison,
    Event,
    Leaks,
    OutOfMemory,
    Peaks,
    Summary,
    Waste,
    Watch,
    from_json,
)

if TYPE_CHECKING:
    import pandas

_Result = TypeVar("_Result")


def _selection(
    rank: int | None, pid: int | None, device: str | None
) -> tuple[int, int, str | None]:
    if min(rank or 0, pid or 0) < 0:
        raise _core.Error("rank and pid are whole numbers from 0, or None for all")
    return -1 if rank is None else rank, -1 if pid is None else pid, device


class _Question:
    """One report, with its options."""

    def __init__(
        self,
        name: str,
        path: str,
        rank: int | None,
        pid: int | None,
        device: str | None,
        other: "Run | str | os.PathLike[str] | None" = None,
    ) -> None:
        self._report = name, path, other.path if isinstance(other, Run) else other
        self._selection = _selection(rank, pid, device)

    @contextmanager
    def ask(
        self,
        live: bool = False,
        min_size: int | str = 0,
        stacks: bool = False,
        timeout: float | None = None,
    ) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            size = str(min_size)
            _core.write_report(
                *self._report,
                file.fileno(),
                *self._selection,
                live,
                size,
                stacks,
                None if timeout is None else str(timeout),
            )
            file.seek(0)
            yield file

    def answer(self, kind: type[_Result], timeout: float | None = None) -> _Result:
        with self.ask(timeout=timeout) as file:
            return from_json(kind, json.load(file))


class Rows(Generic[_Result]):
    """Blocks or events, in no particular order. They are read anew for each loop, not kept."""

    def __init__(self, kind: type[_Result], question: _Question, **options: Any) -> None:
        self._kind = kind
        self._question = question
        self._options = options

    def _rows(self) -> Iterator[dict[str, Any]]:
        with self._question.ask(**self._options) as file:
            yield from map(json.loads, file)

    def __iter__(self) -> Iterator[_Result]:
        return (from_json(self._kind, row) for row in self._rows())

    def to_pandas(self) -> "pandas.DataFrame":
        """A column for each field; frames are dictionaries."""
        try:
            import pandas
        except ImportError as missing:
            raise ImportError("to_pandas() needs pandas: pip install pandas") from missing
        rows = list(self._rows())
        columns = {}
        for name in self._kind.__annotations__:
            values = [row[name] for row in rows]
            # Numbers become nullable integers. As floats, times would lose their last digits.
            nested = any(isinstance(value, list) for value in values)
            columns[name] = pandas.Series(values if nested else pandas.array(values))
        return pandas.DataFrame(columns)


class Run:
    """A recording, with a method for each command. It may still be growing: each call rereads it.

    `rank`, `pid` and `device` narrow an answer. All methods raise `memscope.Error`.
    """

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)

    def __repr__(self) -> str:
        return f"<memscope.Run {self.path!r}>"

    def _repr_html_(self) -> str:
        """The report, for a notebook. The frame keeps its script and style apart from the host."""
        with tempfile.TemporaryDirectory() as folder:
            self.report(page := Path(folder, "report.html"))
            text = html.escape(page.read_text(encoding="utf-8"), quote=False).replace('"', "&#34;")
        return (
            '<iframe title="memscope report" sandbox="allow-scripts" '
            f'style="width: 100%; height: 860px; border: 0" srcdoc="{text}"></iframe>'
        )

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        baseline: "Run | str | os.PathLike[str] | None" = None,
        source: bool = True,
        steps: Iterable[int] = (),
        rank: int | None = None,
        pid: int | None = None,
        device: str | None = None,
    ) -> None:
        """Write all the findings as one page. It shows the blocks of `steps`, among others."""
        base = baseline.path if isinstance(baseline, Run) else baseline
        selection = _selection(rank, pid, device)
        _core.write_html(self.path, base, path, *selection, source, tuple(steps))

    def summary(
        self, *, rank: int | None = None, pid: int | None = None, device: str | None = None
    ) -> Summary:
        """What was recorded, how much, and whether anything is missing."""
        return _Question("summary", self.path, rank, pid, device).answer(Summary)

    def peak(
        self, *, rank: int | None = None, pid: int | None = None, device: str | None = None
    ) -> Peaks:
        """What filled memory at its highest."""
        return _Question("peak", self.path, rank, pid, device).answer(Peaks)

    def leaks(
        self, *, rank: int | None = None, pid: int | None = None, device: str | None = None
    ) -> Leaks:
        """What grows, how fast, and where it was allocated."""
        return _Question("leaks", self.path, rank, pid, device).answer(Leaks)

    def holders(
        self,
        *,
        timeout: float | None = None,
        rank: int | None = None,
        pid: int | None = None,
        device: str | None = None,
    ) -> Leaks:
        """Ask the running job what keeps its leaks alive, and wait `timeout` seconds (15)."""
        _core.search_own_run(self.path)  # A job that asks itself makes no step while it waits.
        return _Question("holders", self.path, rank, pid, device).answer(Leaks, timeout)

    def oom(
        self, *, rank: int | None = None, pid: int | None = None, device: str | None = None
    ) -> OutOfMemory:
        """Why an allocation failed, and what a killed process held."""
        return _Question("oom", self.path, rank, pid, device).answer(OutOfMemory)

    def waste(
        self, *, rank: int | None = None, pid: int | None = None, device: str | None = None
    ) -> Waste:
        """Memory held earlier or longer than it is used. It needs `events=["access"]`."""
        return _Question("waste", self.path, rank, pid, device).answer(Waste)

    def compare(
        self,
        other: "Run | str | os.PathLike[str]",
        *,
        rank: int | None = None,
        device: str | None = None,
    ) -> Comparison:
        """What changed from this run to `other`, by line and by operator."""
        return _Question("compare", self.path, rank, None, device, other).answer(Comparison)

    def check(
        self,
        *,
        max_peak: int | str | None = None,
        no_leaks: bool = False,
        baseline: "Run | str | os.PathLike[str] | None" = None,
        max_growth: str | None = None,
        save_baseline: str | os.PathLike[str] | None = None,
        allow_incomplete: bool = False,
        rank: int | None = None,
        pid: int | None = None,
        device: str | None = None,
    ) -> Check:
        """A gate for CI. The result is false if it failed, and its `text` says why."""
        answer = _core.check(
            self.path,
            baseline.path if isinstance(baseline, Run) else baseline,
            save_baseline,
            None if max_peak is None else str(max_peak),
            None if max_growth is None else str(max_growth),
            no_leaks,
            allow_incomplete,
            False,
            *_selection(rank, pid, device),
        )
        return from_json(Check, json.loads(answer))

    def watch(
        self,
        other: "Run | str | os.PathLike[str] | None" = None,
        *,
        rank: int | None = None,
        pid: int | None = None,
        device: str | None = None,
    ) -> Watch:
        """What changed the watched tensors; with `other`, where the two runs first differ."""
        return _Question("watch", self.path, rank, pid, device, other).answer(Watch)

    def export(
        self,
        to: str,
        path: str | os.PathLike[str],
        *,
        rank: int | None = None,
        pid: int | None = None,
        device: str | None = None,
    ) -> None:
        """Write the run for another tool: "csv", "db", "perfetto", "snapshot" or "pprof"."""
        _core.export(self.path, to, path, *_selection(rank, pid, device))

    def blocks(
        self,
        *,
        live: bool = False,
        min_size: int | str = 0,
        stacks: bool = False,
        rank: int | None = None,
        pid: int | None = None,
        device: str | None = None,
    ) -> Rows[Block]:
        """Every block; with `live`, those never freed. `min_size` is bytes, or as in "1MiB"."""
        question = _Question("blocks", self.path, rank, pid, device)
        return Rows(Block, question, live=live, min_size=min_size, stacks=stacks)

    def events(
        self, *, rank: int | None = None, pid: int | None = None, device: str | None = None
    ) -> Rows[Event]:
        """Marks and ranges; and operators, kernels and calls, if recorded with `events`."""
        return Rows(Event, _Question("events", self.path, rank, pid, device))


def open(path: str | os.PathLike[str] | None = None) -> Run:
    """Open a run's folder or one trace in it; by default, the current folder's newest run."""
    return Run(_core.find_run(path))
