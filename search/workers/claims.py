"""Taking a trial, and ending it. Each step is one transaction over the ledger and Optuna's tables.

A step first checks that the trial is still this worker's, so one that was taken for dead can write nothing.
"""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import TrialState, create_trial
from sqlalchemy import Connection, insert, update

from ..errors import ClaimLost
from ..storage import tables
from ..storage.blobs import delete_blobs, write_blob
from ..storage.record import StudyRecord, model_blob, outcomes_blob
from ..strategy.budget import Budget
from ..strategy.proposals import Proposer
from ..strategy.selection import contenders, ranked
from ..strategy.space import Params, configuration_key
from ..trial import Entry, Result, State
from .heartbeat import Heartbeat

MAX_FAILURES = 3


class Claims:
    """One worker's dealings with one study."""

    def __init__(self, study: StudyRecord, heartbeat: Heartbeat) -> None:
        self._study = study
        self._heartbeat = heartbeat
        self._database = study.database
        self._storage = study.database.optuna

    def take(self, proposer: Proposer, cost: Callable[[Params], float]) -> Entry | None:
        """Claim a trial that waits, or else a new one. With none to claim or running, the study finishes."""

        def claim(connection: Connection) -> Entry | None:
            entries, row = self._study.ledger.read(connection), self._study.row(connection)
            running = [entry for entry in entries if entry.state == State.RUNNING]
            for entry in running:
                if entry.worker == self._heartbeat.id:  # an outage swallowed the reply to an earlier claim
                    return entry
            if (room := Budget(row.max_trials, row.max_work).room(entries)) is not None:
                for entry in entries:
                    if entry.state == State.WAITING:
                        return self._restart(connection, entry)
                if (params := proposer.propose(entries, room)) is not None:
                    return self._start(connection, params, cost(params))
            if not running:
                this_study = tables.studies.c.study == self._study.id
                connection.execute(update(tables.studies).where(this_study).values(finished=True))
            return None

        return self._database.write(claim, lock=self._study.id)

    def report(self, entry: Entry, members: int, score: float) -> bool:
        """Record the score of the first `members`, and say whether the trial should be pruned."""

        def report(connection: Connection) -> bool:
            self._change(connection, entry, score=None)
            trial_id = self._study.trial_id(entry.number)
            # As Trial.report and should_prune, which would trip on the scores of a handed-back run.
            self._storage.set_trial_intermediate_value(trial_id, members, score)
            so_far = create_trial(state=TrialState.RUNNING, intermediate_values={members: score})
            return self._study.study.pruner.prune(self._study.study, so_far)

        return self._while_held(entry, report)

    def finish(self, entry: Entry, result: Result) -> None:
        """Record the result. A model that ranks among the best is stored in the same transaction."""

        def record(connection: Connection) -> None:
            others = self._study.ledger.read(connection)
            outcome: dict[str, Any] = {
                name: getattr(result, name) for name in ("state", "score", "work", "seconds", "effect_loss")
            }
            self._change(connection, entry, **outcome)
            trial_id = self._study.trial_id(entry.number)
            for name, value in {"seconds": result.seconds, **result.attributes}.items():
                self._storage.set_trial_user_attr(trial_id, name, value)
            self._storage.set_trial_state_values(trial_id, TrialState[result.state], [result.score])
            if result.model is not None:
                self._keep_if_best(connection, others, dataclasses.replace(entry, **outcome), result)

        self._while_held(entry, record)

    def fail(self, entry: Entry, reason: str, *, retry: bool) -> None:
        self._database.write(lambda connection: self._record_failure(connection, entry, reason, retry))

    def hand_back(self) -> None:
        """Leave whatever this worker holds for the next one. That does not count against the trial."""

        def release(connection: Connection) -> None:
            for entry in self._study.ledger.read(connection):
                if entry.state == State.RUNNING and entry.worker == self._heartbeat.id:
                    self._release(connection, entry, State.WAITING)

        self._database.write(release)

    def recover(self) -> None:
        """Take back the trials of dead workers."""

        def take_back(connection: Connection) -> None:
            running = [entry for entry in self._study.ledger.read(connection) if entry.state == State.RUNNING]
            alive = self._heartbeat.bury_the_dead(connection)
            for entry in running:
                if entry.worker not in alive:
                    self._record_failure(
                        connection, entry, "Its worker died or stopped answering.", retry=True
                    )

        self._database.write(take_back)

    def _start(self, connection: Connection, params: Params, work: float) -> Entry:
        distributions = self._study.spec.axes.distributions
        template = create_trial(state=TrialState.RUNNING, params=params, distributions=distributions)
        trial_id = self._storage.create_new_trial(self._study.optuna_id(), template)
        number = self._storage.get_trial_number_from_id(trial_id)
        entry = Entry(number, configuration_key(params), State.RUNNING, self._heartbeat.id, work=work)
        connection.execute(insert(tables.trials), {"study": self._study.id, **dataclasses.asdict(entry)})
        self._keep_lease(connection)
        return entry

    def _restart(self, connection: Connection, entry: Entry) -> Entry:
        self._change(connection, entry, state=State.RUNNING, worker=self._heartbeat.id)
        with suppress(UpdateFinishedTrialError):  # ended in the dashboard: the next write finds that out
            self._storage.set_trial_state_values(self._study.trial_id(entry.number), TrialState.RUNNING)
        self._keep_lease(connection)
        return dataclasses.replace(entry, state=State.RUNNING, worker=self._heartbeat.id)

    def _keep_lease(self, connection: Connection) -> None:
        """A worker that wakes from a pause may have been buried, and its claim must not look dead."""
        self._database.backend.lock(connection, self._heartbeat.id)
        self._heartbeat.renew(connection)

    def _record_failure(self, connection: Connection, entry: Entry, reason: str, retry: bool) -> None:
        state = State.WAITING if retry and entry.failures + 1 < MAX_FAILURES else State.FAIL
        self._release(connection, entry, state, failures=entry.failures + 1, reason=reason)

    def _release(self, connection: Connection, entry: Entry, state: State, **values: Any) -> None:
        with suppress(ClaimLost):
            self._change(connection, entry, state=state, worker=None, **values)
            trial_id = self._study.trial_id(entry.number)
            if self._storage.get_trial(trial_id).state.is_finished():
                return
            if state == State.FAIL:
                self._storage.set_trial_user_attr(trial_id, "failure", values["reason"])
            self._storage.set_trial_state_values(trial_id, TrialState[state])

    def _while_held(self, entry: Entry, action: Callable[[Connection], Any]) -> Any:
        try:
            return self._database.write(action)
        except UpdateFinishedTrialError:
            self.fail(entry, "It was ended by hand, in the dashboard or through Optuna.", retry=False)
            raise ClaimLost from None

    def _change(self, connection: Connection, entry: Entry, **values: Any) -> None:
        """Update the trial's row, provided that it is still as `entry` has it."""
        expected = {
            "study": self._study.id,
            "number": entry.number,
            "state": entry.state,
            "worker": entry.worker,
        }
        if connection.execute(update(tables.trials).filter_by(**expected).values(values)).rowcount == 0:
            raise ClaimLost

    def _keep_if_best(
        self, connection: Connection, others: list[Entry], entry: Entry, result: Result
    ) -> None:
        keep, entries = self._study.spec.keep_models, [*others, entry]
        order = ranked(entries)
        kept = {other.number for other in (*order[:keep], *contenders(entries))} if keep else set()
        if entry.number in kept:
            for name, content in [(model_blob, result.model), (outcomes_blob, result.outcomes)]:
                if content is not None:
                    write_blob(connection, self._study.id, name(entry.number), content)
            # Not only the next, since workers that finish together do not see each other's models.
            displaced = [other.number for other in order[: keep + 64] if other.number not in kept]
            delete_blobs(
                connection, self._study.id, [f(n) for n in displaced for f in (model_blob, outcomes_blob)]
            )
