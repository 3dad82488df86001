"""What a test's recording says: its peaks, what was live at a kill, and the gate's answer."""

import os
from dataclasses import dataclass
from pathlib import Path

from memscope import Run, _core
from memscope.results import Frame
from memscope.runner.tree import Test

_TOP_PROCESSES, _TOP_LINES = 4, 5


def file_of(test: Test, folder: Path, suffix: str) -> Path:
    return folder / (test.key.replace("../", "__/") + suffix)


def peaks_of(run: Run) -> dict[str, int]:
    """For each device, the highest peak of any process."""
    peaks: dict[str, int] = {}
    for process in run.summary().processes:
        for pool in process.pools:
            if pool.layer == "tensor" and pool.peak_live_bytes:
                peaks[pool.device] = max(pool.peak_live_bytes, peaks.get(pool.device, 0))
    return peaks


def _place(frame: Frame | None) -> str:
    if not frame:
        return "(no Python stack)"
    return f"{frame.file.removeprefix(os.getcwd() + '/')}:{frame.line} in {frame.function}"


def live_at_kill(run: Run) -> list[str]:
    lines = []
    killed = sorted(run.oom().killed, key=lambda moment: -moment.live_bytes)
    for moment in killed[:_TOP_PROCESSES]:
        who = f"pid {moment.pid}" if moment.rank is None else f"rank {moment.rank}"
        size = _core.show_size(moment.live_bytes)
        lines.append(f"Live at the end, in {who} on {moment.device}: {size}")
        for share in moment.by_site[:_TOP_LINES]:
            origin = "" if share.origin == share.site else f" -> {_place(share.origin)}"
            lines.append(f"{_core.show_size(share.bytes):>14}  {_place(share.site)}{origin}")
    return lines


@dataclass
class Gate:
    """The memory limits. Each test has its own baseline file, so shards can share the folder."""

    max_peak: str | None
    baseline: Path | None
    max_growth: str | None
    save_baseline: Path | None
    allow_incomplete: bool

    @property
    def is_set(self) -> bool:
        return bool(self.max_peak or self.baseline or self.save_baseline)

    def lacks_baseline(self, test: Test) -> bool:
        return bool(self.baseline and not file_of(test, self.baseline, ".json").exists())

    def complaint(self, test: Test, run: Run, has_tensors: bool) -> str:
        """Return why the test breaks a limit, or "" if it passes."""
        baseline = save = None
        if self.baseline and not self.lacks_baseline(test):
            baseline = file_of(test, self.baseline, ".json")
        if self.save_baseline:
            save = file_of(test, self.save_baseline, ".json")
            save.parent.mkdir(parents=True, exist_ok=True)
        if not (self.max_peak or baseline or save):
            return ""
        # A file need not make tensors, unless its baseline has some or a gap may hide them.
        excused = self.allow_incomplete or (
            not has_tensors
            and all(
                outcome.status != "inconclusive" or outcome.message.endswith(_core.NO_ALLOCATION)
                for outcome in run.check(max_peak="0", baseline=baseline).checks
            )
        )
        check = run.check(
            max_peak=self.max_peak,
            baseline=baseline,
            max_growth=self.max_growth if baseline else None,
            save_baseline=save,
            allow_incomplete=excused,
        )
        return "" if check.passed else check.text
