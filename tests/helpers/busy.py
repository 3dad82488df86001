"""What is known of a recording of tests/jobs/busy.c."""

import time

from support import TIMEOUT_S


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return value


def allocated_by(count):
    return sum(range(64, 1064)) * (count // 1000) + sum(range(64, 64 + count % 1000))


def assert_adds_up(process):
    assert not process["damaged_bytes"] and not process["lost_events"]
    for pool in process["pools"]:
        assert pool["layer"] == "idle" or pool["allocated_bytes"] == allocated_by(pool["allocs"])
