"""memscope.label(), the label stacks and memscope.snapshot()."""

import asyncio
import inspect
import sys
import threading
import types
import weakref

import pytest

import memscope
from memscope import levels
from memscope.levels import COMPONENT, DETAIL_1, DETAIL_2, PROCESS, USER_DEFINED_1
from support import Recording, call, record, write


def owner():
    return "@".join(filter(None, levels.current()))


@pytest.fixture(autouse=True)
def no_label_is_left():
    yield
    assert owner() == ""


def test_the_constants_number_the_levels():
    names = "FRAMEWORK COMPONENT PROCESS DETAIL_1 DETAIL_2".split()
    names += [f"USER_DEFINED_{n}" for n in (1, 2, 3)]
    assert [getattr(levels, name) for name in names] == list(range(8))


def test_levels_join_in_order_whatever_the_order_of_pushing():
    pushes = [("mine", USER_DEFINED_1), ("d2", DETAIL_2), ("c", COMPONENT), ("d1", DETAIL_1)]
    for pair in pushes:
        levels.push(*pair)
    assert levels.current() == ("", "c", "", "d1", "d2", "mine", "", "")
    for pair in pushes:
        levels.pop(*pair)


def test_a_repeat_only_counts_and_does_not_move_to_the_top():
    seen = []
    for sign, label in "+a", "+b", "+a", "-a", "-b", "+b", "-a", "-b":
        (levels.push if sign == "+" else levels.pop)(label, PROCESS)
        seen.append(owner())
    assert seen == ["a", "b", "b", "b", "a", "b", "b", ""]


def test_a_level_holds_three_distinct_labels():
    for label in "abcd":
        levels.push(label, PROCESS)
    seen = []
    for label in "dcba":
        seen.append(owner())
        levels.pop(label, PROCESS)
    assert seen == ["c", "c", "b", "a"]


def test_the_user_stack_holds_three_with_repeats_and_a_dropped_label_takes_none_away():
    with memscope.label("a"), memscope.label("a"), memscope.label("b"):
        with memscope.label("a"):
            assert owner() == "a@a@b"
        assert owner() == "a@a@b"


def test_a_pop_removes_the_innermost_equal_label():
    for label in "aba":
        memscope.label(label).__enter__()
    seen = []
    for label in "aab":
        memscope.label(label).__exit__()
        seen.append(owner())
    assert seen == ["a@b", "b", ""]


def test_labels_belong_to_a_thread():
    seen = []
    with memscope.label("main"):
        thread = threading.Thread(target=memscope.label("other")(lambda: seen.append(owner())))
        thread.start()
        thread.join()
        assert (owner(), seen) == ("main", ["other"])


def test_a_decorated_function_keeps_its_face_and_loses_its_label_when_it_raises():
    def divide(a, b=0):
        """Doc."""
        return owner(), a / b

    divide.marker = 1
    labelled = memscope.label("x")(divide)
    assert (labelled.__name__, labelled.__doc__, labelled.marker) == ("divide", "Doc.", 1)
    assert inspect.signature(labelled) == inspect.signature(divide)
    assert labelled(4, b=2) == ("x", 2)
    with pytest.raises(ZeroDivisionError):
        labelled(1)


def test_static_and_class_methods_can_be_decorated():
    class Holder:
        static = memscope.label("s")(staticmethod(owner))
        of_class = memscope.label("c")(classmethod(lambda kind: (kind, owner())))

    assert (Holder().static(), Holder().of_class()) == ("s", (Holder, "c"))


def test_a_generator_has_its_labels_only_while_it_runs():
    seen = []

    @memscope.label("outer")
    def generate():
        with memscope.label("inner"):
            seen.append((yield owner()))
            try:
                yield owner()
            except KeyError:
                yield f"{owner()} caught"
        return owner()

    assert inspect.isgeneratorfunction(generate)
    steps = generate()
    assert (next(steps), owner()) == ("outer@inner", "")
    with memscope.label("caller"):
        assert (steps.send(1), owner()) == ("caller@outer@inner", "caller")
    assert steps.throw(KeyError()) == "outer@inner caught"
    with pytest.raises(StopIteration, match="^outer$"):
        next(steps)
    assert seen == [1]


def test_a_generator_is_closed_under_its_label_and_keeps_nothing_alive():
    class Thing:
        pass

    seen = []

    @memscope.label("x")
    def generate():
        try:
            yield Thing()
        finally:
            seen.append(owner())

    steps = generate()
    yielded = weakref.ref(next(steps))
    assert yielded() is None
    steps.close()
    assert seen == ["x"]


def test_tasks_do_not_see_each_others_labels():
    async def work():
        seen = [owner()]
        with memscope.label("inner"):
            await asyncio.sleep(0)
            seen.append(owner())
        return seen

    async def bystander():
        return owner()

    @memscope.label("old")
    @types.coroutine
    def old_style():
        yield
        return owner()

    async def main():
        a, b = (memscope.label(name)(work) for name in "ab")
        assert inspect.iscoroutinefunction(a)
        return *await asyncio.gather(a(), b(), bystander()), await old_style()

    assert asyncio.run(main()) == (["a", "a@inner"], ["b", "b@inner"], "", "old")


def test_a_cancelled_task_cleans_up_under_its_label():
    seen = []

    @memscope.label("x")
    async def wait():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            seen.append(owner())
            raise

    async def main():
        task = asyncio.create_task(wait())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert (asyncio.run(main()), seen) == (True, ["x"])


def test_an_async_generator_has_its_label_only_while_it_runs(caplog):
    seen, unfinished = [], []

    @memscope.label("x")
    async def stream():
        try:
            await asyncio.sleep(0)
            sent = yield owner()
            yield sent
        except KeyError:
            yield "caught"
        finally:
            await asyncio.sleep(0)
            seen.append(owner())

    async def main():
        assert [(item, owner()) async for item in stream()] == [("x", ""), (None, "")]
        unfinished.append(items := stream())  # for the event loop to close
        return await anext(items), await items.asend(1), await items.athrow(KeyError())

    assert inspect.isasyncgenfunction(stream)
    assert asyncio.run(main()) == ("x", 1, "caught")
    assert (seen, caplog.text) == (["x", "x"], "")


def test_outside_a_recording_nothing_shows_and_pytorch_is_not_imported(tmp_path):
    source = """
        import sys, memscope
        from memscope import frameworks, levels

        with memscope.label("a"), memscope.label("@bad"), memscope.label(None):
            memscope.label("b")(memscope.snapshot)(name="c")
            memscope.label(object(), "d")
            levels.pop("never pushed", levels.PROCESS)
        frameworks.enable_snapshots("vllm")
        print(sorted({"torch", "vllm", "wrapt"} & set(sys.modules)))
    """
    result = call([sys.executable, "-c", inspect.cleandoc(source)], cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("[]\n", "")
    assert not list(tmp_path.iterdir())


JOB = """
    import memscope
    from memscope import levels

    @memscope.label("early")
    def early(x):
        return x.sin() + 1

    import torch
    from kit import note, scene
    from torch import distributed
    from torch.distributed.tensor import DTensor, Replicate, init_device_mesh

    def block(size):
        return torch.empty(size, dtype=torch.uint8)

    with memscope.label("outer"):
        kept = [block(1_000_001)]
        with memscope.label("tab\\there"):
            block(1002)

        @scene
        def child():
            block(1003)

    block(1004)
    levels.push("component", levels.COMPONENT)
    with memscope.label("replaced"), memscope.label("stays"):
        kept.append(block(2_000_005))
    levels.pop("component", levels.COMPONENT)
    memscope.label(kept[-1][100:], "by view")
    memscope.label("name first", first := block(1006))
    levels.label_address((raw := block(1007)).data_ptr(), [("a", 1), ("b", 4)])
    memscope.label(torch.empty(3, device="meta"), "nothing there")
    memscope.snapshot(name="loaded")
    memscope.snapshot()

    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    spread = DTensor.from_local(block(1008), init_device_mesh("cpu", (1,)), [Replicate()])
    memscope.label(spread, "dtensor")
    distributed.destroy_process_group()

    for _ in range(2):
        with memscope.label("@bad"), memscope.label("x" * 129), memscope.label("good"):
            block(1009)
        memscope.label([], "no tensor")
        levels.pop("never pushed", levels.PROCESS)
    note(pid=__import__("os").getpid())
"""


@pytest.fixture(scope="module")
def run(folders):
    whole = record(folders(), JOB, env={"GLOO_SOCKET_IFNAME": "lo"})
    return whole.of(whole.notes["pid"])


def owners(run):
    return {block["size"]: block["owner"] for block in run.blocks}


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (1_000_001, "outer"),
        (1002, r"outer@tab\there"),
        (1004, None),
        (2_000_005, "component@by view@stays"),
        (1006, "name first"),
        (1007, "a@b"),
        (1008, "dtensor"),
        (1009, "good"),
    ],
)
def test_a_block_has_its_owner(run, size, expected):
    assert owners(run)[size] == expected


def test_labels_survive_a_fork(run):
    assert owners(run.scene("child"))[1003] == "outer"


def test_the_peak_is_split_by_owner(run):
    (peak,) = run.json("peak")["peaks"]
    assert peak["by_owner"]["outer"] == 1_000_001
    assert peak["by_owner"]["component@by view@stays"] == 2_000_005
    assert sum(peak["by_owner"].values()) == peak["live_bytes"]
    assert "by view" in run.text("peak")


def test_snapshots_are_listed_with_the_live_bytes(run):
    loaded, unnamed = run.process["snapshots"]
    assert (loaded["name"], unnamed["name"]) == ("loaded", "Memory Snapshot")
    assert loaded["pools"][0]["live_bytes"] == 1_000_001 + 2_000_005 + 1006 + 1007
    assert loaded["resident_bytes"] > 0


def test_each_misuse_warns_once_with_the_choices(run):
    warnings = [line for line in run.result.stderr.splitlines() if "memscope: Warning" in line]
    wanted = ["does not start with '@'", "1 to 128", "a tensor and a name", "it has none"]
    assert len(warnings) == len(wanted)
    assert all(text in line for text, line in zip(wanted, warnings, strict=True))
    assert all(line.startswith("note ") for line in run.result.stdout.splitlines())


COMPILED = """
    import contextlib, memscope

    def plain(x):
        return x.sin() + 1

    early = memscope.label("early")(plain)  # before PyTorch is imported

    import torch
    from kit import note
    from torch._dynamo.utils import counters

    def whole(x):
        with memscope.label("inside"):
            y = early(x) * 2
            memscope.label(y, "tensor")
            memscope.snapshot("inside")
        return memscope.label("nested")(plain)(y)

    def broken(x):
        x = x.cos()
        torch._dynamo.graph_break()
        return x + 1

    def around_break(x):
        with memscope.label("inside"):
            x = x.cos()
            torch._dynamo.graph_break()
            return x + 1

    labelled = memscope.label("labelled")(broken)

    def measure(function, **options):
        torch._dynamo.reset()
        counters.clear()
        compiled = torch.compile(function, backend="aot_eager", **options)
        for _ in range(2):
            total = compiled(torch.ones(777)).sum().item()
            with memscope.label("between"):
                import colorsys  # a change of sys.modules must not fail a guard
        return total, counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())

    def cases():
        return {
            "whole": [measure(whole, fullgraph=True), measure(lambda x: plain(plain(x) * 2))],
            "outermost": [measure(early, fullgraph=True), measure(plain)],
            "around_break": [measure(around_break), measure(broken)],
            "called": [measure(lambda x: labelled(x * 2)), measure(lambda x: broken(x * 2))],
        }

    note(outside=cases())
    with memscope.label("before"):
        with memscope.record("run"):
            torch.empty(1001, dtype=torch.uint8)
            note(inside=cases())
    with memscope.record("second"):
        torch.empty(1001, dtype=torch.uint8)
"""


@pytest.fixture(scope="module")
def compiled(folders):
    folder = folders()
    script = write(folder / "job.py", COMPILED)
    return Recording(folder / "run", script, call([sys.executable, script], cwd=folder))


@pytest.mark.slow
@pytest.mark.parametrize("where", ["outside", "inside"])
@pytest.mark.parametrize("case", ["whole", "outermost", "around_break", "called"])
def test_labels_change_neither_graphs_nor_breaks(compiled, where, case):
    labelled, plain = compiled.notes[where][case]
    assert labelled == plain


def test_a_label_around_a_compiled_function_applies_to_its_graph(compiled):
    assert "before@early" in {b["owner"] for b in compiled.blocks if b["size"] == 777 * 4}


def test_a_label_entered_before_record_counts_until_it_is_left(compiled):
    assert owners(compiled)[1001] == "before"
    assert owners(Recording(compiled.path.with_name("second")))[1001] is None


def test_a_block_around_an_await_labels_only_its_task_and_that_tasks_children(tmp_path):
    source = """
    import asyncio, memscope
    from kit import make

    async def child(size):
        make(size)

    async def request(name, size):
        with memscope.label(name):
            await asyncio.sleep(0)
            make(size)
            await asyncio.create_task(child(size + 1))
        make(size + 2)

    async def bystander():
        for size in range(30, 34):
            make(size)
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(request("a", 10), request("b", 20), bystander())

    with memscope.label("server"):
        asyncio.run(main())
    make(40)
    """
    assert {block["size"]: block["owner"] or "" for block in record(tmp_path, source).blocks} == {
        **dict.fromkeys([10, 11], "server@a"),
        **dict.fromkeys([20, 21], "server@b"),
        **dict.fromkeys([12, 22, 30, 31, 32, 33], "server"),
        40: "",
    }
