"""How large the HTML report of a very long run is, and how soon Chromium has drawn it.

The run is made here: 500 lines and 20 labels, sizes that change with each step, a leak, and one
spike that lasts a single event. Exits with 1 if a target is missed, or the spike is not drawn.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from churn import MEMSCOPE, build
from cost import Meter

MAX_PAGE_BYTES, MAX_DRAW_S = 10_000_000, 2.0
LINES, STEPS = 500, 1000
SPIKE_BYTES = 16 << 30

JOB = """
import ctypes, os, random, sys, torch, memscope
batches = ctypes.CDLL(sys.argv[1])
alloc, free = batches.batch_alloc, batches.batch_free
alloc.argtypes = free.argtypes = [ctypes.c_uint64] * 3
{layers}
def train(rank):
    assert batches.batch_connect()
    random.seed(rank)
    alloc(1 << 50, 64, 64 << 20)
    for step in range({steps}):
        size = random.randrange(32, 48) * (1 << 18) // {count} + 1
        for index, layer in enumerate(LAYERS):
            with memscope.label(f"stage{{index // 25}}"):
                layer(index << 32, size)
        alloc((1 << 51) + (step << 22), 1, 4 << 20)
        if step == {steps} // 3 and rank == {ranks} // 2:
            alloc(1 << 52, 1, {spike})
            free(1 << 52, 1, {spike})
        for index in reversed(range(len(LAYERS))):
            free(index << 32, {count}, size)
        memscope.step()
for rank in range({ranks}):
    os.environ["RANK"] = str(rank)
    if not os.fork():
        train(rank)
        os._exit(0)
    assert os.wait()[1] == 0
"""


def record(folder: Path, events: int, ranks: int) -> int:
    """Returns how many events there are."""
    steps = max(min(STEPS, events // ranks // (2 * LINES)), 1)
    count = max(events // ranks // (2 * LINES * steps), 1)
    layers = "".join(f"    lambda at, size: alloc(at, {count}, size),\n" for _ in range(LINES))
    job, library = folder / "job.py", build(folder, "batches.c")
    sizes = {"steps": steps, "count": count, "ranks": ranks, "spike": SPIKE_BYTES}
    job.write_text(JOB.format(layers=f"LAYERS = [\n{layers}]", **sizes))
    run = [MEMSCOPE, "run", "-q", "-o", str(folder / "run")]
    subprocess.run([*run, sys.executable, job, library], check=True)
    return ranks * steps * count * 2 * LINES


def draw(path: Path) -> tuple[float, float, int]:
    """Seconds from navigating to the first frame, those of the page's CPU, and the peak shown."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        drawn_ms = page.evaluate("performance.getEntriesByName('drawn')[0].startTime")
        metrics = session.send("Performance.getMetrics")["metrics"]
        (cpu_s,) = [each["value"] for each in metrics if each["name"] == "ProcessTime"]
        peaks = page.locator("#instant h3 data, #ranks li data").evaluate_all(
            "all => all.map(each => Number(each.value))"
        )
        return drawn_ms / 1000, cpu_s, max(peaks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=float, default=100e6)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="where to leave a copy of the page")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, page = Path(name), Path(name, "report.html")
        events = record(folder, int(options.events), options.ranks)
        meter = Meter(folder)
        one_pass_s = meter.run(MEMSCOPE, "summary", folder / "run").cpu_s
        cost = meter.run(MEMSCOPE, "report", folder / "run", "-o", page)
        size_bytes, (draw_s, draw_cpu_s, peak_bytes) = page.stat().st_size, draw(page)
        if options.keep:
            shutil.copy(page, options.keep)
    print(f"events   {events:,} in {options.ranks} rank(s)")
    print(f"writing  {cost.cpu_s:.1f} s of CPU ({cost.cpu_s / one_pass_s:.1f} summaries)", end=", ")
    print(f"{cost.memory_mb:.0f} MB")
    print(f"page     {size_bytes / 1e6:.2f} MB (target {MAX_PAGE_BYTES / 1e6:g})")
    print(f"drawn in {draw_s:.2f} s (target {MAX_DRAW_S:g}), with {draw_cpu_s:.2f} s of CPU")
    print(f"spike    {'shown' if peak_bytes > SPIKE_BYTES else 'MISSING'}")
    sys.exit(size_bytes >= MAX_PAGE_BYTES or draw_s >= MAX_DRAW_S or peak_bytes <= SPIKE_BYTES)


if __name__ == "__main__":
    main()
