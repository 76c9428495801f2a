"""A trial as scheduling sees it, and what training one yields."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple


class State(StrEnum):
    """Named as in Optuna. A trial waits if it is queued, was handed back, or is paused in a race."""

    WAITING = "WAITING"
    RUNNING = "RUNNING"
    COMPLETE = "COMPLETE"
    PRUNED = "PRUNED"
    FAIL = "FAIL"


@dataclass(frozen=True)
class Entry:
    number: int
    configuration: str
    state: str
    worker: str | None
    failures: int = 0  # times that its worker died or met an error
    reason: str | None = None  # for the latest failure
    score: float | None = None  # R²; a pruned trial's is its last corrected one
    work: float = 0.0
    seconds: float | None = None
    members: int = 0  # those that it has stored, if it was paused in a race
    loss: float | None = None  # where the study minimises one
    queued: bool = False  # by a user, so that it runs to the end, whatever the budget

    @cached_property
    def params(self) -> dict[str, Any]:
        return json.loads(self.configuration)

    @property
    def value(self) -> float | None:
        """The trial's value in Optuna."""
        return self.score if self.loss is None else self.loss

    @property
    def merit(self) -> float:
        """The value, turned so that higher is better."""
        if self.loss is not None:
            return -self.loss
        return -math.inf if self.score is None else self.score

    @property
    def paused(self) -> bool:
        return self.state == State.WAITING and self.members > 0

    @property
    def open(self) -> bool:
        return self.state in (State.WAITING, State.RUNNING)

    @property
    def optuna_state(self) -> str:
        """While a worker keeps a paused trial it is running there, or anyone's `ask()` would take it."""
        return State.RUNNING if self.paused and self.worker else self.state


class Leg(NamedTuple):
    """What a worker is to train of a trial."""

    entry: Entry
    pause_at: int | None = None  # members; None trains it to the end


@dataclass(frozen=True)
class Result:
    state: State  # COMPLETE, PRUNED, or WAITING where it is paused
    score: float
    work: float
    seconds: float
    attributes: Mapping[str, float] = field(default_factory=dict)
    model: bytes | None = None
    outcomes: bytes | None = None
    members: int = 0  # where it is paused
