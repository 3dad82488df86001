"""Labelling the storages behind a framework's tensors. PyTorch is imported on first use."""

from collections.abc import Iterable

from memscope import _core, levels
from memscope.frameworks.entries import Labels


def label(values: Iterable[object], labels: Labels, done: set[int] | None = None) -> None:
    """Label each storage once; `done` carries that across calls. Containers are looked into."""
    from memscope.hooks import tensors

    done = set() if done is None else done
    with tensors.quietly():
        for part in tensors.parts(values):
            if (address := tensors.address_of(part)) and address not in done:
                done.add(address)
                size = tensors.hand_mapped_bytes(part)
                # Clear the phase's label: this memory outlives the phase that allocated it.
                _core.label_block(address, levels.PROCESS, "", size)
                levels.label_address(address, labels, size)


def count_as_weights(values: Iterable[object]) -> None:
    from memscope.hooks import tensors

    with tensors.quietly():
        tensors.tag_weights(values)


def count_as_gradients(values: Iterable[object]) -> None:
    from memscope.hooks import tensors

    with tensors.quietly():
        _core.tag_storages(list(values), _core.GRADIENT)
