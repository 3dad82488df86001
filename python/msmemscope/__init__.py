"""msMemScope's Python API, on memscope's engine. It needs no NPU. See docs/topics/msmemscope.md."""

from memscope import frameworks as _frameworks
from memscope.frameworks import cleanup_framework_hooks
from msmemscope import analyzer, describe, watcher
from msmemscope._sanitizer import enable_npu_sanitizer
from msmemscope._session import config, start, step, stop
from msmemscope._session import session as _session_of_process
from msmemscope._snapshots import TakeSnapshot, take_snapshot
from msmemscope._tracing import RecordFunction, tracer
from msmemscope.analyzer import (
    analyze,
    check_inefficient,
    check_leaks,
    get_analyzer_config,
    list_analyzers,
)

__all__ = [
    "RecordFunction",
    "TakeSnapshot",
    "analyze",
    "analyzer",
    "check_inefficient",
    "check_leaks",
    "cleanup_framework_hooks",
    "config",
    "describe",
    "enable_npu_sanitizer",
    "get_analyzer_config",
    "init_framework_hooks",
    "list_analyzers",
    "start",
    "step",
    "stop",
    "take_snapshot",
    "tracer",
    "watcher",
]


def init_framework_hooks(framework: str, version: str, component: str, hook_type: str) -> None:
    """Register one part of the tables of hooks: `hook_type` is "decompose" or "snapshot"."""
    _frameworks.init_framework_hooks(framework, version, component, hook_type)
    if hook_type == "snapshot":  # These need no start().
        _session_of_process.open()
