"""A trial as scheduling sees it, and what training one yields."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any


class State(StrEnum):
    """Named as in Optuna. A trial that was handed back waits for the next worker."""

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
    score: float | None = None  # a pruned trial's is its last corrected score
    work: float = 0.0
    seconds: float | None = None
    effect_loss: float | None = None  # where the study breaks ties by it

    @cached_property
    def params(self) -> dict[str, Any]:
        return json.loads(self.configuration)

    @property
    def open(self) -> bool:
        return self.state in (State.WAITING, State.RUNNING)


@dataclass(frozen=True)
class Result:
    state: State  # COMPLETE or PRUNED
    score: float
    work: float
    seconds: float
    attributes: Mapping[str, float] = field(default_factory=dict)
    model: bytes | None = None
    outcomes: bytes | None = None
    effect_loss: float | None = None
