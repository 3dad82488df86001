"""One allocation for each storage, however it came about, and one free when it dies."""

import itertools

import pytest

from support import record, sizes

JOB = """
import gc, threading
import numpy, safetensors.torch, torch
from kit import note, scene

@scene
def plain():
    x = torch.ones(1000)  # @factory
    note(address=x.data_ptr())
    views = x[10:], x.view(10, 100).t(), x.detach(), x.expand(3, 1000), x.numpy()  # @views
    empty = torch.empty(0), torch.empty(5, 0), torch.empty(9, device="meta")  # @empty
    foreign = torch.from_numpy(numpy.ones(100))  # @numpy
    y = x.exp()  # @operator
    x.add_(y)  # @in_place
    del x, y
    torch.empty(7)  # @views_alive
    del views
    torch.empty(7)  # @views_gone
    z = torch.empty(10)  # @small
    z.resize_(500)  # @grown
    z.resize_(5)  # @shrunk
    z.untyped_storage().resize_(0)
    torch.empty(7)  # @emptied

@scene
def refused():
    try:
        torch.empty(1 << 60, dtype=torch.uint8)  # @refused
    except RuntimeError as error:
        note(refusal=str(error))
    torch.empty(3)  # @after_refusal

@scene
def loaded():
    state = {"a": torch.ones(3000), "b": torch.ones(5000)}
    torch.save(state | {"view": state["a"][5:]}, "state.pt")
    safetensors.torch.save_file(state, "state.safetensors")
    torch.load("state.pt")  # @load
    torch.load("state.pt", mmap=True)  # @mmap
    safetensors.torch.load_file("state.safetensors")  # @safetensors
    gc.collect()  # an older torch.save leaves its storages in a cycle

def share(strategy):
    torch.multiprocessing.set_sharing_strategy(strategy)
    x = torch.ones(5000)  # @private
    x.share_memory_()  # @shared

@scene
def file_descriptor():
    share("file_descriptor")

@scene
def file_system():
    share("file_system")

@scene
def threads():
    def work(index):
        note(**{f"thread{index}": threading.get_native_id()})
        for _ in range(500):
            torch.empty(index + 1)  # @thread
    workers = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
"""


@pytest.fixture(scope="module")
def job(folders):
    return record(folders(), JOB)


def test_a_block_has_the_storages_size_and_address(job):
    (block,) = job.at("factory")
    assert (block["size"], block["addr"]) == (4000, job.notes["address"])
    assert (block["device"], block["layer"]) == ("cpu", "tensor")
    assert sizes(job.at("operator")) == [4000]


@pytest.mark.parametrize("marker", ["views", "empty", "numpy", "in_place", "shrunk"])
def test_no_new_storage_no_block(job, marker):
    assert job.scene("plain").at(marker) == []


def test_a_storage_dies_with_its_last_view(job):
    (block,), (before,), (after,) = map(job.at, ["factory", "views_alive", "views_gone"])
    assert before["alloc_ns"] < block["free_ns"] < after["alloc_ns"]


def test_a_resize_is_a_new_block_and_a_free(job):
    (small,), (grown,), (later,) = map(job.at, ["small", "grown", "emptied"])
    assert sizes([small, grown]) == [40, 2000]
    assert grown["alloc_ns"] < small["free_ns"] < grown["free_ns"] < later["alloc_ns"]


def test_a_refused_allocation_raises_and_recording_goes_on(job):
    assert "allocate" in job.notes["refusal"]
    assert sizes(job.scene("refused").blocks) == sizes(job.at("after_refusal")) == [12]


def test_load_gives_a_block_for_each_storage(job):
    assert {12000, 20000} <= set(sizes(job.at("load")))
    assert sizes(job.at("load")).count(12000) == 1


@pytest.mark.parametrize(("marker", "name"), [("mmap", "pt"), ("safetensors", "safetensors")])
def test_a_mapped_file_is_one_block(job, marker, name):
    (block,) = [block for block in job.scene("loaded").at(marker) if block["size"] > 30000]
    assert block["size"] == (job.script.parent / f"state.{name}").stat().st_size
    assert block["category"] == "mapped_file"


@pytest.mark.parametrize(("strategy", "header"), [("file_descriptor", 0), ("file_system", 64)])
def test_shared_memory_takes_the_place_of_the_private_block(job, strategy, header):
    run = job.scene(strategy)
    (private,), (shared,) = run.at("private"), run.at("shared")
    assert (shared["size"], shared["category"]) == (20000 + header, "other")
    assert shared["alloc_ns"] < private["free_ns"] < shared["free_ns"]


def test_every_thread_is_recorded(job):
    seen = sorted((block["size"], block["tid"]) for block in job.at("thread"))
    assert seen == [(4 * i + 4, job.notes[f"thread{i}"]) for i in range(4) for _ in range(500)]


def test_every_block_is_freed_once(job):
    for process in job.processes:
        (pool,) = process["pools"]
        assert pool["allocs"] == pool["frees"]
        assert (pool["unmatched_frees"], pool["live_bytes_at_end"]) == (0, 0)


def test_an_address_passed_between_threads_has_one_block_at_a_time(tmp_path):
    source = """
        import threading
        from kit import drop, make

        def work():
            for _ in range(2000):
                passed.append(make(4096))
                drop(passed.pop(0))

        passed = []
        for wave in range(3):
            threads = [threading.Thread(target=work) for _ in range(4)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
    """
    run = record(tmp_path, source, env={"MALLOC_ARENA_MAX": "1"})
    (pool,) = run.process["pools"]
    assert (pool["allocs"], pool["frees"], pool["unmatched_frees"]) == (24000, 24000, 0)
    by_address = sorted(run.blocks, key=lambda block: (block["addr"], block["id"]))
    reuses = [(a, b) for a, b in itertools.pairwise(by_address) if a["addr"] == b["addr"]]
    assert any(a["tid"] != b["tid"] for a, b in reuses)
    assert all(a["free_ns"] <= b["alloc_ns"] for a, b in reuses)
