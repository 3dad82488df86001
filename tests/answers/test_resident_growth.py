"""Real processes whose resident memory grows outside any line's blocks, and their healthy twins."""

import sys
from pathlib import Path

import pytest

from support import Recording, line_of, memscope, record

JOB = Path(__file__).parents[1] / "jobs" / "resident_growth.py"
MIB = 2**20


def leaks_of(folder, scene, *options, steps=40):
    memscope("run", "-q", *options, "-o", folder / "run", sys.executable, JOB, scene, steps)
    return Recording(folder / "run").json("leaks")


def only(answer, memory):
    (leak,) = (leak for leak in answer["leaks"] if leak["memory"] == memory)
    return leak


@pytest.mark.parametrize(
    "scene",
    [
        "forked_servers",
        pytest.param("spawned_servers", marks=pytest.mark.slow),
        pytest.param("servers_of_a_fork_server", marks=pytest.mark.slow),
    ],
)
def test_processes_that_stay_are_named_by_their_largest_line(tmp_path, scene):
    leak = only(leaks_of(tmp_path, scene), "processes")
    assert leak["site"]["line"] == line_of(JOB, "serves")
    assert 0.7 * MIB < leak["bytes_per_step"] < 4 * MIB  # 4 MiB and a Python, every five steps


def test_steps_too_short_to_pay_for_readings_still_get_enough(tmp_path):
    assert only(leaks_of(tmp_path, "forked_servers", steps=12_000), "processes")["blocks"] == 8


def test_idle_servers_count_in_the_whole_job_and_replaced_ones_do_not(tmp_path):
    at_once = {"forked_servers": 9, "replaced_servers": 2, "killed_servers_and_then_others": 4}
    for scene, processes in at_once.items():
        leaks_of(tmp_path / scene, scene)
        text = Recording(tmp_path / scene / "run").text("resident")
        assert f"in {processes} processes at once" in text


def test_a_fork_that_leaves_no_trace_is_not_charged_with_its_parents_memory(tmp_path):
    leak = only(leaks_of(tmp_path, "idle_forks_of_a_large_process"), "processes")
    assert leak["live_bytes"] / leak["blocks"] < 10 * MIB
    report = memscope("check", "--no-leaks", tmp_path / "run", status=1).stdout
    assert "fix: stop and join each one" in report


def test_programs_that_leave_no_trace_are_counted_too(tmp_path):
    assert only(leaks_of(tmp_path, "other_programs"), "processes")["blocks"] == 8


def test_threads_that_stay_are_named_and_their_memory_counts_once(tmp_path):
    answer = leaks_of(tmp_path, "threads")
    assert only(answer, "processes")["site"]["line"] == line_of(JOB, "holds")
    rate = sum(leak["bytes_per_step"] for leak in answer["leaks"])
    assert rate == pytest.approx(MIB / 5, rel=0.25)
    assert "stop storing" not in Recording(tmp_path / "run").text("leaks")


def test_a_forked_reader_copies_a_page_for_each_item(tmp_path):
    answer = leaks_of(tmp_path, "copied_list")
    assert [leak["memory"] for leak in answer["leaks"]] == ["copy_on_write"]
    assert answer["leaks"][0]["bytes_per_step"] > 100 * 4096 / 2
    assert "a step of pages that forked workers copy" in memscope("top", tmp_path / "run").stdout


def test_the_text_names_each_reader(tmp_path):
    pids = [leak["pid"] for leak in leaks_of(tmp_path, "list_copied_twice")["leaks"]]
    text = Recording(tmp_path / "run").text("leaks")
    assert len(pids) == 2 and all(str(pid) in text for pid in pids)


@pytest.mark.parametrize(
    "scene, options",
    [("mapped_behind_the_hooks", ()), ("heap_of_its_own", ()), ("kept_objects", ("--no-heap",))],
)
def test_growth_that_nothing_explains_is_inconclusive(tmp_path, scene, options):
    answer = leaks_of(tmp_path, scene, *options)
    assert answer["verdict"] == "inconclusive"
    assert "resident memory of pid" in answer["reason"]
    assert ("--no-heap" in answer["reason"]) == bool(options)


@pytest.mark.parametrize(
    "scene, options",
    [
        ("replaced_servers", ()),
        ("pool_that_fills", ()),
        ("copied_short_list", ()),
        ("fixed_buffer", ()),
        ("fixed_buffer", ("--no-heap",)),
        ("fixed_shared_mapping", ()),
        ("fixed_private_mapping", ()),
        ("mapped_file", ()),
    ],
)
def test_healthy_twins(tmp_path, scene, options):
    assert leaks_of(tmp_path, scene, *options)["verdict"] == "none"


@pytest.mark.slow
def test_record_follows_old_ctypes_functions_and_children_that_outlive_it(tmp_path):
    job = """
        import ctypes, memscope
        from resident_growth import MIB, forked_servers, steps

        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        with memscope.record("malloc"):
            for _ in steps():
                ctypes.memset(libc.malloc(MIB), 1, MIB)
        with memscope.record("servers"):
            forked_servers()
    """
    environment = ["env", "-u", "LD_PRELOAD", "-u", "MEMSCOPE_RUN", f"PYTHONPATH={JOB.parent}"]
    record(tmp_path, job, [*environment, sys.executable])
    leak = only(Recording(tmp_path / "malloc").json("leaks"), "native")
    assert leak["bytes_per_step"] == pytest.approx(MIB, rel=0.05)
    assert "--holders" not in Recording(tmp_path / "malloc").text("leaks")  # it would find none
    leak = only(Recording(tmp_path / "servers").json("leaks"), "processes")
    assert leak["site"]["line"] == line_of(JOB, "serves")
    assert 0.7 * MIB < leak["bytes_per_step"] < 4 * MIB


def test_advice_for_a_total_of_several_kinds_names_no_single_one(tmp_path):
    job = """
        import numpy, memscope

        kept = []
        for _ in range(40):
            kept.append(numpy.ones(2**17))
            kept.append(b"x" * (2**19 + len(kept)))
            memscope.step()
    """
    text = " ".join(record(tmp_path, job).text("leaks").split())
    assert "the rate is the sum of" in text and "stop storing these there" in text
