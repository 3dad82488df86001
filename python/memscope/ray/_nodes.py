"""Reaching each node of the cluster, and finding which traces it has."""

import os
from collections.abc import Callable
from typing import Any

from memscope._core import Error

SUFFIX = ".mstrace"
# A trace's name and its header's checksum. Two containers may give theirs the same name.
Identity = tuple[str, bytes]


def on_node(node: str, code: Callable[..., Any]) -> Any:
    """Make `code` a task or an actor on that node, which runs even if the job holds every CPU."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    there = NodeAffinitySchedulingStrategy(node, soft=False)
    remote: Any = ray.remote(code)
    return remote.options(num_cpus=0, scheduling_strategy=there)


def result_of(reference: Any) -> Any:
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        raise Error(f"a node could not read its traces: {cause}") from error


def identities(folder: str) -> dict[Identity, bool]:
    """With whether each was written on this host. See docs/reference/trace-format.md."""
    found = {}
    host = os.fsencode(os.uname().nodename)
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        if name.endswith(SUFFIX) and not name.startswith("."):
            with open(os.path.join(folder, name), "rb") as trace:
                header = trace.read(288)
            found[name, header[12:16]] = header[216:].partition(b"\0")[0] == host
    return found


def share_out(folder: str) -> dict[str, set[Identity]]:
    """Each trace goes to one node: its writer's if that is there, since a copy may be stale."""
    import ray

    if not ray.is_initialized():
        raise Error("Ray is not connected; call this between ray.init() and ray.shutdown()")
    here = ray.get_runtime_context().get_node_id()
    nodes = sorted((node["NodeID"] for node in ray.nodes() if node["Alive"]), key=here.__eq__)
    listings = result_of([on_node(node, identities).remote(folder) for node in nodes])
    shares: dict[str, set[Identity]] = {}
    taken: set[Identity] = set()
    for own_only in True, False:
        for node, listing in zip(nodes, listings, strict=True):
            if share := {trace for trace, own in listing.items() if own or not own_only} - taken:
                shares.setdefault(node, set()).update(share)
                taken |= share
    if not shares:
        raise Error(
            f"{folder}: no node has a trace there; give ray.init() the runtime_env(), and "
            "install memscope at the same path on every node"
        )
    return shares


def lost_nodes() -> list[str]:
    import ray

    return [
        f"node {node['NodeManagerHostname']} has left the cluster, so traces on its own disk are "
        "missing; copy them by hand"
        for node in ray.nodes()
        if not node["Alive"]
    ]


def files_of(folder: str, trace: str) -> list[str]:
    """A trace's files. The first file is listed last, since it defines the ids that others use."""
    names = [name for name in os.listdir(folder) if name.startswith(trace + ".")]
    return [*sorted(name for name in names if not name.endswith(".new")), trace]


def rosters(folder: str) -> list[str]:
    """The files that list which processes should have a trace there."""
    return [name for name in os.listdir(folder) if name.startswith(".roster-")]
