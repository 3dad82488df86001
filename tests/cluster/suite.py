"""Real torchrun and real Ray across two hosts: `make test-cluster`."""

import json
import secrets
import shutil
import struct
import sys

import pytest

from hosts import ADDRESSES, two_hosts
from support import MEMSCOPE, TIMEOUT_S, Recording, call, line_of, notes_in, started, write

DDP = """
    import torch, torch.distributed as dist

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = torch.utils.data.DataLoader(torch.ones(120, 64), batch_size=4, num_workers=1)
    kept = []
    for batch in batches:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        if dist.get_rank() == 1:
            kept.append(torch.ones(4096))  # @leak
    dist.destroy_process_group()
"""

RAY = """
    import dataclasses, json, sys, time, ray, memscope

    @ray.remote
    class Trainer:
        def train(self, leaks):
            import torch
            self.kept = []
            for _ in range(30):
                if leaks:
                    self.kept.append(torch.ones(4096))  # @leak
                torch.ones(100)
                memscope.step()

    @ray.remote(num_cpus=0, resources={"far": 0.1})
    def task():
        import os, torch
        torch.ones(1 << 20)  # @task
        return os.environ["OURS"]

    folder = sys.argv[1]
    ours = {"env_vars": {"OURS": "kept"}}
    ray.init("auto", runtime_env=memscope.ray.runtime_env(folder, ours, holders=True))
    while len(ray.nodes()) < 2:
        time.sleep(0.5)
    trainers = [Trainer.options(resources={name: 0.1}).remote() for name in ("near", "far")]
    ray.get([trainer.train.remote(leaks) for trainer, leaks in zip(trainers, (False, True))])
    notes = {"variable": ray.get(task.remote())}
    for command in "summary", "leaks", "peak", "oom":
        notes[command] = dataclasses.asdict(getattr(memscope.ray.open(), command)())
    notes["before"] = len(memscope.open(folder).summary().processes)
    memscope.ray.gather()
    ray.get(trainers[1].train.remote(True))
    notes["after"] = [(p.host, p.steps) for p in memscope.ray.gather().summary().processes]
    notes["elsewhere"] = len(memscope.ray.gather(to=sys.argv[2]).summary().processes)
    print("note", json.dumps(notes))
"""


@pytest.fixture
def hosts(tmp_path):
    with two_hosts(tmp_path) as hosts:
        yield hosts


def set_wall_clock_back(trace, seconds):
    """As if its host's had been wrong: docs/reference/trace-format.md has the offsets."""
    data = bytearray(trace.read_bytes())
    struct.pack_into("<Q", data, 152, struct.unpack_from("<Q", data, 152)[0] - seconds * 10**9)
    crc = 0xFFFFFFFF
    for byte in data[64:4096]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    struct.pack_into("<I", data, 12, crc ^ 0xFFFFFFFF)
    trace.write_bytes(data)


@pytest.mark.parametrize("disk", ["shared", "local"])
def test_torchrun_on_two_hosts_is_one_run(hosts, tmp_path, disk):
    script, folder = write(tmp_path / "job.py", DDP), tmp_path / disk / "run"

    def node(number):
        options = f"--nnodes 2 --node-rank {number} --master-addr {ADDRESSES[0]}".split()
        as_first_pid = ["--no-python", "unshare", "--pid", "--fork", "--mount-proc", sys.executable]
        job = [sys.executable, "-m", "torch.distributed.run", *options, *as_first_pid, script]
        return hosts.command(number, MEMSCOPE, "run", "-q", "--append", "-o", folder, *job)

    with started(node(1)) as second:
        call(node(0))
        assert second.wait(TIMEOUT_S) == 0
    if disk == "local":
        for source in hosts.disks:
            shutil.copytree(source / "run", folder, dirs_exist_ok=True)
        for trace in folder.glob("host1-*.mstrace"):
            set_wall_clock_back(trace, 3600)

    run = Recording(folder, script)
    busy = [p for p in run.processes if any(pool["allocs"] > 20 for pool in p["pools"])]
    assert sorted((p["host"], p["rank"], p["role"], p["complete"]) for p in busy) == [
        (f"host{rank}", rank, role, True) for rank in (0, 1) for role in ("main", "worker")
    ]
    mains = [p for p in busy if p["role"] == "main"]
    assert mains[0]["pid"] == mains[1]["pid"] and mains[0]["steps"] == mains[1]["steps"] == 30
    (leak,) = run.json("leaks")["leaks"]
    assert (leak["rank"], leak["bytes_per_step"]) == (1, 16384)
    assert leak["site"]["line"] == line_of(script, "leak")
    assert run.json("leaks", "--rank", 0)["verdict"] == "none"
    assert [row["rank"] for row in run.json("top")["rows"] if row["steps"] == 30] == [0, 1]


def test_ray_on_two_hosts_with_local_disks(hosts, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    script, folder = write(tmp_path / "job.py", RAY), hosts.local / "deep/run"
    ray = (
        f"{sys.executable} -m ray.scripts.scripts start --num-cpus 1 --object-store-memory 99999999"
    )
    ray += " --disable-usage-stats --node-ip-address"
    head = f"""{ray} {ADDRESSES[0]} --head --include-dashboard false --resources '{{"near": 1}}'"""
    other = f"""{ray} {ADDRESSES[1]} --address {ADDRESSES[0]}:6379 --resources '{{"far": 1}}'"""
    driver = [sys.executable, script, folder, tmp_path / "elsewhere"]
    with started(hosts.command(1, "sh", "-c", f"until {other} --block; do sleep 1; done")):
        result = call(hosts.command(0, "sh", "-c", f'{head} && "$@"', "-", *driver))
    notes = notes_in(result.stdout)

    assert notes["variable"] == "kept"
    processes = notes["summary"]["processes"]
    steps = sorted((p["host"], p["steps"]) for p in processes)
    assert steps == [("host0", 30), ("host1", 0), ("host1", 30)]
    assert {p["ended"] for p in processes} <= {"running", "exit"}
    (leak,) = notes["leaks"]["leaks"]
    assert notes["leaks"]["verdict"] == "leak" and leak["site"]["line"] == line_of(script, "leak")
    assert leak["holder"]["path"].count(".kept[") == 1
    assert notes["peak"]["peaks"][0]["by_site"][0]["site"]["line"] == line_of(script, "task")
    assert notes["oom"]["failures"] == []

    assert (notes["before"], notes["elsewhere"]) == (1, 3)
    assert sorted(notes["after"]) == [["host0", 30], ["host1", 0], ["host1", 60]]
    gathered = hosts.disks[0] / "deep/run"
    assert {path.stat().st_mode & 0o777 for path in gathered.glob("*.mstrace*")} == {0o600}
    assert json.loads(call([MEMSCOPE, "summary", "--json", gathered]).stdout)["processes"]
