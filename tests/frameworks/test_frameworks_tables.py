"""The tables of hooks, their version keys, and the script that checks them against source."""

import importlib
import sys
import zipfile

import pytest

from memscope import _faults
from memscope.frameworks import catalog, versions
from memscope.frameworks.entries import Closes, Opens, target_of
from memscope.frameworks.msmemscope_targets import MSMEMSCOPE_TARGETS
from support import ROOT, call


@pytest.fixture(autouse=True)
def fresh_warnings(monkeypatch):
    monkeypatch.setattr(_faults, "_warned", set())


def compatible(*path):
    return catalog.find(*path, tables=[MSMEMSCOPE_TARGETS])


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("2.14.0a0", (2, 14, 0)),
        ("2.6.0rc1", (2, 6, 0)),
        ("2.6", (2, 6, 0)),
        ("11.0", (11, 0, 0)),
        ("2.10.1", (2, 10, 1)),
        ("2.13.0+cpu", (2, 13, 0)),
        ("main", (0, 0, 0)),
    ],
)
def test_versions_are_parsed(text, parsed):
    assert versions.parse(text) == parsed


@pytest.mark.parametrize(
    ("key", "matching", "others"),
    [
        ("2.14.0", ["2.14.0", "2.14", "2.14.0a0"], ["2.14.1", "2.13.0"]),
        ("2.10+", ["2.10.0", "2.14.0a0", "3"], ["2.9.9"]),
        ("2.6-2.9", ["2.6.0", "2.9.0", "2.9.99"], ["2.5.9", "2.10.0"]),
        ("*", ["0", "anything"], []),
    ],
)
def test_keys_match(key, matching, others):
    assert [each for each in matching + others if versions.matches(key, each)] == matching


def test_a_literal_key_stands_alone_and_other_matches_merge_in_order():
    def release(*entries):
        return {"c": {"decompose": list(entries)}}

    first, repeat = ("m", "", "f", [("first", 1)]), ("m", None, "f", [("second", 1)])
    other, exact = ("m", "C", "f"), ("m", "", "exact")
    table = {"x": {"1+": release(first), "*": release(repeat, other), "1.5": release(exact)}}
    assert catalog.find("x", "1.5", "c", "decompose", [table]) == [exact]
    assert catalog.find("x", "1.5.0", "c", "decompose", [table]) == [first, other, exact]


@pytest.mark.parametrize(
    ("path", "count"),
    [
        (("pytorch", "2.6.0", "fsdp1", "decompose"), 6),
        (("pytorch", "2.14.0a0", "fsdp1", "decompose"), 6),
        (("pytorch", "2.9.1", "fsdp2", "decompose"), 10),
        (("pytorch", "2.10.0", "fsdp2", "decompose"), 8),
        (("pytorch", "2.5.9", "fsdp1", "decompose"), 0),
        (("pytorch", "2.5.9", "fsdp2", "decompose"), 0),
        (("vllm_ascend", "11.0", "worker", "decompose"), 6),
        (("vllm_ascend", "11.0", "worker", "snapshot"), 6),
        (("verl", "0.7.0", "TaskRunner", "snapshot"), 5),
        (("mindspeed_llm", "0.12.1", "training", "snapshot"), 22),
        ((None, None, None, "decompose"), 24),
    ],
)
def test_the_compatibility_table_has_its_counts(path, count):
    assert len(compatible(*path)) == count


def test_a_pair_is_two_entries_with_equal_labels():
    opener, closer = (entry[3] for entry in compatible("pytorch", "2.10", "fsdp2", "decompose")[:2])
    assert (type(opener), type(closer)) == (Opens, Closes)
    assert opener == closer == [("fsdp2", 1), ("activation", 2)]


def test_ascend_has_four_windows_and_two_callbacks_and_no_target_is_both():
    entries = MSMEMSCOPE_TARGETS["vllm_ascend"]["11.0"]["worker"]["decompose"]
    assert len(set(map(target_of, entries))) == len(entries)
    assert [(e[2], getattr(e[3], "__name__", e[3])) for e in entries] == [
        ("profile_run", [("vllm", 1), ("profile", 2)]),
        ("execute_model", [("vllm", 1), ("serve", 2)]),
        ("compile_or_warm_up_model", [("vllm", 1), ("warmup", 2)]),
        ("capture_model", [("graph_pool", 3)]),
        ("load_model", "tag_model_weights"),
        ("initialize_kv_cache_tensors", "tag_kv_cache"),
    ]


def test_a_correction_replaces_the_compatible_entry():
    def labels(entries):
        return [entry[3][1][0] for entry in entries if entry[2] == "_init_flat_param_and_metadata"]

    path = "pytorch", "2.13.0", "fsdp1", "decompose"
    assert labels(compatible(*path)) == ["sharded_weight"]
    assert labels(catalog.find(*path)) == ["unsharded_weight"]


def test_the_newer_fsdp2_layout_also_gets_the_copies_that_are_called():
    entries = catalog.find("pytorch", "2.13.0", "fsdp2", "decompose")
    called = {entry[2] for entry in entries if entry[0].endswith("._fsdp_param_group")}
    assert {"foreach_all_gather", "foreach_reduce"} <= called


@pytest.mark.parametrize(
    ("path", "choices"),
    [
        (("jax", "1", "x", "decompose"), "mindspeed_llm, pytorch, verl, vllm, vllm_ascend"),
        (("pytorch", "2.5.9", "fsdp1", "decompose"), "2.10+, 2.6+, 2.6-2.9"),
        (("vllm_ascend", "99.0", "worker", "decompose"), "0.11-0.35, 11.0"),
        (("pytorch", "2.13", "fsdp3", "decompose"), "ddp, fsdp1, fsdp2"),
        (("pytorch", "2.13", "fsdp1", "snapshot"), "decompose"),
    ],
)
def test_an_unknown_name_warns_once_with_the_choices(path, choices, capsys):
    assert catalog.find(*path) == catalog.find(*path) == []
    out, err = capsys.readouterr()
    (warning,) = err.splitlines()
    assert (out, warning.split("; ")[1]) == ("", f"the choices are {choices}")


def test_every_pytorch_target_exists_in_this_pytorch():
    for module, owner, function in map(target_of, catalog.find("pytorch", None, None, "decompose")):
        holder = importlib.import_module(module)
        assert callable(getattr(getattr(holder, owner) if owner else holder, function))


def test_the_source_check_follows_imports_and_bases_without_running_anything(tmp_path):
    with zipfile.ZipFile(wheel := tmp_path / "verl-1-py3-none-any.whl", "w") as archive:
        archive.writestr("verl/__init__.py", "raise SystemExit(9)")
        archive.writestr("verl/base.py", "class Base:\n    async def run(self): ...")
        archive.writestr(
            "verl/trainer/main_ppo.py",
            "from ..base import Base\nclass TaskRunner(Base):\n    def add_critic_worker(): ...",
        )
        archive.writestr("verl/workers/engine_workers.py", "class TrainingWorker(ray.Actor): ...")
    command = [sys.executable, ROOT / "scripts/check_framework_targets.py", "--all", wheel]
    verdicts = dict(line.split()[::-1] for line in call(command).stdout.splitlines()[1:])
    runner = "verl.trainer.main_ppo@TaskRunner@"
    assert verdicts[f"{runner}run"] == verdicts[f"{runner}add_critic_worker"] == "found"
    assert verdicts[f"{runner}add_ref_policy_worker"] == "missing"
    assert verdicts["verl.workers.engine_workers@TrainingWorker@train_batch"] == "unsure"
    assert verdicts["verl.workers.fsdp_workers@CriticWorker@init_model"] == "absent"
    call([*command, "--strict"], status=1)
