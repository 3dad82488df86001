"""Which of a job's optimizers ends its steps."""

import weakref

# A critic may take several steps for each of its generator's. A longer run is a phase of its own.
_LONGEST_TURN = 16


class Pace:
    """The first optimizer that steps leads, until it is gone or another steps on without it."""

    def __init__(self) -> None:
        self._leader: weakref.ref[object] | None = None
        self._others: dict[int, int] = {}  # their steps since the leader's last, by id()
        self._patience = 1  # how many steps another may take between two of the leader's
        self._former: weakref.ref[object] | None = None  # the leader before this one
        self._turn = 0  # this one's steps since the former's last

    def steps_ended_by(self, optimizer: object) -> int:
        """Note a step of `optimizer`. One that takes over makes up for its steps so far."""
        leader = self._leader and self._leader()
        if optimizer is leader:
            self._turn += 1
            self._others.clear()
            return 1
        if self._former and self._former() is optimizer and self._turn <= _LONGEST_TURN:
            self._patience = _LONGEST_TURN  # It was not silent: the two take turns.
            return self._lead(optimizer, None, 1)
        if leader is None:
            return self._lead(optimizer, None, 1)
        steps = self._others[id(optimizer)] = self._others.get(id(optimizer), 0) + 1
        return self._lead(optimizer, self._leader, steps) if steps > self._patience else 0

    def is_settled(self) -> bool:
        """True if further steps of the leader, with no other's between, need not be noted."""
        return not self._others and (self._former is None or self._turn > _LONGEST_TURN)

    def _lead(self, optimizer: object, former: "weakref.ref[object] | None", steps: int) -> int:
        self._leader, self._former, self._turn = weakref.ref(optimizer), former, steps
        self._others.clear()
        return steps
