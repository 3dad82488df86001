"""The command that runs a test."""

import os
import re
import sys
from pathlib import Path

from memscope.runner.config import PLACEHOLDER, default_command
from memscope.runner.tree import Test, Tree

_MAIN_GUARD = re.compile(rb"^if __name__ *== *.__main__.:", re.M)
# pytest.main() returns its status, so a script that ends in it succeeds whatever fails.
_FOR_PYTEST = re.compile(rb"\bdef test|\bpytest\.main\b")


def _is_script(path: Path) -> bool:
    """True for a file that must run as a script: pytest would run nothing in it, and pass."""
    try:
        source = path.read_bytes()
    except OSError:
        return False
    return bool(_MAIN_GUARD.search(source)) and not _FOR_PYTEST.search(source)


def _template(tree: Tree, test: Test) -> list[str]:
    config = tree.config
    if test.op and config.operators:
        return config.operators.command
    if test.in_second_tree and config.network_ops:
        return config.network_ops.command
    if config.command == default_command() and _is_script(tree.root / test.path):
        return ["{python}", "{path}", "{alternate}"]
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
