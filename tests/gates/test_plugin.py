"""The pytest plugin, on a project of its own."""

import re
import sys

import pytest
from junitparser import JUnitXml

from support import MEMSCOPE, call, line_of, write

SUITE = """
    import asyncio, ctypes, logging, unittest, warnings
    import memscope, numpy, pytest, torch
    from hypothesis import given, settings, strategies

    MIB = 1 << 20
    kept, cache, calls = [], {}, []
    model = torch.nn.Linear(64, 64)

    def mib(count):
        return torch.empty(int(count * MIB), dtype=torch.uint8)  # @mib

    @pytest.fixture
    def data():
        return [mib(50)]

    @pytest.mark.max_peak("4MiB")
    def test_at_the_budget(data):
        mib(4)

    @pytest.mark.max_peak(4 * MIB)
    def test_over_the_budget(data):
        small = torch.empty(1, dtype=torch.uint8)
        large = torch.empty(4 * MIB, dtype=torch.uint8)  # @large

    @pytest.mark.max_peak("2MiB")
    def test_replaces_its_fixture(data):
        data.clear()
        mib(52)

    older = [mib(9)]

    def test_frees_a_global():
        older.clear()
        mib(11)

    def test_leaves_a_little_garbage():
        cycle = [mib(0.5)]
        cycle.append(cycle)

    def test_after_a_little_garbage():
        import gc
        gc.collect()
        mib(1)

    def test_leaves_garbage():
        cycle = [mib(30)]
        cycle.append(cycle)

    def test_after_garbage(data):
        import gc
        gc.collect()
        data.clear()
        mib(57)

    @pytest.mark.max_peak(0)
    @pytest.mark.no_leaks
    def test_allocates_nothing():
        pass

    @pytest.mark.max_peak("1MiB", device="cpu")
    class TestMarkedClass:
        def test_inherits(self):
            mib(2)

        @pytest.mark.max_peak("3MiB", device="cpu")
        def test_overrides(self):
            mib(2)

    @pytest.mark.max_peak("1MiB", device="cuda")
    def test_budget_of_another_device():
        mib(2)

    @pytest.mark.no_leaks
    def test_leaks():
        kept.append(torch.empty(MIB // 4, dtype=torch.uint8))  # @leak

    @pytest.mark.no_leaks
    def test_leaks_between_its_own_steps():
        kept.append(mib(1 / 256))
        for _ in range(10):
            memscope.step()

    @pytest.mark.no_leaks
    def test_leaks_arrays():
        kept.append(numpy.ones(MIB // 16))  # @arrays

    @pytest.mark.no_leaks
    def test_leaks_objects():
        kept.append([bytes(400) for _ in range(1000)])

    @pytest.mark.no_leaks
    def test_leaks_in_c():
        ctypes.CDLL(None).strdup(b"x" * (MIB // 2))

    malloc = ctypes.CDLL(None).malloc
    malloc.restype = ctypes.c_void_p

    @pytest.mark.no_leaks
    def test_leaks_through_an_older_function():
        ctypes.memset(malloc(MIB // 2), 1, MIB // 2)

    @pytest.mark.no_leaks(heap=False)
    def test_leaks_arrays_unjudged():
        kept.append(numpy.ones(MIB // 64))

    @pytest.mark.no_leaks
    def test_churns_and_fills_a_cache():
        if "table" not in cache:
            cache["table"] = [str(i) * 9 for i in range(50_000)]
        [numpy.ones(500) for _ in range(500)]

    @pytest.mark.no_leaks
    @pytest.mark.filterwarnings("always")
    def test_logs_and_warns():
        logging.warning("%s", numpy.ones(MIB // 16))
        warnings.warn(UserWarning("kept by pytest"), source=numpy.ones(MIB // 16))

    @pytest.mark.no_leaks
    def test_warms_up():
        calls.append(1)
        if len(cache) < 4:
            cache[len(cache)] = mib(1)

    def test_was_repeated():
        assert len(calls) >= 24

    @pytest.mark.no_leaks
    def test_makes_cycles():
        cycle = [mib(1)]
        cycle.append(cycle)

    @pytest.mark.no_leaks
    def test_collects_outputs_and_trains():
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        outputs = [model(torch.ones(16, 64)) for _ in range(30)]
        sum(outputs).sum().backward()
        optimizer.step()

    @pytest.mark.no_leaks
    def test_cannot_be_repeated(tmp_path):
        (tmp_path / "once").mkdir()

    @pytest.mark.max_peak(0)
    def test_fails_by_itself():
        assert mib(3) is None, "its own failure"

    @pytest.mark.max_peak("lots")
    def test_bad_size():
        pass

    @pytest.mark.max_peak("1MiB", device="cpu:0")
    def test_numbered_cpu():
        mib(2)

    @pytest.mark.max_peak("1MiB", device="npu:O")
    def test_bad_card():
        pass

    @pytest.mark.max_peak("1MiB", device="gpu")
    def test_bad_device():
        pass

    @pytest.mark.max_peak
    def test_no_size():
        pass

    @pytest.mark.no_leaks(repeats=3)
    def test_too_few_repeats():
        pass

    def test_records_by_itself(tmp_path):
        with memscope.record(tmp_path / "run") as run:
            mib(5)
        assert run.summary().processes[0].pools[0].allocated_bytes == 5 * MIB

    @pytest.mark.max_peak("1GiB")
    def test_marked_and_records(tmp_path):
        with memscope.record(tmp_path / "run"):
            pass

    @pytest.fixture
    def anyio_backend():
        return "asyncio"

    @pytest.mark.anyio
    @pytest.mark.max_peak("1MiB")
    async def test_coroutine():
        await asyncio.sleep(0)
        mib(6)

    @pytest.mark.max_peak("3MiB")
    @settings(max_examples=5, database=None, deadline=None)
    @given(strategies.integers(1, 3))
    def test_property(count):
        mib(count)

    class Classic(unittest.TestCase):
        def setUp(self):
            self.data = mib(40)

        @pytest.mark.max_peak("1MiB")
        def test_set_up_is_not_counted(self):
            mib(1)

        @pytest.mark.no_leaks
        def test_classic_leak(self):
            kept.append(mib(0.125))
"""

FAILURES = {
    "test_over_the_budget": "is 1 B over the budget of 4.00 MiB",
    "test_inherits": "max-peak on cpu",
    "test_leaks": "0.250 MiB a repeat",
    "test_leaks_between_its_own_steps": "4.0 KiB a repeat",
    "test_leaks_arrays": "no-leaks on cpu numpy",
    "test_leaks_objects": "no-leaks on cpu python",
    "test_leaks_in_c": "no-leaks on cpu native",
    "test_leaks_through_an_older_function": "no-leaks on cpu native",
    "test_cannot_be_repeated": "FileExistsError",
    "test_fails_by_itself": "its own failure",
    "test_bad_size": "'lots' is not a size",
    "test_bad_device": "'gpu' is not a device",
    "test_bad_card": "is not a device",
    "test_numbered_cpu": "over the budget",
    "test_no_size": 'For example: @pytest.mark.max_peak("200MiB")',
    "test_too_few_repeats": "from 20, not 3",
    "test_marked_and_records": "could not measure this test: the test calls memscope.record()",
    "test_coroutine": "the peak of 6.00 MiB",
    "test_classic_leak": "no-leaks on cpu",
}
STRICT = ["--strict-markers", "-W", "error::pytest.PytestAssertRewriteWarning"]
PYTEST = [sys.executable, "-m", "pytest", *STRICT]


class Session:
    def __init__(self, folder, *options, launcher=()):
        self.script = write(folder / "test_it.py", SUITE)
        (folder / "tmp").mkdir()
        command = [*launcher, *PYTEST, "--junitxml=junit.xml", "--basetemp=base", *options]
        self.output = call(command, cwd=folder, status=1, env={"TMPDIR": f"{folder}/tmp"}).stdout
        self.left_behind = list((folder / "tmp").glob("memscope*"))
        (suite,) = JUnitXml.fromfile(str(folder / "junit.xml"))
        assert suite.tests == SUITE.count("def test_"), self.output
        self.failures = {case.name: case.result[0].text for case in suite if case.result}


@pytest.fixture(scope="module")
def plain(folders):
    return Session(folders())


@pytest.fixture(scope="module")
def listed(folders):
    """With a worker of pytest-xdist, inside `memscope run`."""
    return Session(folders(), "--memscope", "-n", "1", launcher=[MEMSCOPE, "run", "-o", "run"])


@pytest.fixture(params=["plain", pytest.param("listed", marks=pytest.mark.slow)])
def session(request):
    return request.getfixturevalue(request.param)


def test_the_right_tests_fail_for_the_right_reasons(session):
    assert session.failures.keys() == FAILURES.keys(), session.output
    for name, reason in FAILURES.items():
        assert reason in session.failures[name]
    assert not session.left_behind


@pytest.mark.parametrize(
    "name, marker",
    [("test_over_the_budget", "large"), ("test_leaks", "leak"), ("test_leaks_arrays", "arrays")],
)
def test_a_failure_names_its_line_first(session, name, marker):
    first_blamed = session.failures[name].splitlines()[1]
    assert f"test_it.py:{line_of(session.script, marker)} in {name}" in first_blamed
    assert "traceback" not in session.failures[name]
    assert "no Python stack" not in session.failures[name]


def test_a_leak_names_its_holder(session):
    assert "held by test_it.kept[" in session.failures["test_leaks"]


def test_a_body_that_fails_only_when_repeated_is_told_so(session):
    assert "no_leaks repeats the body. It passed 1 time(s)." in session.output


@pytest.mark.slow
def test_peaks_are_listed_only_when_asked_for(plain, listed):
    assert "peak tensor memory" not in plain.output
    table = listed.output.split("peak tensor memory of each test")[1]
    rows = re.findall(r"^ +([\d.]+) (?:MiB|B) +\S+ +test_it.py::(\S+)$", table, re.M)
    peaks = {name: float(size) for size, name in rows}
    assert list(peaks)[0] == "test_leaves_garbage"
    assert peaks["test_leaves_garbage"] == 30
    assert peaks["test_after_garbage"] == 7
    assert (peaks["test_frees_a_global"], peaks["test_after_a_little_garbage"]) == (2, 1)
    assert peaks["test_at_the_budget"] == 4
    assert peaks["test_replaces_its_fixture"] == 2
    assert peaks["test_fails_by_itself"] == 3
    assert peaks["test_leaks"] == 0.25
    assert peaks["test_allocates_nothing"] == 0
    assert re.search("not measured +test_it.py::test_records_by_itself: the test calls", table)


def test_unused_it_imports_nothing(tmp_path):
    source = """
        import sys

        def test_it(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("memscope")
            assert not {"memscope", "torch"} & sys.modules.keys()
    """
    assert (
        "1 passed" in call([*PYTEST, write(tmp_path / "test_it.py", source)], cwd=tmp_path).stdout
    )
