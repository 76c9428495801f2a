"""The loop that every worker runs, on this machine or another."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol

from sqlalchemy import Connection

from ...data.errors import StarnetError
from ..errors import ClaimLost, StorageError, StudyNotFound
from ..storage import leases
from ..storage.database import Database
from ..storage.record import StudyRecord
from ..strategy.proposals import Proposer
from ..strategy.space import Params
from ..trial import Entry, Leg, Result, State
from .claims import Claims
from .heartbeat import Heartbeat

POLL_SECONDS = 0.25
RECOVERY_SECONDS = 1.0  # between one worker's search for the dead and another's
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
        group: str = "",
    ) -> None:
        self.trials_run = 0
        self._database = database
        self._make_objective = make_objective
        self._deadline = self._move_on_at = math.inf if deadline is None else deadline
        self._on_progress = on_progress or (lambda study, fraction: None)
        self._heartbeat = Heartbeat(database, device, group)
        self._studies: Sequence[StudyRecord] = ()
        self._loaded: tuple[str, Objective, Proposer] | None = None
        self._crashed: set[tuple[str, int]] = set()  # since the last trial that ran to its end
        self._nothing_to_claim: dict[str, object] = {}

    @contextmanager
    def running(self, whole_group: str | None = None) -> Iterator["Worker"]:
        """At the end it also hands back for the `whole_group`, whose other workers must have stopped."""
        with self._database.patient():
            try:
                self._heartbeat.beat()
                self._heartbeat.thread.start()
                yield self
            finally:
                self.leave(whole_group)

    def leave(self, whole_group: str | None = None) -> None:
        self._heartbeat.stopping.set()
        hand_back(self._database, self._studies, whole_group or self._heartbeat.id)

    def announce(self, studies: Sequence[StudyRecord]) -> None:
        """Its lease names the studies that it serves, so that no other command cuts their budgets."""
        self._studies, self._heartbeat.studies = studies, " ".join(study.id for study in studies)

    def serve(self, studies: Sequence[StudyRecord]) -> None:
        """Work until every study has finished. Others' trials are waited for, since their workers may die."""
        while studies := self.visit(studies):
            time.sleep(POLL_SECONDS)

    def visit(self, studies: Sequence[StudyRecord]) -> list[StudyRecord]:
        """Run every trial that can be claimed now, and return the studies that are not over."""
        self.announce(studies)
        remaining = []
        for place, study in enumerate(studies):
            now = time.time()
            self._move_on_at = now + (self._deadline - now) / (len(studies) - place)
            if not self._visit(study):
                remaining.append(study)
        return remaining

    def _visit(self, study: StudyRecord) -> bool:
        claims = Claims(study, self._heartbeat)
        try:
            if not self._database.read(study.row).finished:
                self._drain(study, claims)
            self._on_progress(study, 0.0)
            return self._database.read(study.row).finished
        except _OutOfTime:
            with suppress(StudyNotFound):
                self._database.write(lambda connection: claims.hand_back(connection, self._heartbeat.id))
        except StudyNotFound as error:
            if self._nothing_to_claim.get(study.id) != str(error):  # a waiting worker says it once
                logger.warning(error)
            self._nothing_to_claim[study.id] = str(error)
        return True

    def _drain(self, study: StudyRecord, claims: Claims) -> None:
        study.check_release()
        self._check_time(study)
        recover_at = claims.recover() * RECOVERY_SECONDS + time.monotonic()
        # Asking costs a load of the data, so ask again only after a change.
        situation = self._database.read(study.read)
        if self._nothing_to_claim.get(study.id) == situation:
            return
        objective, proposer = self._load(study)
        while leg := claims.take(proposer, hurry=time.time() > self._move_on_at):
            self._run(study, claims, objective, leg)
            self._check_time(study)
            if time.monotonic() > recover_at:
                recover_at = claims.recover() * RECOVERY_SECONDS + time.monotonic()
        self._nothing_to_claim[study.id] = situation
        if claims.closing:
            self._conclude(study, objective)
            claims.close()

    def _conclude(self, study: StudyRecord, objective: Objective) -> None:
        try:
            objective.conclude()
        except (StorageError, StudyNotFound):
            raise
        except Exception as error:  # the next worker would fare no better
            logger.warning(f"The answer of {study.name} could not be stored: {error}")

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


def hand_back(database: Database, studies: Sequence[StudyRecord], group: str) -> None:
    """End the leases of the workers whose ids begin with `group`, and leave their trials for others.

    In a thread, so that a locked or unreachable database cannot hold up Ctrl-C. Once begun, it is waited for.
    """
    begun = threading.Event()

    def release(connection: Connection) -> None:
        workers = [row.worker for row in leases.all_workers(connection, database)]
        begun.set()
        for study in studies:
            with suppress(StudyNotFound):
                if not study.row(connection).finished:
                    Claims(study, Heartbeat(database, "")).hand_back(connection, group)
        leases.end_leases(connection, [worker for worker in workers if worker.startswith(group)])

    def attempt() -> None:
        with suppress(StorageError):  # the leases lapse instead
            database.write(release)
        begun.set()

    leaving = threading.Thread(target=attempt, name="starnet hand-back", daemon=True)
    leaving.start()
    if begun.wait(HAND_BACK_SECONDS):
        leaving.join(10 * HAND_BACK_SECONDS)
