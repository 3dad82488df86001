"""The CPU time that searches for holders take from the distilgpt2 example, with a planted leak.

memscope run --holders python bench/holders.py --steps 30 --batch-size 1 --length 4 --last-block
"""

import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from memscope import _core

SHORTEST_SEARCH_S = 0.005


def timed(function: Callable[..., None]) -> Callable[..., None]:
    def call(*arguments: Any) -> None:
        start = time.thread_time()
        function(*arguments)
        if (spent := time.thread_time() - start) > SHORTEST_SEARCH_S:
            print(f"search in {function.__name__}: {spent:.3f} s", file=sys.stderr)

    return call


if __name__ == "__main__":
    for name in "step", "batch_done", "search_at_end":
        setattr(_core, name, timed(getattr(_core, name)))
    sys.argv += ["--leak", "script"]
    example = Path(__file__).parents[1] / "examples/finetune_distilgpt2.py"
    runpy.run_path(str(example), run_name="__main__")
