"""The hooks on malloc, new and mmap, in C programs: see jobs/hazards/heap.c for each scene."""

import ctypes.util
import os
import sys
from functools import cache
from pathlib import Path

import pytest

import memscope as package
from samples import Heap, estimate, heap_of
from support import ROOT, call, memscope, write

JOBS = ROOT / "tests/jobs/hazards"
RECORDER = Path(package.__file__).with_name("libmemscope_recorder.so")
MIB = 1 << 20
LARGE, TOO_MUCH = 16 * MIB, 1 << 60


@pytest.fixture(scope="module")
def build(folders):
    folder, c10 = folders(), Path(os.environ["STAND_IN_C10"])
    cc = ["cc", "-w", "-fno-builtin", "-D_GNU_SOURCE", f"-I{ROOT}/src", f"-I{ROOT}/include"]
    libraries = [
        f"-Wl,--no-as-needed,-rpath,{c10.parent}",
        c10,
        "-l:libstdc++.so.6",
        "-pthread",
        "-ldl",
    ]

    @cache
    def compile_as(name, source, *flags):
        kind = ["-shared", "-fPIC"] if name.endswith(".so") else []
        call([*cc, *kind, "-o", folder / name, JOBS / source, *libraries, *flags])
        return folder / name

    return compile_as


@pytest.fixture(params=["glibc", "jemalloc", "tcmalloc_minimal"])
def allocator(request):
    if request.param == "glibc":
        return ""
    return ctypes.util.find_library(request.param) or pytest.skip(f"no lib{request.param}")


@pytest.fixture
def play(build, tmp_path):
    def run(*scene, options=(), program=None, before=(), preload="", pid="*"):
        command = [*before, program or build("heap", "heap.c"), *scene]
        memscope(
            "run", "-q", "-o", tmp_path / "run", *options, *command, env={"LD_PRELOAD": preload}
        )
        return heap_of(tmp_path / "run", pid) if pid else None

    return run


def large(samples, layer="native"):
    """Which of the scene's large blocks these are."""
    return sorted(s.size - LARGE for s in samples if s.layer == layer and s.size >= LARGE)


@pytest.mark.parametrize("is_first", [False, True], ids=["after_us", "before_us"])
def test_every_function_is_sampled_once_under_any_allocator(play, allocator, is_first):
    reorder = ["sh", "-c", f'LD_PRELOAD="{allocator} $LD_PRELOAD" exec "$@"', "sh"]
    heap = play("use_every_function", **{"before": reorder} if is_first else {"preload": allocator})
    assert heap.is_sampled and large(heap.live) == [*range(12)]
    assert large(heap.all) == [*range(12), 50, 50, *range(96, 108)]
    assert large(heap.live, "tensor") == [200]
    assert not [s for s in heap.all if s.layer == "mapping"]
    found, margin = estimate([s for s in heap.live if s.size == 200])
    assert found == pytest.approx(100_000 * 200, abs=margin) and margin < found / 3


def test_no_heap_leaves_only_the_tensors(play):
    heap = play("use_every_function", options=["--no-heap"])
    assert not heap.is_sampled and [s.layer for s in heap.all] == ["tensor"] * 2


def test_estimates_stay_true_while_a_storm_widens_the_interval(play):
    heap = play("keep_amid_a_storm")
    assert {s.interval_log2 for s in heap.all if s.layer == "native"} == {*range(15, 20)}
    for size in 100, 1000, 10_000, 100_000:
        found, margin = estimate([s for s in heap.live if s.size == size])
        assert found == pytest.approx(16_000_000, abs=margin)
    churned = [s for s in heap.all if s.size == 65_000]
    assert estimate(churned)[0] == pytest.approx(160_000 * 65_000, rel=0.04)
    assert len(churned) < 60_000 and not set(churned) & set(heap.live)


def test_a_heap_of_150_gib(play):
    live = [s.size - LARGE // 2 for s in play("fill_the_table").live if s.size >= LARGE // 2]
    assert sorted(live) == [*range(0, 20_000, 1000)]


def test_mappings_are_exact_however_they_are_cut(play):
    live = [s for s in play("cut_mappings").live if s.layer == "mapping"]
    assert sorted(s.weight / MIB for s in live) == [1, 2, 3, 4, 5, 6, 7]


def test_each_failure_is_recorded_once(play, allocator):
    heap = play("fail_each_way", preload=allocator)
    expected = [("native", TOO_MUCH + i) for i in range(5)] + [("mapping", TOO_MUCH + 5)]
    assert heap.failures == [*expected, ("native", 2**64 - 1)] and large(heap.live) == [0]


def test_bad_alloc_passes_through(build, play, allocator):
    heap = play(program=build("bad_alloc", "bad_alloc.cpp"), preload=allocator)
    assert heap.failures == [("native", TOO_MUCH)] and large(heap.live) == [0]


def test_errno_is_kept(play):
    assert len(play("keep_errno").live) > 1000


def test_a_handler_frees_in_the_middle_of_the_recorder(play):
    heap = play("free_in_signals")
    assert large(heap.live) == [2] and not [s for s in heap.live if s.layer == "mapping"]
    assert large(heap.all).count(1) < 400, "no signal came inside the recorder"
    assert heap.lost == 0


def test_forking_under_threads_gives_each_child_samples_of_its_own(play, tmp_path):
    play("fork_under_threads", pid=None)
    heaps = [Heap(trace) for trace in (tmp_path / "run").glob("*.mstrace")]
    assert sorted(large(heap.live) for heap in heaps) == [[0]] + [[1]] * 6
    assert len({tuple(s.size for s in heap.live) for heap in heaps}) == 7
    assert not [s for heap in heaps for s in heap.live if s.size in (100_000, MIB)]


def test_destructors_of_threads_and_of_the_process(play):
    heap = play("end_threads_and_exit")
    assert large(heap.all) == [1] * 200 + [2, 2, 3] and large(heap.live) == [3]


@pytest.mark.parametrize("options", [[], ["--native"]], ids=["plain", "native"])
def test_libraries_allocate_under_the_loaders_lock_and_free_by_any_route(build, play, options):
    if options and not hasattr(ctypes.CDLL(None), "_dl_find_object"):
        pytest.skip("before glibc 2.35, native frames need the loader's lock")
    heap = play("load_and_unload", build("libplugin.so", "heap_plugin.c"), options=options)
    assert large(heap.all).count(0) == 5 and large(heap.live) == [4, 4, 5, 5]


def test_calls_before_the_recorders_constructor(build, play, allocator):
    program = build("early", "heap.c", build("libplugin.so", "heap_plugin.c"))
    heap = play("use_every_function", program=program, preload=allocator)
    assert large(heap.live) == [*range(12)]


def test_a_sample_inside_dlerror_does_not_call_the_loader(tmp_path):
    library = tmp_path / "libdlerror.so"
    flags = ["-shared", "-fPIC", "-fno-builtin", "-D_GNU_SOURCE"]
    call(["cc", *flags, "-o", library, JOBS / "dlerror.c", "-ldl"])
    job = f'LD_PRELOAD="$LD_PRELOAD:{library}" exec "$0" -c pass'
    memscope("run", "-o", tmp_path / "run", "sh", "-c", job, sys.executable)


def test_a_sample_inside_setenv_does_not_read_the_environment(tmp_path):
    source = """
    import ctypes
    libc = ctypes.CDLL(None)
    libc.setenv(b"FIRST", b"1", 1)
    environ = ctypes.c_void_p.in_dll(libc, "environ")
    def grow(size):
        # As setenv() does, with the old array, which glibc poisons, still in `environ`.
        libc.realloc.restype = ctypes.c_void_p
        environ.value = libc.realloc(environ, ctypes.c_size_t(size))
    grow(128 << 20)  # a sample that is worth a trace
    assert libc.getenv(b"FIRST")
    """
    job = write(tmp_path / "job.py", source)
    memscope("run", "-o", tmp_path / "run", sys.executable, job, env={"MALLOC_PERTURB_": "85"})


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_windows_open_and_close_without_a_false_leak(build, tmp_path, allocator, kind):
    program = build(f"heap{kind}", "heap.c", kind, "-fPIE" if kind == "-pie" else "-fno-PIE")
    folders, plugin = [tmp_path / "1", tmp_path / "2"], build("libplugin.so", "heap_plugin.c")
    call([program, "open_two_windows", RECORDER, *folders, plugin], env={"LD_PRELOAD": allocator})
    first, second = map(heap_of, folders)
    assert large(first.live) == [1, 2] and large(first.live, "mapping") == [LARGE]
    assert large(second.live) == [3, 4, 5, 6] and not large(second.live, "mapping")
    assert large(second.all).count(0) == 3


def test_a_program_with_its_own_malloc_gets_a_notice(build, play, tmp_path):
    own = tmp_path / "own.c"
    own.write_text("void *__libc_malloc(long); void *malloc(long n) { return __libc_malloc(n); }")
    heap = play("use_every_function", program=build("own", "heap.c", own))
    assert not heap.is_sampled and "has a malloc of its own" in heap.notices[0]
