"""Recording a Ray job: every task and actor, on every node. See docs/topics/clusters.md."""

from memscope.ray._copying import gather
from memscope.ray._environment import runtime_env
from memscope.ray._scattered import ScatteredRun, open

__all__ = ["ScatteredRun", "gather", "open", "runtime_env"]
