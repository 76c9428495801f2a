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
from ..storage.record import StudyRecord, model_blob, outcomes_blob, partial_blobs
from ..strategy.budget import Budget
from ..strategy.proposals import Proposer
from ..strategy.race import next_heat, next_stage
from ..strategy.selection import best_first, ranked
from ..strategy.space import Params, configuration_key
from ..trial import Entry, Leg, Result, State
from .heartbeat import Heartbeat

MAX_FAILURES = 3


class Claims:
    """One worker's dealings with one study."""

    def __init__(self, study: StudyRecord, heartbeat: Heartbeat) -> None:
        self._study = study
        self._heartbeat = heartbeat
        self._database = study.database
        self._storage = study.database.optuna
        self.ended_study = False  # whether it was this worker that found the study finished

    def take(self, proposer: Proposer, cost: Callable[[Params], float], hurry: bool = False) -> Leg | None:
        """Claim a trial that was handed back, or a new one, or else the next in the race.

        In a `hurry`, the best paused trial is trained to the end. With nothing left open, the study finishes.
        """
        spec = self._study.spec

        def choose(connection: Connection) -> Entry | None:
            entries, row = self._study.ledger.read(connection), self._study.row(connection)
            for entry in entries:
                if entry.state == State.RUNNING and entry.worker == self._heartbeat.id:
                    return entry  # an outage swallowed the reply to an earlier claim
            if hurry and (paused := [entry for entry in entries if entry.paused]):
                return self._restart(connection, best_first(paused)[0])
            if (room := Budget(row.max_trials, row.max_work).room(entries)) is not None:
                for entry in entries:
                    if entry.state == State.WAITING and not entry.paused:
                        return self._restart(connection, entry)
                if (params := proposer.propose(entries, room)) is not None:
                    return self._start(connection, params, cost(params))
            entries = [entry for entry in entries if entry.paused or entry.state != State.WAITING]
            while any(heat := next_heat(spec, entries)):
                for entry in heat.eliminated:
                    self._eliminate(connection, entry)
                if heat.promoted:
                    return self._restart(connection, heat.promoted[0])
                entries = [entry for entry in entries if entry not in heat.eliminated]
            if not any(entry.open for entry in entries):
                unfinished = (tables.studies.c.study == self._study.id) & ~tables.studies.c.finished
                ending = connection.execute(update(tables.studies).where(unfinished).values(finished=True))
                self.ended_study = ending.rowcount > 0
            return None

        entry = self._database.write(choose, lock=self._study.id)
        return None if entry is None else Leg(entry, None if hurry else next_stage(spec, entry.members))

    def report(self, entry: Entry, members: int, score: float) -> bool:
        """Record the score of the first `members`, and say whether the trial should be pruned."""

        def report(connection: Connection) -> bool:
            self._change(connection, entry, state=entry.state)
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
                name: getattr(result, name) for name in ("state", "score", "work", "seconds", "members")
            }
            self._change(connection, entry, **outcome)
            trial_id = self._study.trial_id(entry.number)
            for name, value in {"seconds": result.seconds, **result.attributes}.items():
                self._storage.set_trial_user_attr(trial_id, name, value)
            paused = result.state == State.WAITING
            self._storage.set_trial_state_values(
                trial_id, TrialState[result.state], None if paused else [result.score]
            )
            delete_blobs(connection, self._study.id, partial_blobs(entry.number))
            if paused:
                for name, content in zip(
                    partial_blobs(entry.number), (result.model, result.outcomes), strict=True
                ):
                    write_blob(connection, self._study.id, name, content or b"")
            elif result.model is not None:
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

    def _eliminate(self, connection: Connection, entry: Entry) -> None:
        """Prune a paused trial. The members of a finalist stay, for the blend."""
        self._change(connection, entry, state=State.PRUNED)
        with suppress(UpdateFinishedTrialError):
            trial_id = self._study.trial_id(entry.number)
            self._storage.set_trial_state_values(trial_id, TrialState.PRUNED, [entry.score or 0.0])
        if next_stage(self._study.spec, entry.members) is not None:
            delete_blobs(connection, self._study.id, partial_blobs(entry.number))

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
        kept = {other.number for other in order[:keep]}
        if entry.number in kept:
            for name, content in [(model_blob, result.model), (outcomes_blob, result.outcomes)]:
                if content is not None:
                    write_blob(connection, self._study.id, name(entry.number), content)
            # Not only the next, since workers that finish together do not see each other's models.
            displaced = [other.number for other in order[: keep + 64] if other.number not in kept]
            delete_blobs(
                connection, self._study.id, [f(n) for n in displaced for f in (model_blob, outcomes_blob)]
            )
