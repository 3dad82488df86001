"""Check the targets of the framework hooks against released source, without importing it.

    python scripts/check_framework_targets.py vllm-0.35.0-*.whl path/to/verl ...

Each argument is a wheel, a source archive, or a folder that holds the package. Every target whose
top-level package is there is `found`, `missing` (its module is there), `absent` (the release has no
such module) or `unsure` (it could only come from code outside the source). The tables span several
releases, so some absences are normal. The exit status is 1 if a source has none of our targets, or
with --strict if one is missing.
"""

import argparse
import ast
import sys
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from memscope.frameworks import catalog
from memscope.frameworks.entries import HOOK_TYPES, Target, target_of

_MAX_HOPS = 20


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        for file in path.rglob("*.py"):
            yield f"{path.resolve().name}/{file.relative_to(path)}", file.read_bytes()
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as wheel:
            yield from ((n, wheel.read(n)) for n in wheel.namelist() if n.endswith(".py"))
    else:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.name.endswith(".py") and (content := archive.extractfile(member)):
                    yield member.name, content.read()


def _statements(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """Those that bind names in this scope, also under `if` and `try`."""
    pending: list[ast.AST] = list(body)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            pending += ast.iter_child_nodes(node)


class Source:
    def __init__(self, path: Path, packages: set[str]) -> None:
        self._modules: dict[str, tuple[bytes, bool]] = {}
        for name, text in _files(path):
            parts = PurePosixPath(name).with_suffix("").parts
            is_package = parts[-1] == "__init__"
            parts = parts[:-1] if is_package else parts
            for start in range(min(3, len(parts))):  # below an archive's own folder, and src/
                if parts[start] in packages and (start == 0 or path.suffix != ".whl"):
                    self._modules[".".join(parts[start:])] = text, is_package
        self.packages = {name.partition(".")[0] for name in self._modules}

    def _define(self, module: str, name: str, hops: int) -> tuple[str, ast.AST] | str:
        """Where a module's name is defined, following imports; else a verdict."""
        if module not in self._modules or hops > _MAX_HOPS:
            return "unsure"
        text, is_package = self._modules[module]
        for node in _statements(ast.parse(text).body):
            if getattr(node, "name", None) == name:
                return module, node
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                if isinstance(node, ast.ImportFrom) and (alias.asname or alias.name) == name:
                    above = module.split(".") + [""] * is_package
                    parts = [*(above[: -node.level] if node.level else ()), node.module]
                    return self._define(".".join(filter(None, parts)), alias.name, hops + 1)
        return "missing"

    def _member(self, module: str, scope: ast.AST, path: list[str], hops: int) -> str:
        if not path:
            return "found"
        if not isinstance(scope, ast.ClassDef):
            return "missing"
        for node in _statements(scope.body):
            if getattr(node, "name", None) == path[0]:
                return self._member(module, node, path[1:], hops)
        inherited = {
            self._look_up(module, [base.id, *path], hops + 1)
            if isinstance(base, ast.Name)
            else "unsure"
            for base in scope.bases
        }
        return next((each for each in ("found", "unsure") if each in inherited), "missing")

    def _look_up(self, module: str, path: list[str], hops: int) -> str:
        place = self._define(module, path[0], hops)
        return place if isinstance(place, str) else self._member(*place, path[1:], hops)

    def check(self, target: Target) -> str:
        if target.module not in self._modules:
            return "absent"
        path = [*filter(None, target.owner.split(".")), target.function]
        return self._look_up(target.module, path, 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--strict", action="store_true", help="fail if a target is missing")
    parser.add_argument("--all", action="store_true", help="list the targets that are found too")
    options = parser.parse_args()
    entries = (entry for kind in HOOK_TYPES for entry in catalog.find(None, None, None, kind))
    targets = {target: target.module.partition(".")[0] for target in map(target_of, entries)}
    failed = False
    for path in options.sources:
        try:
            source = Source(path, set(targets.values()))
            verdicts = {t: source.check(t) for t, top in targets.items() if top in source.packages}
        except (OSError, SyntaxError, tarfile.TarError) as error:
            parser.error(f"cannot read {path}: {error}")
        counts = Counter(verdicts.values())
        totals = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        print(f"{path.name}: {totals or 'no package that has targets'}")
        for target, verdict in sorted(verdicts.items()):
            if options.all or verdict != "found":
                print(f"  {verdict:8}{target}")
        failed |= not counts["found"] or (options.strict and counts["missing"] > 0)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
