"""The command that runs a test."""

import os
import re
import sys

from memscope.runner.config import PLACEHOLDER
from memscope.runner.tree import Test, Tree


def _template(tree: Tree, test: Test) -> list[str]:
    config = tree.config
    if test.op and config.operators:
        return config.operators.command
    if test.in_second_tree and config.network_ops:
        return config.network_ops.command
    if "{alternate}" in config.command:
        return config.command
    return [*config.command, "{alternate}"]


def command_of(tree: Tree, test: Test, alternate: list[str]) -> list[str]:
    path = os.path.relpath(tree.root / test.path, tree.root / tree.config.cwd)
    values = {
        "python": sys.executable,
        "root": str(tree.root),
        "folder": str(tree.root / test.folder),
        "path": f"./{path}" if path[0] in "-@" else path,
        "name": test.stem,
        "op": test.op,
    }

    def fill(found: re.Match[str]) -> str:
        return values[found[1]] if found[1] else found[0][0]

    words = []
    for word in _template(tree, test):
        if word == "{slow}":
            words += [entry for entry in tree.config.slow if not test.is_in([entry])]
        elif word == "{alternate}":
            words += alternate
        else:
            words.append(PLACEHOLDER.sub(fill, word))
    return words
