"""One test: running its body under the recorder, and judging what was recorded."""

import functools
import gc
import inspect
import logging
import os
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import pytest

from memscope import _core, _recording
from memscope.testing.markers import budgets_of, repetitions_of
from memscope.testing.window import Window

_NO_BUDGET = 2**63


@contextmanager
def _not_kept_by_pytest(item: pytest.Item) -> Iterator[None]:
    """pytest keeps each log record and warning for its report, which would look like a leak."""
    for handler in logging.getLogger().handlers:
        if type(handler).__module__ == "_pytest.logging" and hasattr(handler, "clear"):
            handler.clear()
    reads_warnings = "recwarn" in getattr(item, "fixturenames", ())
    with nullcontext() if reads_warnings else warnings.catch_warnings(record=True):
        yield


class RecordedTest:
    def __init__(self, item: pytest.Item, folder: str, is_listed: bool) -> None:
        self._item = item
        self._budgets = budgets_of(item)
        self._repetitions = repetitions_of(item)
        self._wants_peak = is_listed or bool(self._budgets)
        self._first = Window(os.path.join(folder, "peak"))
        heap = any(rule.heap for rule in self._repetitions)
        heap = heap and not item.config.getoption("memscope_no_heap")
        self._repeated = Window(os.path.join(folder, "leaks"), heap)
        self.started = self.finished = False

    @property
    def is_wanted(self) -> bool:
        return self._wants_peak or bool(self._repetitions)

    def _repeat(self, repeats: int) -> Generator[None, None, None]:
        # Collect after each repeat, since garbage is not a leak. Freezing older objects keeps that
        # fast.
        gc.collect()
        _recording.takes_steps = False
        done = 0
        try:
            with self._repeated.recording():
                gc.freeze()  # not earlier, since opening the recording looks through the objects
                while done < repeats:
                    with _not_kept_by_pytest(self._item) if done else nullcontext():
                        yield
                    gc.collect()
                    done += 1
                    _core.want_holders(done == repeats)  # a search needs a step to follow
                    _core.step()
                gc.unfreeze()
                if self._repeated.has_leak():
                    _core.search_at_end(False)
        finally:
            _core.want_holders(False)
            _recording.takes_steps = True
            gc.unfreeze()
            if done < repeats and done + self._wants_peak:
                note = f"no_leaks repeats the body. It passed {done + self._wants_peak} time(s)."
                self._item.add_report_section("call", "memscope", note)

    def _rounds(self) -> Generator[None, None, None]:
        """The body runs at each `yield`."""
        self.started = True
        if self._wants_peak:
            with self._first.recording(counts_older_tensors=True):
                yield
        if self._repetitions:
            yield from self._repeat(max(rule.repeats for rule in self._repetitions))
        self.finished = True

    def wrap(self, body: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            with closing(self._rounds()) as rounds:
                for _ in rounds:
                    result = body(*arguments, **options)
            return result

        async def run_async(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            with closing(self._rounds()) as rounds:
                for _ in rounds:
                    result = await body(*arguments, **options)
            return result

        return functools.wraps(body)(run_async if inspect.iscoroutinefunction(body) else run)

    def peaks(self) -> dict[str, int] | str:
        """Bytes by pool, or why they are not known."""
        try:
            outcomes = self._first.check(_NO_BUDGET).checks
        except _core.Error as error:
            return str(error)
        if doubts := [outcome.message for outcome in outcomes if outcome.status != "passed"]:
            return doubts[0]
        return {
            f"{outcome.device} {outcome.layer}".removesuffix(" tensor"): outcome.peak_bytes
            for outcome in outcomes
            if outcome.peak_bytes
        }

    def complaints(self) -> str:
        try:
            checks = [
                self._first.check(rule.size_bytes, False, rule.device, rule.allow_incomplete)
                for rule in self._budgets
            ] + [
                self._repeated.check(None, True, rule.device, rule.allow_incomplete)
                for rule in self._repetitions
            ]
        except _core.Error as error:
            return f"memscope could not measure this test: {error}"
        return "".join(check.text for check in checks if not check.passed).rstrip()
