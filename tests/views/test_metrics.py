"""The metrics, as Prometheus's own parser, its tools, its server and TensorBoard read them."""

import json
import re
import shutil
import socket
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

import memscope as api
from support import MEMSCOPE, ROOT, Recording, call, memscope, record, started, write

MIB = 1 << 20
RULES = Path(api.__file__).with_name("alerts.yml")
FIXTURE = ROOT / "tests/fixtures/v3"
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="no Prometheus")

# It leaks up to a third of its limit, waits for a line, and then goes on until it fails.
JOB = """
import re, resource, sys, time, memscope
from kit import make, note
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (300 << 20),) * 2)
for step in range(100):
    make(1 << 20)
    time.sleep(0.002)
    memscope.step()
while "memscope/steps_to_failure/cpu" not in memscope.metrics():
    time.sleep(0.05)
note(**memscope.metrics())
sys.stdin.readline()
bytearray(1 << 30)
"""


def samples_in(text):
    parser = pytest.importorskip("prometheus_client.parser")
    return [one for family in parser.text_string_to_metric_families(text) for one in family.samples]


def value_of(text, name):
    (value,) = [one.value for one in samples_in(text) if one.name == f"memscope_{name}"]
    return value


def once(ask):
    for _ in range(600):
        with suppress(OSError):
            if answer := ask():
                return answer
        time.sleep(0.1)
    raise TimeoutError


@pytest.fixture
def job(tmp_path):
    """Its run, what memscope.metrics() gave it, and its process."""
    script = write(tmp_path / "job.py", JOB)
    command = [MEMSCOPE, "run", "-q", "-o", tmp_path / "run", sys.executable, script]
    with started(command, env={"RANK": "3"}) as process:
        yield tmp_path / "run", json.loads(process.stdout.readline()[5:]), process
        process.communicate()


def address_of(server):
    return re.search(r"http://(.*)/metrics", server.stderr.readline())[1]


def test_every_way_to_read_a_running_job(job, tmp_path):
    run, logged, process = job
    text = memscope("metrics", run).stdout
    (live,) = [one for one in samples_in(text) if one.name == "memscope_live_bytes"]
    assert (live.value, live.labels["rank"], live.labels["device"]) == (100 * MIB, "3", "cpu")
    assert value_of(text, "growth_bytes_per_step") == pytest.approx(MIB, rel=0.05)
    assert value_of(text, "steps_to_failure") == pytest.approx(200, rel=0.1)
    assert value_of(text, "time_to_failure_seconds") > 0 == value_of(text, "failures_total")
    assert logged["memscope/live_bytes/cpu"] == logged["memscope/peak_bytes/cpu"] == 100 * MIB
    assert all(re.fullmatch(r"[\w/-]+", key) and value >= 0 for key, value in logged.items())

    file = tmp_path / "job.prom"
    with (
        started([MEMSCOPE, "metrics", run, "-o", file]) as writer,
        started([MEMSCOPE, "metrics", run, "--listen", "0"]) as server,
    ):
        address = address_of(server)
        assert address.startswith("127.0.0.1:")
        # The job may record a little more before it waits, so each way is asked afresh.
        once(
            lambda: (
                samples_in(fetch(f"http://{address}/metrics").read().decode())
                == samples_in(file.read_text())
                == samples_in(memscope("metrics", run).stdout)
            )
        )
        taken = memscope("metrics", run, "--listen", address, status=2)
        assert "cannot listen" in taken.stderr
        process.stdin.write("\n")
        process.stdin.flush()
        assert writer.wait(60) == 0
    assert value_of(file.read_text(), "failures_total") == 1
    assert value_of(file.read_text(), "running_processes") == 0


def test_labels_stay_text_and_are_bounded(tmp_path):
    run = shutil.copytree(FIXTURE, tmp_path / ('a"} 1\n\\\udcff' + "é" * 100))
    text = memscope("metrics", run).stdout
    assert {one.labels["run"] for one in samples_in(text)} == {'a"} 1_\\_' + "é" * 28}
    if shutil.which("promtool"):
        call(["promtool", "check", "metrics"], text)


def test_workers_share_their_series(tmp_path):
    source = """
    import os
    from kit import make, scene
    for _ in range(20):
        scene(lambda: make(4096))
    """
    text = record(tmp_path, source).text("metrics")
    names = [(one.name, *one.labels.values()) for one in samples_in(text)]
    assert len(set(names)) == len(names) < 25
    assert value_of(text, "peak_bytes") == 4096


def test_wrong_arguments(tmp_path):
    notes = write(tmp_path / "notes.txt", "mine")
    assert str(notes) in memscope("metrics", FIXTURE, "-o", notes, status=2).stderr
    assert notes.read_text() == "mine"
    assert "takes a port" in memscope("metrics", FIXTURE, "--listen", "70000", status=2).stderr
    assert api.metrics() == {}


@pytest.mark.slow
@needs_prometheus
def test_prometheus_scrapes_a_job_and_fires_the_alert(job, tmp_path):
    call(["promtool", "check", "rules", RULES])
    call(["promtool", "check", "metrics"], memscope("metrics", job[0]).stdout)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        web = f"127.0.0.1:{spare.getsockname()[1]}"

    def firing():
        alerts = json.load(fetch(f"http://{web}/api/v1/alerts"))["data"]["alerts"]
        return {one["labels"]["alertname"]: one for one in alerts if one["state"] == "firing"}

    with started([MEMSCOPE, "metrics", job[0], "--listen", "0"]) as server:
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [
                {"job_name": "train", "static_configs": [{"targets": [address_of(server)]}]}
            ],
        }
        write(tmp_path / "prometheus.yml", json.dumps(config))
        command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        with started([*command, f"--web.listen-address={web}"], cwd=tmp_path):
            (alert,) = once(firing).values()
            assert alert["labels"]["alertname"] == "MemscopeOutOfMemorySoon"
            assert alert["annotations"]["summary"].startswith("Rank 3 of run runs out of memory")
            job[2].stdin.write("\n")
            job[2].stdin.flush()
            once(lambda: list(firing()) == ["MemscopeAllocationFailed"])


@pytest.mark.slow
def test_tensorboard_reads_the_values_back(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    source = """
    import time, memscope, torch
    from torch.utils.tensorboard import SummaryWriter
    kept = []
    with memscope.record("run"), SummaryWriter("log") as writer:
        for step in range(1, 31):
            kept.append(torch.ones(1 << 18))
            memscope.step()
            time.sleep(0.1)
            for name, value in memscope.metrics().items():
                writer.add_scalar(name, value, step)
    """
    call([sys.executable, write(tmp_path / "job.py", source)], cwd=tmp_path)
    log = events.EventAccumulator(str(tmp_path / "log")).Reload()
    values = [(one.step, one.value) for one in log.Scalars("memscope/live_bytes/cpu")]
    assert values == [(step, step * MIB) for step in range(1, 31)]
    assert log.Scalars("memscope/time_to_failure_seconds/cpu")[-1].value > 0
    assert Recording(tmp_path / "run").process["steps"] == 30
