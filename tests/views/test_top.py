"""`memscope top`, in a real terminal, against a job that runs until it is told to stop."""

import json
import os
import re
import sys

import pytest

from support import MEMSCOPE, ROOT, Recording, line_of, memscope, started, write
from terminals import on_terminal, read_all, screen_of, shown

JOB = """
    import collections, os, select, sys, threading, time, torch, memscope

    kept = []

    def train(name, values):
        for _ in range(int(name)):
            kept.append(torch.ones(values))  # @leak
            scratch = torch.ones(1 << 20)  # @scratch
            del scratch
            memscope.step()

    while request := sys.stdin.readline().split():
        if request[0] == "fork" and not os.fork():
            fixed = torch.ones(5 << 18)  # @child
            print("done", flush=True)
            os.read(os.pipe()[0], 1)
        elif request[0] == "relay":
            print("done", flush=True)
            batons, until = collections.deque(maxlen=3), time.monotonic() + 3
            def run():
                while time.monotonic() < until:
                    batons.append(torch.empty(1 << 20, dtype=torch.uint8))
            threads = [threading.Thread(target=run) for _ in range(3)]
            [t.start() for t in threads], [t.join() for t in threads], batons.clear()
        elif request[0] == "on":  # until the next request
            print("done", flush=True)
            while not select.select([0], [], [], 0.5)[0]:
                train(1, 1 << 18)
        elif request[0] != "fork":
            train(request[0], 1 << 18)
            print("done", flush=True)
"""


@pytest.fixture
def job(tmp_path):
    script = write(tmp_path / "job.py", JOB)
    command = [MEMSCOPE, "run", "-q", "-o", tmp_path / "run", sys.executable, script]
    with started(command, env={"OMP_NUM_THREADS": "1"}) as process:

        def ask(request):
            print(request, file=process.stdin, flush=True)
            assert process.stdout.readline() == "done\n"

        process.ask = ask
        yield process


def test_it_follows_a_job_through_growth_new_processes_resizes_and_its_end(job, tmp_path):
    leak, child = (f"job.py:{line_of(tmp_path / 'job.py', name)}" for name in ("leak", "child"))
    job.ask(10)
    with screen_of(tmp_path, "top", tmp_path / "run", columns=160) as screen:
        text = screen.until(" 10  running")
        row = r"cpu +10\.0 MiB +14\.0 MiB +\+1\.0+ MiB +[\d.]+ MiB +10  running  [▁-█]{20}"
        assert re.search(row, text)
        assert re.search(rf"10\.0 MiB +\+1\.0+ MiB  \S*{leak}", text)

        job.ask(30)
        assert re.search(r"40\.0 MiB +44\.0 MiB +\+1\.0+ MiB", screen.until(" 40  running"))
        job.ask("fork")
        assert child not in screen.until("Running (2 processes)")
        screen.press("Down")
        screen.until(child)

        for size in (40, 8), (1, 1), (300, 3):
            screen.resize(*size)
        screen.resize(60, 20)
        screen.until(lambda text: "state" not in text and "q quit" in text)
        screen.resize(160, 30)
        screen.press("Up")
        screen.until(leak)

        job.stdin.close()
        screen.until("exited")
        screen.press("q")
        screen.until("status 0")


def test_h_asks_the_job_what_holds_its_growth(job, tmp_path):
    job.ask(25), job.ask("on")
    with screen_of(tmp_path, "top", tmp_path / "run", columns=160) as screen:
        screen.until("h holders")
        screen.until("running")
        screen.until("will run out of memory near step")
        screen.press("h")
        assert re.search(r"held by __main__\.kept\[\d+\]", screen.until("Holders"))
        screen.press("Escape")
        assert "held by" not in screen.until("h holders")


def test_threads_that_free_each_others_blocks_leave_no_ghosts(job, tmp_path):
    job.ask(2)
    with screen_of(tmp_path, "top", tmp_path / "run") as screen:
        screen.until(" 2  running")
        job.ask("relay")
        job.ask(1)
        assert re.search(r"cpu +3\.0+ MiB", screen.until(" 3  running"))


@pytest.mark.slow
def test_a_dumb_terminal_gets_plain_tables_until_the_job_ends(job, tmp_path):
    job.ask(4)
    with on_terminal("top", tmp_path / "run", env={"TERM": "dumb"}) as (top, ours):
        first = os.read(ours, 4096).decode()
        job.ask(4)
        job.stdin.close()
        text = first + read_all(ours)
        assert top.wait() == 0
    assert text.isascii() and "\x1b" not in text
    assert text.startswith("Running") and "12.0 MiB" in text.partition("Ended")[2]


def test_an_unknown_terminal_is_told_why_and_still_gets_the_tables():
    text = shown("top", ROOT / "tests/fixtures/v1", env={"TERM": "no-such-terminal"})
    assert "try TERM=xterm" in text and "job.py:21" in text


def test_a_finished_run_agrees_with_the_reports():
    run = Recording(ROOT / "tests/fixtures/v2")
    (row,), (pool,) = (
        json.loads(memscope("top", run.path, "--json").stdout)["rows"],
        run.process["pools"],
    )
    assert (row["live_bytes"], row["peak_live_bytes"], row["steps"], row["bytes_per_step"]) == (
        pool["live_bytes_at_end"],
        pool["peak_live_bytes"],
        24,
        4096,
    )
    assert row["by_site"][0]["site"] == run.json("leaks")["leaks"][0]["site"]
