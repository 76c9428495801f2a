"""How far a study has got, and who is working on it."""

import datetime
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row

from .answer import candidates, read_weights
from .storage.leases import live_workers
from .storage.record import StudyRecord
from .strategy.budget import Budget
from .strategy.selection import ranked
from .strategy.spec import OBJECTIVES
from .trial import Entry, State


@dataclass(frozen=True)
class Status:
    name: str
    metric: str
    finished: bool
    entries: list[Entry]
    planned: int | None  # trials; None where the budget is counted in work
    budget: Budget
    workers: list[Row]  # alive, and holding one of this study's trials
    weights: dict[int, float] | None  # of the trials in the answer; None until a blend is stored
    added_by_hand: int

    @property
    def metric_label(self) -> str:
        return OBJECTIVES.get(self.metric, "training R²")

    @property
    def counts(self) -> Counter[str]:
        return Counter(entry.state for entry in self.entries)

    @property
    def done(self) -> list[Entry]:
        return [
            entry for entry in self.entries if entry.paused or entry.state in (State.COMPLETE, State.PRUNED)
        ]

    @property
    def best(self) -> Entry | None:
        return next(iter(ranked(self.entries)), None)

    @property
    def failures(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.reason is not None]

    def fraction(self, worker_share: float = 0.0) -> float:
        """The share of the budget spent, counting `worker_share` of one running trial."""
        if self.finished:
            return 1.0
        if self.planned is not None:
            return min((len(self.done) + worker_share) / max(self.planned, 1), 1.0)
        running = [entry.work for entry in self.entries if entry.state == State.RUNNING]
        spent = sum(entry.work for entry in self.done) + worker_share * min(running, default=0.0)
        return min(spent / self.budget.work, 1.0) if self.budget.work else 0.0

    @property
    def seconds_left(self) -> float | None:
        """At the pace of the trials so far, with the workers that it has now."""
        if self.finished:
            return 0.0
        fraction = self.fraction()
        if not self.workers or fraction == 0:
            return None
        return sum(entry.seconds or 0.0 for entry in self.done) * (1 / fraction - 1) / len(self.workers)

    def as_dict(self) -> dict[str, Any]:
        best, counts = self.best, self.counts
        trial_of = {entry.worker: entry.number for entry in self.entries if entry.state == State.RUNNING}
        return {
            "study": self.name,
            "finished": self.finished,
            "progress": self.fraction(),
            "planned": self.planned,
            "trials": {state.lower(): counts[state] for state in State},
            "seconds_left": self.seconds_left,
            "workers": [
                {"host": w.host, "pid": w.pid, "device": w.device, "trial": trial_of[w.worker]}
                for w in self.workers
            ],
            "best": best and {"number": best.number, "params": best.params, self.metric: best.value},
            "answer": self.weights and [{"number": n, "weight": w} for n, w in self.weights.items()],
            "added_by_hand": self.added_by_hand,
            "failures": [
                {
                    "number": e.number,
                    "params": e.params,
                    "state": e.state,
                    "times": e.failures,
                    "reason": e.reason,
                }
                for e in self.failures
            ],
        }


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def describe_answer(weights: dict[int, float] | None) -> str:
    if not weights:
        return "a blend of the leading trials, whose weights are set when the search ends"
    shares = sorted((number for number in weights if weights[number]), key=lambda number: -weights[number])
    if len(shares) == 1:
        return f"trial {shares[0]}"
    *first, last = (f"{n} ({f'{weights[n]:.0%}' if weights[n] >= 0.005 else 'under 1%'})" for n in shares)
    return f"a blend of trials {', '.join(first)} and {last}"


def read_status(studies: Sequence[StudyRecord]) -> list[Status]:
    """The status of studies of one database, all at the same moment."""
    database = studies[0].database

    def read(connection: Connection) -> list[Status]:
        workers = live_workers(connection, database)
        return [_status(connection, study, workers) for study in studies]

    return database.read(read)


def _status(connection: Connection, study: StudyRecord, workers: list[Row]) -> Status:
    row, entries = study.read(connection)
    budget = Budget(row.max_trials, row.max_work)
    possible = study.spec.size - sum(entry.state == State.FAIL for entry in entries)
    planned = None if budget.work is not None else int(min(budget.trials or math.inf, possible))
    holders = {entry.worker for entry in entries if entry.state == State.RUNNING}
    present = [worker for worker in workers if worker.worker in holders]
    if planned is not None:  # queued trials run whatever the budget
        planned = max(
            planned, sum(e.state != State.FAIL and (e.queued or e.state != State.WAITING) for e in entries)
        )
    weights, added = answer_weights(connection, study, entries), len(study.trials.ids) - len(entries)
    return Status(
        study.name, study.spec.metric, bool(row.finished), entries, planned, budget, present, weights, added
    )


def answer_weights(
    connection: Connection, study: StudyRecord, entries: list[Entry]
) -> dict[int, float] | None:
    """The trials that make up the answer, the weightiest first."""
    if weights := read_weights(connection, study, candidates(study.spec, entries)):
        return {
            number: weights[number]
            for number in sorted(weights, key=lambda n: -weights[n])
            if weights[number]
        }
    completed = ranked(entries)
    return {completed[0].number: 1.0} if completed and not study.spec.blend else None
