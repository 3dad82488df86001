"""Which of a project's Python files load which, read from their text."""

import ast
import posixpath
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from memscope.runner.tree import files_under

_IMPORTERS = {"import_module", "__import__", "importorskip"}


def _texts_in(node: ast.AST) -> Iterator[str]:
    for part in ast.walk(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value


def _names_in(source: bytes) -> Iterator[str]:
    """A relative name keeps its dots. `from a import b` gives `a.b`, which may be a module."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = ast.parse(source)
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (start + alias.name for alias in node.names)
        elif isinstance(node, ast.Call) and node.args:
            if getattr(node.func, "attr", getattr(node.func, "id", "")) in _IMPORTERS:
                yield from _texts_in(node.args[0])
        elif (
            isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "pytest_plugins"
        ):
            yield from _texts_in(node.value)


class Imports:
    """We do not know `sys.path`, so any folder that is not a package may be on it."""

    def __init__(self, root: Path, changed: Iterable[str]) -> None:
        self._root = root
        everything = *files_under(root, "."), *changed  # a deleted module is still imported
        self._files = {path for path in everything if path.endswith(".py")}
        self._by_name: defaultdict[str, set[str]] = defaultdict(set)
        for path in self._files:
            parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
            for start in range(len(parts)):
                if not start or "/".join([*parts[:start], "__init__.py"]) not in self._files:
                    self._by_name[".".join(parts[start:])].add(path)
        self._importers: defaultdict[str, set[str]] = defaultdict(set)
        self._read: set[str] = set()
        self.unreadable: list[str] = []

    def _resolve(self, name: str, importer: str) -> Iterator[str]:
        """Every file that importing `name` runs: its packages too."""
        level = len(name) - len(name.lstrip("."))
        parts = name[level:].split(".")
        folder = posixpath.join(posixpath.dirname(importer), *[".."] * (level - 1))
        for count in range(0 if level else 1, len(parts) + 1):
            beside = posixpath.join(folder, *parts[:count])
            for path in f"{beside}.py", posixpath.join(beside, "__init__.py"):
                if (path := posixpath.normpath(path)) in self._files:
                    yield path
            if not level:
                yield from self._by_name.get(".".join(parts[:count]), ())

    def _loaded_by(self, path: str) -> set[str]:
        try:
            names = set(_names_in((self._root / path).read_bytes()))
        except FileNotFoundError:
            return set()
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
            self.unreadable.append(path)
            return set()
        return {file for name in names for file in self._resolve(name, path)}

    def add_tests(self, tests: Iterable[str]) -> None:
        """pytest also loads the `conftest.py` and `__init__.py` of each folder above a test."""
        waiting = list(tests)
        for test in tuple(waiting):
            for folder in PurePosixPath(test).parents:
                for path in {
                    str(folder / "conftest.py"),
                    str(folder / "__init__.py"),
                } & self._files:
                    self._importers[path].add(test)
                    waiting.append(path)
        while waiting:
            if (path := waiting.pop()) not in self._read:
                self._read.add(path)
                for loaded in self._loaded_by(path):
                    self._importers[loaded].add(path)
                    waiting.append(loaded)

    def importers_of(self, path: str) -> set[str]:
        """The files that import `path`, directly or not, among the tests and what they load."""
        found: set[str] = set()
        waiting = [path]
        while waiting:
            new = self._importers[waiting.pop()] - found
            found |= new
            waiting += new
        return found
