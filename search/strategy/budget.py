"""How much a study may spend: a number of trials, or an amount of work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..trial import Entry, State

_FREE = (State.FAIL, State.WAITING)


@dataclass(frozen=True)
class Budget:
    """Work is in the nominal core-seconds of `training_work`. With no limit, the candidates set the end."""

    trials: int | None = None
    work: float | None = None

    def __str__(self) -> str:
        if self.trials is not None:
            return f"{self.trials:,} trials"
        return "the whole space" if self.work is None else f"{self.work:.3g} in work"

    def covers(self, other: "Budget") -> bool:
        """Whether it is sure to allow all that `other` does."""
        pairs = [(self.trials, other.trials), (self.work, other.work)]
        return all(ours is None or (theirs is not None and ours >= theirs) for ours, theirs in pairs)

    def room(self, entries: Sequence[Entry]) -> float | None:
        """The work that one more trial may cost, or None if no trial may start.

        Running and raced trials count in full. Those that failed or were handed back are free. A queued
        trial counts as a trial, but takes no work from the others.
        """
        counted = [entry for entry in entries if entry.paused or entry.state not in _FREE]
        if self.trials is not None:
            return math.inf if len(counted) < self.trials else None
        counted = [entry for entry in counted if not entry.queued]
        if self.work is None or not counted:  # the first trial runs whatever it costs
            return math.inf
        left = self.work - sum(entry.work for entry in counted)
        return left if left > 0 else None
