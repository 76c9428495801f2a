"""A study's trials as scheduling sees them. Finished ones never change, so each is read once."""

import json
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, select

from .tables import trials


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
    mishaps: int = 0  # times that its worker died or met an error
    reason: str | None = None  # for the latest mishap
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


class Ledger:
    def __init__(self, study: str) -> None:
        self._study = study
        self._finished: dict[int, Entry] = {}
        self._open: list[int] = []
        self._last = -1

    def read(self, connection: Connection) -> list[Entry]:
        """Every trial, in order. Call it before the transaction writes: a rollback would not reach here."""
        query = select(*(column for column in trials.c if column.name != "study")).where(
            trials.c.study == self._study, trials.c.number >= min(self._open, default=self._last + 1)
        )
        fresh = [Entry(*row) for row in connection.execute(query) if row.number not in self._finished]
        still_open = {entry.number: entry for entry in fresh if entry.open}
        self._finished.update((entry.number, entry) for entry in fresh if not entry.open)
        self._open = list(still_open)
        entries = self._finished | still_open
        self._last = max(entries, default=-1)
        return [entries[number] for number in sorted(entries)]
