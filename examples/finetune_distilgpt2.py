"""Fine-tune distilgpt2 with Hugging Face's Trainer, on made-up text. Nothing here uses memscope.

    pip install transformers accelerate
    memscope run python examples/finetune_distilgpt2.py
    memscope run python examples/finetune_distilgpt2.py --leak script
    memscope run torchrun --standalone --nproc-per-node 2 examples/finetune_distilgpt2.py

At the end it prints the bytes of its weights and optimizer state, to compare with `memscope peak`.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Iterable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

MODEL = "distilbert/distilgpt2"
WORDS = "the a old quiet miller river heron crossed watched followed at dawn and then slept".split()


class Sentences(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    def __init__(self, count: int, length: int) -> None:
        choose = random.Random(0).choices
        texts = [" ".join(choose(WORDS, k=length)) for _ in range(count)]
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.rows: list[list[int]] = tokenizer(texts, truncation=True, max_length=length).input_ids

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        tokens = torch.tensor(self.rows[index])
        return {"input_ids": tokens, "labels": tokens}


def plant_leak(model: torch.nn.Module, where: str) -> None:
    """Keep something from every forward pass, as code that logs predictions often does."""
    kept = []

    def keep_probabilities(_module: object, _inputs: object, output: Any) -> None:
        kept.append(output.logits.detach().softmax(-1))

    def keep_logits(_module: object, _inputs: object, output: Any) -> None:
        kept.append(output.logits.detach())  # no copy, so the block is one that transformers made

    model.register_forward_hook(keep_probabilities if where == "script" else keep_logits)


def bytes_behind(tensors: Iterable[torch.Tensor]) -> int:
    """Tensors that share a storage, as tied weights do, count once."""
    storages = [tensor.untyped_storage() for tensor in tensors]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def main() -> None:
    parser = argparse.ArgumentParser(description="A short fine-tune of distilgpt2 on the CPU.")
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--length", type=int, default=32, help="tokens in a sentence")
    parser.add_argument("--last-block", action="store_true", help="freeze the rest: much faster")
    parser.add_argument(
        "--leak",
        choices=["script", "package"],
        help="leak blocks that this script allocates, or that transformers does",
    )
    options = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    if options.last_block:
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name.startswith("transformer.h.5."))
    if options.leak:
        plant_leak(model, options.leak)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            output_dir=folder,
            max_steps=options.steps,
            per_device_train_batch_size=options.batch_size,
            dataloader_num_workers=2,
            dataloader_pin_memory=False,
            use_cpu=True,
            ddp_find_unused_parameters=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        sentences = Sentences(4 * options.steps * options.batch_size, options.length)
        trainer = Trainer(model=model, args=arguments, train_dataset=sentences)
        trainer.train()

    assert trainer.optimizer is not None
    state = [value for entry in trainer.optimizer.state.values() for value in entry.values()]
    counted = {
        "weight": bytes_behind([*model.parameters(), *model.buffers()]),
        "optimizer_state": bytes_behind(filter(torch.is_tensor, state)),
    }
    if trainer.is_world_process_zero():
        print(json.dumps(counted))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
