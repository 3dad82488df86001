"""Bringing the nodes' traces into one folder."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, BinaryIO

from memscope._core import Error, write_files
from memscope._run import Run
from memscope.ray import _nodes
from memscope.ray._environment import run_folder

_PIECE_BYTES = 16 << 20
_NODES_AT_ONCE = 8
_TRIES = 100


class _Sender:
    """Runs on a node. It opens all of a trace's files first, so that a fold cannot remove one."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._files: dict[str, BinaryIO] = {}

    def open(self, trace: str) -> list[str]:
        for _ in range(_TRIES):
            with suppress(FileNotFoundError):
                names = _nodes.files_of(self._folder, trace)
                self._files = {name: open(os.path.join(self._folder, name), "rb") for name in names}
                if names == _nodes.files_of(self._folder, trace):
                    return names
        raise Error(f"{trace}: it is gone, or changes too fast to copy; try again")

    def read(self, name: str) -> bytes:
        return self._files[name].read(_PIECE_BYTES)


def _fetch(sender: Any, trace: str, target: str) -> None:
    """An earlier copy stays until the new one has arrived whole."""
    folder, stem = os.path.split(target)
    theirs = _nodes.result_of(sender.open.remote(trace))
    names = {name: stem + name.removeprefix(trace) for name in theirs}

    def pieces(name: str) -> Iterator[bytes]:
        while piece := _nodes.result_of(sender.read.remote(name)):
            yield piece

    write_files([(os.path.join(folder, names[name]), pieces(name), 0o600, False) for name in names])
    for name in set(_nodes.files_of(folder, stem)) - set(names.values()):
        os.unlink(os.path.join(folder, name))


def _is_same_folder(folder: str, node: str, to: str) -> bool:
    """Whether the node sees in `folder` what is written to `to` here."""
    with tempfile.NamedTemporaryFile(prefix=".gather-", dir=to) as sign:
        there = os.path.join(folder, os.path.basename(sign.name))
        return bool(_nodes.result_of(_nodes.on_node(node, _is_listed).remote(there)))


def _is_listed(path: str) -> bool:
    return os.path.basename(path) in os.listdir(os.path.dirname(path))


def gather(
    folder: str | os.PathLike[str] | None = None, to: str | os.PathLike[str] | None = None
) -> Run:
    """Copy the traces in every node's `folder` into `to`, by default the same path here.

    The nodes keep theirs, and what is here already through a shared disk is not moved. The job may
    still be running, and a later call brings the copies up to date. Raises `memscope.Error`.
    """
    source = run_folder(folder)
    destination = os.path.abspath(to or source)
    shares = _nodes.share_out(source)
    owners: dict[str, bytes] = {}

    def copy_from(node: str) -> None:
        if _is_same_folder(source, node, destination):
            return
        sender = _nodes.on_node(node, _Sender).remote(source)
        for name, checksum in sorted(shares[node]):
            is_free = owners.setdefault(name, checksum) == checksum
            ours = name if is_free else f"{checksum.hex()}-{name}"
            _fetch(sender, name, os.path.join(destination, ours))
        for name in _nodes.result_of(_nodes.on_node(node, _nodes.rosters).remote(source)):
            _fetch(sender, name, os.path.join(destination, name))

    try:
        os.makedirs(destination, exist_ok=True)
        owners.update(_nodes.identities(destination).keys())
        with ThreadPoolExecutor(_NODES_AT_ONCE) as pool:
            list(pool.map(copy_from, shares))
    except OSError as error:
        raise Error(f"{destination}: cannot gather there: {error}; pass another `to`") from error
    for warning in _nodes.lost_nodes():
        warnings.warn(warning, stacklevel=2)
    return Run(destination)
