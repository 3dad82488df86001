"""Learning that a module has just been imported.

wrapt does the work, but is slow to import, and most jobs never load a framework. So a finder of
ours waits until an awaited module is asked for, and only then hands it to wrapt.
"""

import importlib.util
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec

from memscope import _faults


class ImportWatch:
    def __init__(self, on_import: Callable[[], None]) -> None:
        self._on_import = on_import
        self._awaited: set[str] = set()

    def await_only(self, names: Iterable[str]) -> None:
        """Set the modules to wait for, ignoring loaded ones. With none, the finder is removed."""
        self._awaited = {name for name in names if name not in sys.modules}
        if self._awaited and self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        elif not self._awaited and self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._awaited:
            return None
        self._awaited.discard(name)
        if not _faults.absorb("hooking frameworks as they are imported", self._hand_over, name):
            return None
        return importlib.util.find_spec(name)  # by way of wrapt's finder, this time

    def _hand_over(self, name: str) -> bool:
        import wrapt

        wrapt.register_post_import_hook(lambda _: self._on_import(), name)
        return True
