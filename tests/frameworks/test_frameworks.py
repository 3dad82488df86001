"""Hooklets, patching and registration, in this process and with the recorder stood in for."""

import asyncio
import importlib
import inspect
import pickle
import signal
import sys

import pytest

from memscope import _core, _faults, frameworks, levels
from memscope.frameworks import Closes, ClosesAll, Defaults, Opens, automatic, hooklets
from memscope.frameworks.entries import Target
from support import write

LABELS = [("c", levels.COMPONENT), ("p", levels.PROCESS)]
TARGET = Target("m", "C", "f")

SOURCE = '''
    from memscope import levels

    def owner():
        return "@".join(filter(None, levels.current()))

    def run(action=owner, *args, **kwargs):
        """Doc."""
        return action(*args, **kwargs)

    run.remote = True

    def begin(action=owner):
        return action()

    def end():
        return owner()

    def finish():
        return owner()

    class Mixin:
        def allocate(self):
            return owner()

    class Gather(Mixin):
        class Inner:
            def method(self, value):
                return owner(), value

        builtin = len

        @staticmethod
        def static(value):
            return owner(), value

        @classmethod
        def of_class(kind):
            return owner(), kind

        async def wait(self, pause):
            await pause()
            return owner()

    class Reduce(Mixin):
        pass
'''


@pytest.fixture(autouse=True)
def snapshots(monkeypatch, tmp_path, capsys):
    """Also gives each test a module `subject` to import, and checks what the test leaves."""
    write(tmp_path / "subject.py", SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("MEMSCOPE_DEBUG")
    monkeypatch.setattr(_faults, "_warned", set())
    monkeypatch.setattr(automatic, "_labels_are_manual", False)
    monkeypatch.setattr(_core, "is_recording", lambda: True)
    monkeypatch.setattr(_core, "snapshot", (taken := []).append)
    yield taken
    frameworks.cleanup_framework_hooks()
    sys.modules.pop("subject", None)
    assert not any(levels.current())
    assert capsys.readouterr() == ("", "")


@pytest.fixture
def subject():
    return importlib.import_module("subject")


@pytest.fixture
def moves(monkeypatch):
    seen = []
    monkeypatch.setattr(levels, "push", lambda label, _: seen.append(f"+{label}"))
    monkeypatch.setattr(levels, "pop", lambda label, _: seen.append(f"-{label}"))
    return seen


@pytest.fixture
def warning(capsys):
    def only():
        out, err = capsys.readouterr()
        (line,) = err.splitlines()
        assert not out and "Warning" in line
        return line

    return only


def hook(function, action=LABELS, owner="", **options):
    return frameworks.register([("subject", owner, function, action)], **options)


def fail(*_):
    raise ValueError("no good")


@pytest.mark.parametrize("labels", [None, [], [("a", 0)], [("x" * 128, 7), ("a@b", 1)]])
def test_valid_labels(labels):
    assert hooklets.Window(TARGET, labels).labels == (labels or [])


@pytest.mark.parametrize(
    "labels",
    [
        "vllm@weights",
        *([("a", level)] for level in (8, -1, "COMPONENT", True)),
        *([(label, 1)] for label in ("", "@a", "x" * 129, 3)),
        ["a"],
        [("a", 1, 2)],
    ],
)
def test_a_hooklet_with_invalid_labels_is_built_and_warns(labels, warning):
    assert hooklets.Window(TARGET, labels).labels == []
    assert "1 (COMPONENT)" in warning()


def test_a_fourth_item_of_another_type_skips_only_that_entry(warning):
    added = frameworks.register([("subject", "", "run", 42), ("subject", "C", "end", LABELS)])
    assert added.identifiers == ["subject@C@end"]
    assert "type int" in warning()


@pytest.mark.parametrize("entry", ["abc", ("subject", "run"), ("subject", 1, "run"), None])
def test_a_malformed_entry_is_skipped(entry, warning):
    assert frameworks.register([entry]).identifiers == []
    assert "an entry is (module" in warning()


def test_an_unknown_hook_type_registers_nothing(warning):
    assert hook("run", hook_type="trace").identifiers == []
    assert warning().endswith("decompose, snapshot")


def test_the_identifier_of_a_plain_function_has_an_empty_middle():
    assert hook("run").identifiers == ["subject@@run"]


def test_arguments_and_result_pass_unchanged(subject):
    hook("run")
    hook("run", lambda *_, **__: "ignored")
    a, b = object(), object()
    assert subject.run(lambda *args, **kwargs: (args, kwargs), a, key=b) == ((a,), {"key": b})


def test_a_window_pushes_and_pops_in_the_same_order_and_nesting_forwards_all(subject, moves):
    hook("run")
    subject.run(subject.run, lambda: moves.append("call"))
    assert moves == ["+c", "+p", "+c", "+p", "call", "-c", "-p", "-c", "-p"]


def test_a_post_with_no_pre_still_pops(moves):
    hooklets.Window(TARGET, LABELS).after(None, None, (), {})
    assert moves == ["-c", "-p"]


@pytest.mark.parametrize("labels", [None, []])
def test_a_window_with_no_labels_does_nothing(subject, moves, labels):
    hook("run", labels)
    assert (subject.run(), moves) == ("", [])


def test_defaults_fill_only_empty_levels(subject):
    hook("run", [("outer", levels.PROCESS)])
    hook("end", Defaults(LABELS))
    assert (subject.end(), subject.run(subject.end)) == ("c@p", "c@outer")


def test_a_callback_runs_after_with_result_and_arguments_and_pushes_nothing(subject, moves):
    calls = []
    hook("method", lambda *args, **kwargs: calls.append((args, kwargs)), "Gather.Inner")
    instance = subject.Gather.Inner()
    assert instance.method(value=1) == ("", 1)
    assert (calls, moves) == ([((("", 1), instance), {"value": 1})], [])


def test_a_callback_that_raises_warns_once(subject, warning):
    hook("run")
    hook("run", fail)
    assert subject.run() == subject.run() == "c@p"
    assert "subject@@run failed (ValueError: no good)" in warning()


def test_a_callback_is_not_run_when_the_target_raises(subject):
    calls = []
    hook("run", lambda *args: calls.append(args))
    with pytest.raises(ValueError):
        subject.run(fail)
    assert calls == []


@pytest.mark.parametrize("kind", [TimeoutError, KeyboardInterrupt])
def test_an_exception_from_a_signal_handler_reaches_the_job(subject, kind):
    def handler(number, frame):
        raise kind

    hook("run")
    hook("run", lambda *_: signal.raise_signal(signal.SIGUSR1))
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(kind):
            subject.run()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert subject.owner() == ""


def test_a_snapshot_hook_takes_two_and_no_labels_even_if_the_target_raises(subject, snapshots):
    hook("run", hook_type="snapshot")
    assert subject.run() == ""
    with pytest.raises(ValueError):
        subject.run(fail)
    assert snapshots == ["subject@@run@Start", "subject@@run@End"] * 2


def test_a_paired_window_stays_open_between_its_functions(subject):
    hook("begin", Opens(LABELS))
    hook("end", Closes(LABELS))
    seen = [subject.begin(), subject.owner(), subject.end(), subject.owner(), subject.end()]
    assert seen == ["c@p", "c@p", "c@p", "", ""]


def test_an_unbalanced_pair_is_forced_shut_after_the_final_function(subject):
    hook("begin", Opens(LABELS))
    hook("end", Closes(LABELS))
    hook("finish", ClosesAll(LABELS))
    for step in [subject.begin] * 4 + [subject.end] * 2:
        step()
    assert (subject.finish(), subject.owner()) == ("c@p", "")


def test_a_stray_close_leaves_a_plain_window_alone(subject):
    hook("run")
    hook("end", Closes(LABELS))
    assert subject.run(lambda: (subject.end(), subject.owner())) == ("c@p", "c@p")


def test_removal_shuts_an_open_pair(subject):
    with hook("begin", Opens(LABELS)):
        assert subject.begin() == "c@p"
    assert subject.owner() == ""


@pytest.mark.parametrize("action", [LABELS, Opens(LABELS)])
def test_a_label_comes_off_when_the_target_raises(subject, action):
    hook("begin", action)
    with pytest.raises(ValueError, match="no good"):
        subject.begin(fail)
    assert subject.owner() == ""


def test_registering_imports_nothing_and_the_module_is_patched_when_it_comes():
    hook("run")
    assert importlib.util.find_spec("subject") and "subject" not in sys.modules
    from subject import run

    assert run() == "c@p"


def test_a_hook_removed_before_the_import_leaves_no_trace():
    finders = list(sys.meta_path)
    hook("run").remove()
    assert sys.meta_path == finders
    assert not hasattr(importlib.import_module("subject").run, "__wrapped__")


def test_missing_targets_are_skipped_silently(subject):
    missing = [("nowhere", "", "f"), ("subject", "No.Such", "f"), ("subject", "Gather", "absent")]
    frameworks.register([(*target, LABELS) for target in [*missing, ("subject", "", "run")]])
    assert subject.run() == "c@p"
    with pytest.raises(ModuleNotFoundError, match="nowhere"):
        importlib.import_module("nowhere")


def test_a_target_that_cannot_be_patched_does_not_stop_the_rest(subject, warning):
    frameworks.register([("builtins", "int", "bit_length", LABELS), ("subject", "", "run", LABELS)])
    assert subject.run() == "c@p"
    assert "hooking builtins@int@bit_length failed" in warning()


def test_hooks_share_one_wrapper_and_run_by_priority(subject, moves):
    original = subject.run
    added = [hook("run", [("b", 1)]), hook("run", [("c", 1)], priority=101)]
    added.append(hook("run", [("a", 1)], priority=99))
    subject.run()
    assert moves == ["+a", "+b", "+c", "-c", "-b", "-a"]
    for registration in added:
        assert subject.run.__wrapped__ is original
        registration.remove()
    assert subject.run is original


def test_a_kept_wrapper_passes_calls_through_and_works_again_later(subject):
    with hook("run"):
        kept = subject.run
    assert kept() == ""
    hook("run")
    assert kept() == "c@p"


def test_removal_leaves_a_later_patch_by_someone_else(subject, moves):
    with hook("run", [("a", 1)]):
        ours = subject.run
        subject.run = theirs = lambda: ours()
    hook("run", [("b", 1)])
    subject.run()
    assert (subject.run, moves) == (theirs, ["+b", "-b"])


def test_an_inherited_method_is_patched_on_each_subclass_and_restored_by_deletion(subject):
    kinds = subject.Gather, subject.Reduce, subject.Mixin
    with hook("allocate", [("g", 3)], "Gather"), hook("allocate", [("r", 3)], "Reduce"):
        assert [kind().allocate() for kind in kinds] == ["g", "r", ""]
        assert pickle.loads(pickle.dumps(subject.Gather.allocate)) is subject.Gather.allocate
    assert ["allocate" in vars(kind) for kind in kinds] == [False, False, True]


def test_the_wrapper_keeps_name_signature_and_attributes(subject):
    signature = inspect.signature(subject.run)
    hook("run")
    assert (subject.run.__name__, subject.run.__doc__, subject.run.remote) == ("run", "Doc.", True)
    assert inspect.signature(subject.run) == signature
    assert pickle.loads(pickle.dumps(subject.run)) is subject.run


def test_static_class_and_unbound_callables_stay_what_they_are(subject):
    before = dict(vars(subject.Gather))
    names = "static", "of_class", "builtin"
    with frameworks.register([("subject", "Gather", name, LABELS) for name in names]):
        gather = subject.Gather()
        assert gather.static(1) == ("c@p", 1)
        assert gather.of_class() == ("c@p", subject.Gather)
        assert gather.builtin("ab") == 2
    assert dict(vars(subject.Gather)) == before


def test_an_async_target_is_labelled_to_its_end_and_other_tasks_are_not(subject):
    results = []
    hook("wait", owner="Gather")
    hook("wait", lambda result, *_: results.append(result), "Gather")

    async def bystander():
        return subject.owner()

    async def main():
        return await asyncio.gather(subject.Gather().wait(lambda: asyncio.sleep(0)), bystander())

    assert inspect.iscoroutinefunction(subject.Gather.wait)
    assert (asyncio.run(main()), results) == (["c@p", ""], ["c@p"])


@pytest.fixture
def ascend(monkeypatch, subject):
    """`subject`, posing as a module of vLLM-Ascend."""
    subject.NPUModelRunner = type("NPUModelRunner", (), {"profile_run": staticmethod(subject.run)})
    monkeypatch.setitem(sys.modules, "vllm_ascend.worker.model_runner_v1", subject)
    return subject.NPUModelRunner


def stop_recording(monkeypatch):
    monkeypatch.setattr(_core, "is_recording", lambda: False)
    automatic.stop()


def test_automatic_hooks_come_once_and_only_they_go(ascend, subject, moves, snapshots, monkeypatch):
    hook("end", [("mine", 1)])
    automatic.start()
    automatic.start()
    automatic.stop()  # still recording, as at the end of a window inside `memscope run`
    ascend.profile_run()
    assert (moves, snapshots) == (["+vllm", "+profile", "-vllm", "-profile"], [])
    stop_recording(monkeypatch)
    ascend.profile_run()
    subject.end()
    assert moves[4:] == ["+mine", "-mine"]


def test_registering_by_hand_twice_registers_twice_and_cleanup_removes_all(ascend, snapshots):
    frameworks.cleanup_framework_hooks()
    for _ in range(2):
        frameworks.init_framework_hooks("vllm_ascend", "11.0", "worker", "snapshot")
    automatic.start()
    assert (ascend.profile_run(), len(snapshots)) == ("vllm@profile", 4)
    frameworks.cleanup_framework_hooks()
    assert (ascend.profile_run(), len(snapshots)) == ("", 4)
    automatic.start()
    assert ascend.profile_run() == "vllm@profile"


def test_even_a_failed_manual_decompose_turns_automatic_hooks_off(ascend, warning):
    frameworks.init_framework_hooks("unknown", "1", "worker", "decompose")
    frameworks.cleanup_framework_hooks()
    automatic.start()
    assert ascend.profile_run() == ""
    assert "unknown framework" in warning()


def test_the_environment_chooses_hooks(ascend, snapshots, monkeypatch, warning):
    monkeypatch.setenv("MEMSCOPE_LABEL_HOOKS", "0")
    monkeypatch.setenv("MEMSCOPE_SNAPSHOT_HOOKS", "vllm_ascend:0.11.0:worker, verl:0.1,vllm_ascend")
    automatic.start()
    assert (ascend.profile_run(), len(snapshots)) == ("", 2)
    assert "unknown verl version '0.1'" in warning()
