"""The hazards of docs/internals/hazards.md that no other file covers. Most use jobs/hazards."""

import contextlib
import ctypes
import ctypes.util
import json
import mmap
import os
import re
import signal
import tempfile
import time
from functools import cache
from pathlib import Path

import pytest

import memscope as package
from support import (
    MEMSCOPE,
    ROOT,
    Recording,
    call,
    memscope,
    record,
    sizes,
    started,
    write,
)

JOBS = ROOT / "tests/jobs/hazards"
RECORDER = Path(package.__file__).with_name("libmemscope_recorder.so")
KILLED = 128 + signal.SIGKILL


def test_every_test_that_the_page_names_exists():
    rows = [line for line in (ROOT / "docs/internals/hazards.md").open() if line.startswith("| **")]
    assert len(rows) > 40
    for row in rows:
        proof = row.split(" | ")[-1]
        named = re.findall(r"`([^`]+)`", proof)
        assert named or proof.startswith("None"), row
        for name in named:
            if "." in name:
                source = (ROOT / "tests" / name).read_text()
            else:
                assert f"def test_{name}(" in source or f"TEST({name})" in source, row


@pytest.fixture(scope="module")
def build(folders):
    """Compiles a job or a library once, into one folder."""
    folder, c10 = folders(), Path(os.environ["STAND_IN_C10"])
    cc = ["cc", "-D_GNU_SOURCE", f"-I{ROOT}/src", f"-I{ROOT}/include", "-pthread", f"-L{folder}"]
    search = f"-Wl,--enable-new-dtags,--no-as-needed,-rpath,$ORIGIN:{c10.parent}"

    @cache
    def compile_as(name, source, *flags):
        kind = ["-shared", "-fPIC"] if name.endswith(".so") else ["-rdynamic"]
        call([*cc, *kind, search, "-o", folder / name, JOBS / source, *flags, c10, "-ldl", "-lrt"])
        return folder / name

    return compile_as


@pytest.fixture
def play(build, tmp_path):
    def run(driver, *scene, options=(), **how):
        program = build(driver, f"{driver}.c")
        result = memscope("run", "-q", "-o", tmp_path / "run", *options, program, *scene, **how)
        return Recording(tmp_path / "run", result=result)

    return run


def pools(process):
    return {pool["layer"]: pool for pool in process["pools"]}


def stacks(run):
    rows = map(json.loads, run.text("blocks", "--json", "--stacks").splitlines())
    return {row["size"]: [frame["function"] for frame in row["stack"]] for row in rows}


def test_what_the_recorder_links_to_and_stands_in_front_of():
    listing = call(["readelf", "-W", "--dynamic", "--segments", "--dyn-syms", RECORDER]).stdout
    needed = set(re.findall(r"NEEDED.*\[(\w+)", listing))
    assert "libc" in needed and needed <= {"libc", "libdl", "libpthread", "librt", "ld"}
    taken, given = (
        set(re.findall(rf"FUNC .* {place} (\w+)", listing)) for place in ("UND", r"\d+")
    )
    assert "madvise" in taken and {"_exit", "malloc", "free", "mmap"} <= given
    assert not taken & {"fopen", "fprintf", "pthread_create", "__tls_get_addr"}
    assert not given & {"_Znwm", "dlopen", "vfork", "fork"}
    (tls_bytes,) = re.findall(r"TLS +(?:0x\w+ +){4}(0x\w+)", listing)
    assert int(tls_bytes, 16) <= 192  # glibc keeps 512 for all libraries that are loaded late


def test_a_constructor_that_runs_before_the_recorders(build, tmp_path):
    build("libearly.so", "plugin.c", "-DEARLY")
    program = build("early", "loader.c", "-learly")
    memscope("run", "-o", tmp_path / "run", program, "load_only", "libearly.so")
    assert sizes(Recording(tmp_path / "run").blocks) == [5]


@pytest.mark.parametrize("options", [[], ["--native"]], ids=["plain", "native"])
def test_a_plugin_in_the_runpath_whose_constructor_waits_for_a_thread(build, play, options):
    if options and not hasattr(ctypes.CDLL(None), "_dl_find_object"):
        pytest.skip("before glibc 2.35, native frames need the loader's lock")
    build("libwaits.so", "plugin.c", "-DWAITS_FOR_A_THREAD")
    run = play("loader", "load_only", "libwaits.so", options=options)
    assert sizes(run.blocks) == [2, 3]
    assert not options or "on_load" in stacks(run)[3]


def test_a_library_at_an_unloaded_ones_address_has_its_own_names(build, play):
    for name in "former", "latter":
        build(f"lib{name}.so", "plugin.c", f"-DENTRY={name}", "-Wl,--build-id")
    found = stacks(play("loader", "load_one_over_another", options=["--native", "--no-heap"]))
    assert "former" in found[100] and "latter" in found[101]


def window(build, folder, scene, argument):
    call([build("loader", "loader.c"), scene, RECORDER, folder, argument])
    (trace,) = folder.glob("*.mstrace")
    return Recording(trace)


@pytest.mark.parametrize("binding", ["lazy", "now", "now -fno-plt"])
def test_a_window_patches_every_kind_of_slot(build, tmp_path, binding):
    flags = f"-Wl,-z,relro,-z,{binding} -fsemantic-interposition".split()
    library = build(f"lib{binding.replace(' ', '')}.so", ROOT / "tests/kit/c10.c", *flags)
    run = window(build, tmp_path, "open_window", library)
    (pool,) = run.process["pools"]
    assert sizes(run.blocks) == [2] and (pool["live_bytes_at_end"], pool["frees"]) == (0, 2)
    assert pool["unmatched_frees"] == 1


@pytest.mark.parametrize("listing", [1, 2, 3])
def test_a_window_opens_while_a_library_is_being_relocated(build, tmp_path, listing):
    build("libslow.so", "plugin.c", "-Wl,-z,relro,-z,now")
    assert sizes(window(build, tmp_path, "open_window_during_a_load", listing).blocks) == [2]


def test_a_pytorch_that_is_loaded_with_deepbind(tmp_path):
    source = """
        import ctypes, importlib.util, os
        home = os.path.dirname(importlib.util.find_spec("torch").origin)
        ctypes.CDLL(f"{home}/lib/libc10.so", os.RTLD_DEEPBIND)
        import torch
        torch.empty(1111)  # @tensor
    """
    (block,) = record(tmp_path, source).at("tensor")
    assert block["size"] == 4444 and block["free_ns"]


@pytest.mark.parametrize("options", [[], ["--native"]], ids=["plain", "native"])
def test_errno_a_pending_cancellation_and_the_smallest_stack(play, options):
    assert play("process", "stay_unseen", options=options).process["pools"][0]["frees"] == 100000


@pytest.mark.parametrize("how", ["clone", "syscall"])
def test_a_fork_that_runs_no_handlers(play, how):
    run = play("process", "fork_without_handlers", how)
    assert [pools(each)["own"]["allocated_bytes"] for each in run.processes] == [1] + [7777] * 20
    assert all(process["complete"] for process in run.processes)


def test_a_child_that_shares_memory_does_not_end_its_parents_trace(play):
    run = play("process", "share_memory", status=KILLED)
    assert (sizes(run.blocks), run.process["ended"]) == ([1, 2], "killed")


@pytest.mark.parametrize("how", ["execl", "execlp", "execle", "quick_exit", "killed"])
def test_rarer_endings_are_told_from_a_kill(play, how):
    run = play("process", "end_by", how, status=KILLED if how == "killed" else 0)
    assert run.process["ended"] == ("killed" if how == "killed" else "exit")


def test_a_static_program_is_named_and_its_children_are_recorded(build, tmp_path):
    source = (
        "#include <unistd.h>\nint main(int n, char **v) { return n > 1 && execv(v[1], v + 1); }"
    )
    static = tmp_path / "static"
    if call(["cc", "-static", "-o", static, write(tmp_path / "s.c", source)], status=None).stderr:
        pytest.skip("no static libc")
    assert "static" in memscope("run", "-o", tmp_path / "alone", static).stderr
    child = [build("process", "process.c"), "end_by", "quick_exit"]
    memscope("run", "-o", tmp_path / "run", static, *child)
    assert sizes(Recording(tmp_path / "run").blocks) == [1]


def test_a_setgid_program_is_named_at_once_and_never_recorded(tmp_path):
    source = """
        #include <dlfcn.h>
        #include <memscope.h>
        #include <sys/auxv.h>
        int main(int count, char **words) {
            static memscope_pool pool = MEMSCOPE_POOL("own", "cpu");
            if (!getauxval(AT_SECURE)) return 7;
            if (!dlopen(words[1], RTLD_NOW | RTLD_GLOBAL)) return 1;
            memscope_connect(&pool);
            memscope_alloc(&pool, 1, 1);
        }
    """
    program = tmp_path / "secure"
    call(["cc", f"-I{ROOT}/include", "-o", program, write(tmp_path / "s.c", source), "-ldl"])
    try:
        os.chown(program, -1, min({*os.getgroups(), 65534} - {os.getgid()}))
    except OSError:
        pytest.skip("needs a second group")
    program.chmod(0o2755)
    result = memscope("run", "-o", tmp_path / "run", program, RECORDER, status=None)
    if result.returncode == 7:
        pytest.skip("setgid has no effect here")
    assert result.returncode == 0 and not list(tmp_path.glob("run/*.mstrace"))
    assert f"{program} gains privileges" in result.stderr.splitlines()[0]


def assert_all_counted(process, handled):
    """A handler's allocation and its mark are each recorded, or counted as lost."""
    recorded = pools(process)["handler"]["allocs"] - 1 + process["marks"]
    assert process["lost_events"] > 0 and recorded + process["lost_events"] == 2 * handled
    assert not process["damaged_bytes"] and not process["complete"]


def test_a_handler_that_allocates_while_its_thread_holds_the_lock(play, tmp_path):
    run = play("mocked", "interrupt_under_the_lock", tmp_path)
    assert_all_counted(run.process, int(run.result.stdout))
    assert pools(run.process)["tensor"]["frees"] == 11 * 2000


def test_a_handler_that_allocates_in_the_middle_of_a_record(play):
    run = play("mocked", "interrupt_anywhere")
    handled, rounds = map(int, run.result.stdout.split())
    assert_all_counted(run.process, handled)
    assert pools(run.process)["own"]["frees"] == rounds


def test_threads_whose_destructors_allocate_to_the_last_round(play):
    run = play("process", "churn_threads")
    rows = run.text("blocks", "--live", "--json").splitlines()
    assert [json.loads(row)["size"] for row in rows] == [32] * 500
    assert run.process["complete"] and not run.process["pools"][0]["unmatched_frees"]


def test_threads_allocate_while_another_keeps_the_gil(build, tmp_path):
    source = f"""
        import ctypes, signal, threading
        signal.alarm(120)
        path = "{build("libturns.so", "plugin.c", "-DTAKES_TURNS")}"
        releasing, keeping = ctypes.CDLL(path), ctypes.PyDLL(path)

        def work():
            releasing.allocate_when_told()

        threading.Thread(target=work).start()
        releasing.await_arrival()
        keeping.let_others_allocate()
    """
    found = stacks(record(tmp_path, source))
    assert found[1][0] == "work" and "<module>" not in found[1] and found[2] == []


def test_pages_of_64_kib(play):
    capped = ["--max-size", "16MiB"]
    process = play(
        "mocked", "only_churn", 2000000, options=capped, env={"LARGE_PAGES": "1"}
    ).process
    assert process["complete"] and process["detail_from_step"]
    assert process["pools"][0]["frees"] == 2000000


def test_a_coarse_clock_still_orders_threads(play):
    run = play("mocked", "reuse_one_address", env={"COARSE": "1"})
    assert sizes(run.blocks) == list(range(1, 401))
    assert pools(run.process)["shared"]["peak_live_bytes"] == 400
    assert not pools(run.process)["shared"]["unmatched_frees"]


def test_estimated_times_still_order_threads(play):
    shared = pools(play("mocked", "hand_over_in_bursts").process)["shared"]
    assert shared["allocated_bytes"] == sum((1000 + own) * (own + 1) for own in range(200))
    assert (shared["unmatched_frees"], shared["frees"]) == (0, shared["allocs"] - 1)


def test_large_blocks_have_the_kernels_times_even_in_a_burst(play):
    run = play("mocked", "time_large_blocks")
    lives = [row["free_ns"] - row["alloc_ns"] for row in run.blocks if row["layer"] == "timed"]
    bounds = [map(int, line.split()) for line in run.result.stdout.splitlines()]
    pairs = zip(lives, bounds, strict=True)
    errors = sorted(max(least - life, life - most) for life, (least, most) in pairs)
    assert errors[190] < 2000  # An interrupt can fall between the clock and the ticks.


def test_a_burst_lends_its_time_to_only_a_few_small_blocks(play):
    rows = [row for row in play("mocked", "pause_after_bursts").blocks if row["layer"] == "paused"]
    for size, count in (4096, 4), (8, 48):
        lives = [row["free_ns"] - row["alloc_ns"] for row in rows if row["size"] == size]
        assert len(lives) == count and min(lives) > 1_900_000, size


def test_a_file_system_that_refuses_mappings(play):
    run = play("mocked", "refuse_mappings")
    assert "cannot map files" in run.text("summary") and not run.process["complete"]


def test_a_run_in_memory_is_warned_of():
    if "tmpfs" not in call(["stat", "-fc", "%T", "/dev/shm"], status=None).stdout:
        pytest.skip("no tmpfs at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert "lies in memory" in memscope("run", "true", cwd=folder).stderr
        assert memscope("run", "-q", "true", cwd=folder).stderr == ""


@pytest.mark.parametrize(("magic", "warned"), [(0x6969, True), (0x0BD00BD0, True), (0xEF53, False)])
def test_a_run_on_a_network_file_system_is_warned_of(tmp_path, magic, warned):
    source = f"""
        #include <sys/vfs.h>
        int statfs(const char *path, struct statfs *disk) {{ disk->f_type = {magic}; return 0; }}
    """
    call(["cc", "-shared", "-fPIC", "-o", tmp_path / "fs.so", write(tmp_path / "fs.c", source)])
    result = memscope("run", "true", cwd=tmp_path, env={"LD_PRELOAD": str(tmp_path / "fs.so")})
    assert ("network file system" in result.stderr) == warned


def cached_bytes(path):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as mapping:
        pages = ctypes.create_string_buffer(-(-len(mapping) // mmap.PAGESIZE))
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
        assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapping)), pages) == 0
    return sum(page & 1 for page in pages.raw) * mmap.PAGESIZE


def cached_bytes_of_remaining(files):
    total = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):  # A fold has removed it.
            total += cached_bytes(file)
    return total


def test_a_long_trace_leaves_the_page_cache(build, tmp_path):
    with (tmp_path / "probe").open("wb", buffering=0) as probe:
        probe.write(bytes(1 << 16))
        os.fsync(probe)
        os.posix_fadvise(probe.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes(tmp_path / "probe"):
        pytest.skip("this file system keeps its pages")
    job = [build("process", "process.c"), "write_and_wait"]
    with started([MEMSCOPE, "run", "-o", tmp_path / "run", "--max-size", "24MiB", *job]) as running:
        assert running.stdout.readline() == "ready\n"
        files, deadline = list(tmp_path.glob("run/*.mstrace*")), time.monotonic() + 60
        assert sum(file.stat().st_size for file in files) > 6 << 20
        while cached_bytes_of_remaining(files) > 2 << 20:
            assert time.monotonic() < deadline
            time.sleep(0.1)


@pytest.mark.parametrize("kind", ["plain", "subreaper"])
def test_folding_leaves_the_jobs_children_signals_and_descriptors_alone(play, kind):
    process = play("process", "be_folded", kind, options=["--max-size", "16MiB"]).process
    assert process["complete"] and process["detail_from_step"]


def test_a_thread_that_waits_for_the_watches_does_not_hold_folding_up(play):
    process = play("mocked", "starve_a_watcher", options=["--max-size", "16MiB"]).process
    assert process["complete"] and process["detail_from_step"]
    assert process["pools"][0]["live_bytes_at_end"] == 3


@pytest.mark.parametrize(
    ("name", "symbol"), [("jemalloc", "mallctl"), ("tcmalloc_minimal", "tc_malloc")]
)
def test_another_allocator_is_preloaded(play, name, symbol):
    if not (library := ctypes.util.find_library(name)):
        pytest.skip(f"no lib{name}")
    run = play("process", "hand_over_and_fork", symbol, env={"LD_PRELOAD": library})
    counts = {(p["pools"][0]["allocs"], p["pools"][0]["frees"]) for p in run.processes}
    assert counts == {(40000, 39999), (20000, 20000)}
    assert not any(p["pools"][0]["unmatched_frees"] for p in run.processes)
