"""The heap's samples as the recorder wrote them, replayed without the engine."""

import math
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from support import ROOT, call

TEXT, STACK, POOL, NOTICE = 1, 3, 12, 13


@cache
def lister():
    folder = tempfile.TemporaryDirectory()
    program = Path(folder.name, "list_records")
    call(["cc", "-D_GNU_SOURCE", f"-I{ROOT}/src", "-o", program, ROOT / "tests/kit/list_records.c"])
    return program, folder


class Sample(NamedTuple):
    layer: str
    address: int
    size: int
    stack: int
    interval_log2: int

    @property
    def weight(self):
        chance = -math.expm1(-self.size / 2**self.interval_log2) if self.interval_log2 else 1
        return self.size / chance


def estimate(samples):
    """The bytes that these stand for, and a margin that chance exceeds once in 500 million."""
    variance = sum(s.weight * (s.weight - s.size) for s in samples)
    return sum(s.weight for s in samples), 6 * math.sqrt(variance)


class Heap:
    """One trace. A sample at a live address, or a second free of one, fails the test."""

    def __init__(self, trace):
        header, *rows = map(str.split, call([lister()[0], trace]).stdout.splitlines())
        self.is_sampled, self.lost = header[1] == "1", int(header[2])
        defined = [(int(r[1]), int(r[2]), r[3:]) for r in rows if r[0] == "define"]
        self._texts = {
            id: bytes.fromhex("".join(body)).decode(errors="replace")
            for id, kind, body in defined
            if kind == TEXT
        }
        self._fields = {id: [*map(int, body)] for id, kind, body in defined if kind != TEXT}
        kinds = {kind: [id for id, k, _ in defined if k == kind] for kind in (POOL, NOTICE)}
        self.notices = [self._texts[self._fields[id][0]] for id in kinds[NOTICE]]
        layers = {0: "tensor"}
        layers |= {self._fields[id][0]: self._texts[self._fields[id][2]] for id in kinds[POOL]}
        self.all, self.failures, live = [], [], {}
        events = [(r[0], *map(int, r[1:])) for r in rows if r[0] != "define"]
        for kind, _, pool, value, *rest in sorted(events, key=lambda event: event[1]):
            if kind == "failure":
                self.failures.append((layers[pool], value))
            elif kind == "free":
                assert live.pop((pool, value), None) or not pool, f"{value:#x} is not live"
            else:
                assert (pool, value) not in live, f"{value:#x} is live already"
                live[pool, value] = Sample(layers[pool], value, *rest)
                self.all.append(live[pool, value])
        self.live = list(live.values())

    def frames(self, sample):
        """(file, function, line), innermost first."""
        stack, found = sample.stack, []
        while stack:
            stack, frame = self._fields[stack]
            file, function, line = self._fields[frame]
            found.append((self._texts[file], self._texts[function], line))
        return found

    def live_under(self, function):
        return [s for s in self.live if any(name == function for _, name, _ in self.frames(s))]


def heap_of(folder, pid="*"):
    (trace,) = Path(folder).glob(f"*-{pid}-0.mstrace")
    return Heap(trace)
