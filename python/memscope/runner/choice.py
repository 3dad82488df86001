"""Which tests to run."""

import dataclasses
import os
import posixpath
import re
from functools import cached_property

from memscope import Error
from memscope.runner.changes import Changes
from memscope.runner.imports import Imports
from memscope.runner.tree import Test, Tree, is_within, matches

_WORD_START = re.compile("(?<=[a-z0-9])(?=[A-Z])")


class Chooser:
    """Chooses the tests. `notes` collects what the user should be told about the choice."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._config = tree, tree.config
        self._main = {test for test in tree.tests.values() if not test.in_second_tree}
        self._distributed = tree.matching(self._config.distributed)
        self._slow = tree.matching(self._config.slow)
        self._changed: list[str] = []
        self.notes: list[str] = []

    def everything(self, distributed: bool, second_tree: bool) -> set[Test]:
        tests = set(self._tree.tests.values()) if second_tree else self._main
        if second_tree and tests == self._main:
            self.notes.append("--network_ops adds nothing: no second tree with tests is set up.")
        return tests if distributed else tests - self._distributed

    def distributed(self) -> set[Test]:
        if not self._distributed:
            self.notes.append(f"No test is distributed: {', '.join(self._config.distributed)}.")
        return self._distributed

    def _listed(self, patterns: list[str], key: str) -> set[Test]:
        for pattern in patterns:
            if not self._tree.matching([pattern]):
                self.notes.append(f"{pattern!r} in tool.memscope.test.{key} matches no test.")
        return self._tree.matching(patterns)

    def core(self) -> set[Test]:
        if self._config.core is None:
            return self._without(self._main - self._distributed, self._slow, "slow")
        tests = self._listed(self._config.core, "core")
        if self._config.core and not tests:
            raise Error(
                f"tool.memscope.test.core matches no test: {', '.join(self._config.core)}; "
                f"name files or folders in {self._tree.folder}"
            )
        return tests

    def _without(self, tests: set[Test], unwanted: set[Test], why: str) -> set[Test]:
        if names := sorted(test.name for test in tests & unwanted):
            self.notes.append(f"Left out as {why}: {', '.join(names)}.")
        return tests - unwanted

    def _operator_of(self, path: str) -> set[Test]:
        operators = self._config.operators
        if not operators or not any(matches(path, source) for source in operators.sources):
            return set()
        op = posixpath.basename(path).partition(".")[0].removeprefix("test_")
        if suffix := max(filter(op.endswith, operators.suffixes), key=len, default=""):
            op = _WORD_START.sub("_", op.removesuffix(suffix)).lower()
        if not re.fullmatch(r"\w+", op) or op == "__init__":
            return set()
        file = self._tree.named(operators.file, "operators.file")
        return set() if file.path == path else {dataclasses.replace(file, op=op)}

    def _mapped_from(self, path: str) -> set[Test]:
        rows = [tests for folder, tests in self._config.folders.items() if matches(path, folder)]
        return self._listed([pattern for row in rows for pattern in row], "folders")

    @cached_property
    def _imports(self) -> Imports:
        imports = Imports(self._tree.root, self._changed)
        imports.add_tests(self._tree.tests)
        if imports.unreadable:
            names = ", ".join(sorted(imports.unreadable))
            self.notes.append(f"Taken to import every module, since they do not parse: {names}.")
        return imports

    def _importing(self, path: str) -> set[Test]:
        if not path.endswith(".py"):
            return set()
        files = self._imports.importers_of(path)
        for unreadable in self._imports.unreadable:
            files |= {unreadable} | self._imports.importers_of(unreadable)
        return {self._tree.tests[file] for file in files if file in self._tree.tests}

    def _named_by(self, path: str) -> set[Test]:
        if path in self._tree.tests:
            return {self._tree.tests[path]}
        if os.path.isdir(self._tree.root / path):  # git lists a submodule so
            return {test for test in self._tree.tests.values() if is_within(test.path, path)}
        return set()

    def affected_by(self, changes: Changes) -> set[Test]:
        self._changed = changes.paths
        direct: set[Test] = set()
        mapped: set[Test] = set()
        importing: set[Test] = set()
        uncovered = []
        for path in changes.paths:
            if any(matches(path, pattern) for pattern in self._config.ignore):
                continue
            is_deleted_test = path not in self._tree.tests and self._tree.could_be_test(path)
            own = set() if is_deleted_test else self._named_by(path) | self._operator_of(path)
            by_folder = set() if is_deleted_test else self._mapped_from(path)
            by_import = self._importing(path)
            direct, mapped, importing = direct | own, mapped | by_folder, importing | by_import
            if not (own or by_folder or by_import or is_deleted_test):
                uncovered.append(path)
        if passed_over := sorted(changes.doubtful.intersection(uncovered)):
            names = ", ".join(passed_over)
            self.notes.append(f"Passed over, as untracked or absent and under no rule: {names}.")
        if uncovered := sorted(set(uncovered) - changes.doubtful):
            self.notes.append(f"No rule covers {', '.join(uncovered)}, so the core set runs.")
            direct |= self.core()
        importing = self._without(importing - direct - mapped, self._distributed, "distributed")
        importing = self._without(importing, importing - self._main, "in the second tree")
        return direct | self._without((mapped | importing) - direct, self._slow, "slow")

    def _runner_of(self, test: Test) -> Test:
        seen = [test]
        while True:
            rows = self._config.not_run_directly.items()
            name = next((name for pattern, name in rows if seen[-1].is_in([pattern])), None)
            runner = self._tree.named(name, "not_run_directly") if name else seen[-1]
            if runner == seen[-1]:
                return runner
            if runner in seen:
                circle = " -> ".join(test.name for test in [*seen, runner])
                raise Error(f"tool.memscope.test.not_run_directly goes in a circle: {circle}")
            seen.append(runner)

    def as_run(self, tests: set[Test]) -> list[Test]:
        """In order, with each file that is not run directly replaced by the one that runs it."""
        return sorted({test if test.op else self._runner_of(test) for test in tests})
