"""Whether a peak lies in set-up, training, evaluation, inference or saving."""

import re

import pytest

import memscope
from support import ROOT, record

SOURCE = (ROOT / "tests/jobs/stages.py").read_text()


@pytest.fixture(scope="module")
def job(folders):
    return record(folders(), SOURCE)


@pytest.mark.slow
@pytest.mark.parametrize("scene", re.findall(r"@scene\ndef (\w+)", SOURCE))
def test_the_stage_of_the_peak(job, scene):
    (peak,) = job.scene(scene).json("peak")["peaks"]
    assert (peak["stage"] or "unknown") == scene.split("_")[0]


@pytest.mark.slow
def test_text_and_python_give_the_stage(job):
    run = job.scene("evaluation_with_gradients")
    text = run.text("peak")
    assert "on cpu in step 7, during evaluation" in text
    assert "torch.no_grad()" in text and "checkpointing" not in text
    assert "during set-up" in job.scene("setup_reads_data").text("peak")
    pid = job.notes["saving_a_copy"]["pid"]
    peaks = memscope.open(job.path).peak().peaks
    assert [peak.stage for peak in peaks if peak.pid == pid] == ["saving"]


TRAINER = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from kit import scene

config = GPT2Config(vocab_size=2000, n_positions=32, n_embd=32, n_layer=1, n_head=2,
                    bos_token_id=0, eos_token_id=0)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(2000, (120, 32)).tolist()]

def trainer(preprocess=None, **options):
    arguments = TrainingArguments(
        "out", max_steps=4, per_device_train_batch_size=4, per_device_eval_batch_size=4,
        eval_strategy="steps", eval_steps=2, save_strategy="no", report_to=[], use_cpu=True,
        disable_tqdm=True, **options)
    return Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows, eval_dataset=rows,
                   compute_metrics=lambda result, compute_result=True: {},
                   preprocess_logits_for_metrics=preprocess)

@scene
def gathers(): trainer().train()
@scene
def lists(): trainer(eval_do_concat_batches=False).train()
@scene
def predicts(): trainer().predict(rows)
@scene
def preprocesses(): trainer(lambda logits, labels: logits.argmax(-1)).train()
@scene
def by_batch(): trainer(batch_eval_metrics=True).train()
"""
LOGITS_BYTES = 120 * 32 * 2000 * 4


@pytest.mark.slow
def test_the_trainers_gathered_logits_get_remedies_that_work(tmp_path):
    job = record(tmp_path, TRAINER, env={"HF_HUB_OFFLINE": "1"})
    for scene in "gathers", "lists", "predicts":
        (peak,) = job.scene(scene).json("peak")["peaks"]
        assert peak["stage"] == "evaluation" and peak["live_bytes"] > LOGITS_BYTES
        text = job.scene(scene).text("peak")
        assert "preprocess_logits_for_metrics" in text and "eval_accumulation_steps" not in text
        assert ("batch_eval_metrics" in text) == (scene != "predicts")
    for scene in "preprocesses", "by_batch":
        (peak,) = job.scene(scene).json("peak")["peaks"]
        assert peak["live_bytes"] < LOGITS_BYTES / 3
        assert "preprocess_logits_for_metrics" not in job.scene(scene).text("peak")
