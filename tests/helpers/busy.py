"""What is known of a recording of tests/jobs/busy.c."""


def allocated_by(count):
    return sum(range(64, 1064)) * (count // 1000) + sum(range(64, 64 + count % 1000))


def assert_adds_up(process):
    assert not process["damaged_bytes"] and not process["lost_events"]
    for pool in process["pools"]:
        assert pool["layer"] == "idle" or pool["allocated_bytes"] == allocated_by(pool["allocs"])
