"""The loop that every worker runs, on this machine or another."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol

from ...data.errors import StarnetError
from ..errors import ClaimLost, StorageError, StudyNotFound
from ..storage.database import Database
from ..storage.record import StudyRecord
from ..strategy.proposals import Proposer
from ..strategy.space import Params
from ..trial import Entry, Leg, Result, State
from .claims import Claims
from .heartbeat import Heartbeat

OUTAGE_SECONDS = 600.0
POLL_SECONDS = 0.25
RECOVERY_SECONDS = 2.0
HAND_BACK_SECONDS = 1.0
CRASHED_TRIALS_IN_A_ROW = 5

OnProgress = Callable[[StudyRecord, float], None]  # the study being served, and how far its trial has got

logger = logging.getLogger(__name__)


class Objective(Protocol):
    def cost(self, params: Params) -> float: ...

    def __call__(
        self, leg: Leg, on_progress: Callable[[float], None], should_prune: Callable[[int, float], bool]
    ) -> Result: ...

    def conclude(self) -> None: ...


class _OutOfTime(Exception):
    pass


class Worker:
    """Trains trials one at a time. Its trial is handed back however the `running` block ends.

    The time until `deadline` (Unix time) is shared among the studies, but each completes one trial.
    """

    def __init__(
        self,
        database: Database,
        make_objective: Callable[[StudyRecord], Objective],
        *,
        device: str = "cpu",
        deadline: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self.trials_run = 0
        self._database = database
        self._make_objective = make_objective
        self._deadline = self._move_on_at = math.inf if deadline is None else deadline
        self._on_progress = on_progress or (lambda study, fraction: None)
        self._heartbeat = Heartbeat(database, device)
        self._claims: Claims | None = None
        self._loaded: tuple[str, Objective, Proposer] | None = None
        self._crashed: set[tuple[str, int]] = set()  # since the last trial that ran to its end
        self._nothing_to_claim: dict[str, object] = {}

    @contextmanager
    def running(self) -> Iterator["Worker"]:
        patience, self._database.patience = self._database.patience, OUTAGE_SECONDS
        try:
            self._heartbeat.start()
            yield self
        finally:
            self._database.patience = patience
            # In a thread, so that a locked or unreachable database cannot hold up Ctrl-C.
            leaving = threading.Thread(target=self._leave, name="starnet hand-back", daemon=True)
            leaving.start()
            leaving.join(HAND_BACK_SECONDS)

    def serve(self, studies: Sequence[StudyRecord]) -> None:
        """Work until every study has finished. Others' trials are waited for, since their workers may die."""
        while studies := self.visit(studies):
            time.sleep(POLL_SECONDS)

    def visit(self, studies: Sequence[StudyRecord]) -> list[StudyRecord]:
        """Run every trial that can be claimed now, and return the studies that are not over."""
        remaining = []
        for place, study in enumerate(studies):
            now = time.time()
            self._move_on_at = now + (self._deadline - now) / (len(studies) - place)
            if not self._visit(study):
                remaining.append(study)
        return remaining

    def _visit(self, study: StudyRecord) -> bool:
        try:
            if not self._finished(study):
                self._drain(study)
            self._on_progress(study, 0.0)
            return self._finished(study)
        except _OutOfTime:
            self._hand_back()
        except StudyNotFound as error:
            logger.warning(error)
        return True

    def _finished(self, study: StudyRecord) -> bool:
        return self._database.read(study.row).finished

    def _drain(self, study: StudyRecord) -> None:
        study.check_release()
        self._check_time(study)
        claims = self._claims = Claims(study, self._heartbeat)
        claims.recover()
        recovered = time.monotonic()
        # Asking costs a load of the data and a run of the sampler, so ask again only after a change.
        situation = self._situation(study)
        if self._nothing_to_claim.get(study.id) == situation:
            return
        objective, proposer = self._load(study)
        while leg := claims.take(proposer, objective.cost, hurry=time.time() > self._move_on_at):
            self._run(study, claims, objective, leg)
            self._check_time(study)
            if time.monotonic() - recovered > RECOVERY_SECONDS:
                claims.recover()
                recovered = time.monotonic()
        self._nothing_to_claim[study.id] = situation
        if claims.ended_study:
            objective.conclude()

    def _situation(self, study: StudyRecord) -> object:
        return self._database.read(
            lambda c: (
                tuple(study.row(c)),
                [(e.state, e.worker, e.failures, e.members) for e in study.ledger.read(c)],
            )
        )

    def _load(self, study: StudyRecord) -> tuple[Objective, Proposer]:
        if self._loaded is None or self._loaded[0] != study.id:
            self._loaded = None  # one study's data in memory at a time
            objective = self._make_objective(study)
            self._loaded = study.id, objective, Proposer(study.spec, objective.cost)
        return self._loaded[1:]

    def _run(self, study: StudyRecord, claims: Claims, objective: Objective, leg: Leg) -> None:
        entry = leg.entry

        def on_progress(fraction: float) -> None:
            self._check_time(study)
            self._on_progress(study, fraction)

        try:
            on_progress(0.0)
            claims.finish(entry, objective(leg, on_progress, partial(claims.report, entry)))
            self.trials_run += not entry.members
            self._crashed.clear()
        except ClaimLost:
            logger.warning(
                f"Trial {entry.number} of {study.name} is no longer this worker's; its result is dropped."
            )
        except (_OutOfTime, StorageError, StudyNotFound):
            raise
        except Exception as error:
            self._fail(study, claims, entry, error)

    def _fail(self, study: StudyRecord, claims: Claims, entry: Entry, error: Exception) -> None:
        # Our own errors, such as divergence, follow from the configuration and would only recur.
        expected = isinstance(error, StarnetError)
        reason = str(error) if expected else f"{type(error).__name__}: {error}"
        if not expected:
            self._crashed.add((study.id, entry.number))
        if isinstance(error, ImportError) or len(self._crashed) >= CRASHED_TRIALS_IN_A_ROW:
            raise StarnetError(
                f"This worker cannot train, and stops so as not to fail the whole study: {reason}"
            ) from error
        logger.warning(f"Trial {entry.number} of {study.name} failed: {reason}")
        claims.fail(entry, reason[:1000], retry=not expected)

    def _check_time(self, study: StudyRecord) -> None:
        late = time.time() > self._move_on_at
        if late and any(entry.state == State.COMPLETE for entry in study.entries()):
            raise _OutOfTime

    def _hand_back(self) -> None:
        if self._claims is not None:
            with suppress(StudyNotFound):
                self._claims.hand_back()

    def _leave(self) -> None:
        with suppress(StorageError):  # the lease lapses instead
            try:
                self._hand_back()
            finally:
                self._heartbeat.stop()
