"""How long searches for holders pause the distilgpt2 example, with a planted leak.

Exits with 1 if the target is missed, or the holder is not found.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import churn
import memscope

EXAMPLE = Path(__file__).parents[1] / "examples/finetune_distilgpt2.py"
OPTIONS = "--steps 30 --batch-size 1 --length 4 --last-block --leak script"
MAX_PAUSE_S = 2


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        launcher = [churn.MEMSCOPE, "run", "-q", "--holders", "-o", folder]
        job = [sys.executable, str(EXAMPLE), *OPTIONS.split()]
        subprocess.run([*launcher, *job], check=True, capture_output=True)
        run = memscope.open(folder)
        for process in run.summary().processes:
            own = run.leaks(pid=process.pid)
            pause_s = own.holder_pause_ns / 1e9
            print(f"{process.role:6} {own.holder_searches} searches, {pause_s:.2f} s")
        whole = run.leaks()
    holder, pause_s = whole.leaks[0].holder, whole.holder_pause_ns / 1e9
    print(f"at most {pause_s:.2f} s (target {MAX_PAUSE_S}); held by {holder and holder.path}")
    sys.exit(not holder or pause_s >= MAX_PAUSE_S)


if __name__ == "__main__":
    main()
