"""The hooks into pytest."""

import os
import shutil
import tempfile
import unittest
from collections.abc import Generator
from typing import Any

import pytest

from memscope import _core
from memscope.testing.recorded_test import RecordedTest

_PEAKS = pytest.StashKey[dict[str, int] | str]()


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        self._lists: bool = config.getoption("memscope")
        self._folder = tempfile.mkdtemp(prefix="memscope-pytest-")
        self._trials = 0
        self._peaks: dict[str, dict[str, int] | str] = {}

    # Innermost, so that other plugins find the test's own function.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        self._trials += 1
        folder = os.path.join(self._folder, str(self._trials))
        trial = RecordedTest(item, folder, self._lists)
        if not trial.is_wanted:
            return (yield)
        name = "obj" if isinstance(item, pytest.Function) else "runtest"
        body = getattr(item, name)
        setattr(item, name, trial.wrap(body))
        try:
            yield
        finally:
            setattr(item, name, body)
            if self._lists and trial.started:
                item.stash[_PEAKS] = trial.peaks()
        if not trial.finished and isinstance(getattr(item, "instance", None), unittest.TestCase):
            return  # it has kept a failure or a skip to itself
        if complaints := trial.complaints():
            pytest.fail(complaints, pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if report.when == "call" and _PEAKS in item.stash:
            report.memscope_peaks = item.stash[_PEAKS]  # pytest-xdist sends attributes along
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "memscope_peaks"):
            self._peaks[report.nodeid] = report.memscope_peaks

    def pytest_runtest_logfinish(self) -> None:
        """Clean up here, where no fixture has patched the file system."""
        shutil.rmtree(os.path.join(self._folder, str(self._trials)), ignore_errors=True)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._lists or not self._peaks:
            return
        rows = [
            (size, pool, test)
            for test, peaks in self._peaks.items()
            if not isinstance(peaks, str)
            for pool, size in (peaks or {"-": 0}).items()
        ]
        width = max((len(pool) for _, pool, _ in rows), default=0)
        terminalreporter.section("memscope: peak tensor memory of each test")
        for size, pool, test in sorted(rows, key=lambda row: (-row[0], row[2])):
            terminalreporter.line(f"{_core.show_size(size):>14}  {pool:{width}}  {test}")
        for test, reason in self._peaks.items():
            if isinstance(reason, str):
                terminalreporter.line(f"{'not measured':>14}  {'':{width}}  {test}: {reason}")

    def pytest_unconfigure(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
