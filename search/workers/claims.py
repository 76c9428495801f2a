"""Taking a trial, and ending it. Each step is one transaction, so a model is stored with its score.

A step first checks that the trial is still this worker's, so one that was taken for dead can write nothing.
"""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from optuna.trial import TrialState
from sqlalchemy import Connection

from ...data.errors import InputError, StarnetError
from ..errors import ClaimLost
from ..storage.blobs import delete_blobs, write_blob
from ..storage.record import StudyRecord, partial_blobs, trial_blobs, whole_blobs
from ..storage.trials import put_attributes, put_params, put_stages
from ..strategy.budget import Budget
from ..strategy.proposals import Proposer, SampleFirst
from ..strategy.race import next_heat, next_stage, trails
from ..strategy.selection import best_first, ranked
from ..strategy.space import Params, configuration_key
from ..trial import Entry, Leg, Result, State
from .heartbeat import Heartbeat

MAX_FAILURES = 3
REPORT_SECONDS = 2.0  # a quicker trial's intermediate values are written with its result


class Claims:
    """One worker's dealings with one study."""

    def __init__(self, study: StudyRecord, heartbeat: Heartbeat) -> None:
        self._study, self._heartbeat, self._database = study, heartbeat, study.database
        self._seen: list[Entry] = []
        self._stages: dict[int, float] = {}
        self._written = 0.0
        self.closing = False  # whether this worker is to store the study's answer, and then `close`

    def take(self, proposer: Proposer, hurry: bool = False) -> Leg | None:
        """Claim a trial that was queued or handed back, or a new one, or else the next in the race.

        In a `hurry`, the best paused trial is trained to the end.
        """
        choose = partial(self._choose, proposer=proposer, hurry=hurry)
        while True:
            try:
                entry = self._database.write(choose, self._study.id, flush=False)
                break
            except SampleFirst as wanted:
                entries, room = wanted.args
                proposer.sample(entries, room, self._hints(entries))
            except ClaimLost:  # a trial was changed by hand since it was read
                pass
        self._stages, self._written = {}, time.monotonic()
        if entry is None:
            return None
        return Leg(entry, None if hurry or entry.queued else next_stage(self._study.spec, entry.members))

    def report(self, entry: Entry, members: int, score: float) -> bool:
        """Record the score of the first `members`, and say whether the trial should be pruned."""
        study = self._study

        def write(connection: Connection) -> None:
            self._seen = study.read(connection)[1]
            self._change(connection, entry, stages=self._stages)

        if study.spec.objective == "oob_r2" and math.isfinite(score):
            self._stages[members] = float(score)
        if time.monotonic() - self._written > REPORT_SECONDS:
            self._database.write(write, flush=False)
            self._written = time.monotonic()
        return not entry.queued and trails(study.spec, study.about["rows"], self._seen, members, score)

    def finish(self, entry: Entry, result: Result) -> None:
        """Record the result, with the model if it is paused or ranks among the best."""
        study, objective, keep = self._study, self._study.spec.objective, self._study.spec.keep_models
        outcome = {name: getattr(result, name) for name in ("state", "score", "work", "seconds", "members")}
        attributes = {"seconds": result.seconds, **result.attributes}
        value = result.score if objective == "oob_r2" else attributes.get(objective, math.nan)
        if not math.isfinite(value + result.score):
            raise StarnetError(f"Its {study.spec.metric} is not a finite number.")
        if objective != "oob_r2":
            outcome["loss"], attributes["oob_r2"] = value, result.score
            self._stages = {result.members: value} if result.state == State.WAITING else {}
        outcome["worker"] = entry.worker if result.state == State.WAITING else None
        # Most trials cannot be among the best, whatever has finished since they began.
        contends = replace(entry, **outcome) in ranked([*self._seen, replace(entry, **outcome)])[:keep]

        def record(connection: Connection) -> None:
            others = study.read(connection)[1] if contends else []
            done = self._change(connection, entry, attributes, self._stages, **outcome)
            order = [other.number for other in ranked([*others, done])] if contends else []
            stale, names = trial_blobs(entry.number), partial_blobs(entry.number) if done.paused else ()
            if entry.number in order[:keep]:
                names = whole_blobs(entry.number)
                # Not only the next, since workers that finish together do not see each other's models.
                stale += [name for number in order[keep : keep + 64] for name in whole_blobs(number)]
            delete_blobs(connection, study.id, stale)
            for name, content in zip(names, (result.model, result.outcomes), strict=False):
                write_blob(connection, study.id, name, content or b"")

        try:
            self._database.write(record)
        except ClaimLost:
            study.entries()  # which follows a rename, where the trial may still be this worker's
            self._database.write(record)

    def fail(self, entry: Entry, reason: str, *, retry: bool) -> None:
        def record(connection: Connection) -> None:
            self._study.read(connection)
            self._record_failure(connection, entry, reason, retry)

        self._database.write(record)

    def close(self) -> None:
        def close(connection: Connection) -> None:
            if self._study.row(connection).closer == self._heartbeat.id:
                self._study.update(connection, closer=None)

        self._database.write(close, self._study.id)

    def hand_back(self, connection: Connection, group: str) -> None:
        """Leave what the workers of `group` hold for the next. That does not count against the trials."""
        for entry in self._study.read(connection)[1]:
            if entry.open and entry.worker and entry.worker.startswith(group):
                with suppress(ClaimLost):
                    self._change(connection, entry, state=State.WAITING, worker=None)

    def recover(self) -> int:
        """Take back the work of dead workers, and count those alive."""

        def take_back(connection: Connection) -> int:
            row, entries = self._study.read(connection)
            alive = self._heartbeat.remove_the_dead(connection)
            if row.closer is not None and row.closer not in alive:
                self._study.update(connection, ended_at=None, closer=None)
            for entry in entries:
                if entry.paused and entry.worker not in alive:
                    with suppress(ClaimLost):
                        self._change(connection, entry, worker=self._heartbeat.id)
                elif entry.state == State.RUNNING and entry.worker not in alive:
                    self._record_failure(connection, entry, "Its worker died or stopped answering.", True)
            return len(alive)

        return self._database.write(take_back, flush=False)

    def _choose(self, connection: Connection, proposer: Proposer, hurry: bool) -> Entry | None:
        study, me = self._study, self._heartbeat.id
        row, self._seen = study.read(connection)
        self.closing = row.closer == me
        if row.finished or self._heartbeat.stopping.is_set():
            return None
        entry = self._next(connection, proposer, Budget(row.max_trials, row.max_work), hurry)
        if entry is not None:
            if row.ended_at is not None:
                study.update(connection, ended_at=None, closer=None)
        elif row.closer is None and not any(other.open for other in self._seen):
            study.update(connection, ended_at=len(study.trials.ids), closer=me)
            self.closing = True
        if self._heartbeat.in_doubt():
            self._heartbeat.renew(connection)
        return entry

    def _next(self, connection: Connection, proposer: Proposer, budget: Budget, hurry: bool) -> Entry | None:
        """With nothing to claim, this leaves in `_seen` the trials that may still hold the study up."""
        entries, me = self._seen, self._heartbeat.id
        claim: dict[str, Any] = {"state": State.RUNNING, "worker": me}
        if held := [entry for entry in entries if entry.worker == me and entry.state == State.RUNNING]:
            return held[0]  # an outage swallowed the reply to an earlier claim
        if hurry and (paused := [entry for entry in entries if entry.paused]):
            return self._change(connection, best_first(paused)[0], **claim)
        waiting = [entry for entry in entries if entry.state == State.WAITING and not entry.paused]
        for entry in waiting:
            if entry.queued and (started := self._start_queued(connection, entry, proposer)):
                return started
        if (room := budget.room(entries)) is not None:
            if handed_back := [entry for entry in waiting if not entry.queued]:
                return self._change(connection, handed_back[0], **claim)
            if (params := proposer.propose(entries, room)) is not None:
                return self._start(connection, params, proposer.cost(params))
        entries = [entry for entry in entries if entry not in waiting]
        while any(heat := next_heat(self._study.spec, self._study.about["rows"], entries)):
            for entry in heat.eliminated:
                self._change(connection, entry, state=State.PRUNED, worker=None)
                if next_stage(self._study.spec, entry.members):  # a finalist's members stay, for the blend
                    delete_blobs(connection, self._study.id, partial_blobs(entry.number))
            if heat.promoted:
                return self._change(connection, heat.promoted[0], **claim)
            entries = [entry for entry in entries if entry not in heat.eliminated]
        self._seen = entries
        return None

    def _start(self, connection: Connection, params: Params, work: float) -> Entry:
        trials = self._study.trials
        trial_id, number = trials.create(connection)
        entry = Entry(number, configuration_key(params), State.RUNNING, self._heartbeat.id, work=work)
        put_params(connection, trial_id, entry.params, self._study.spec.axes.recorded(entry.params))
        trials.write(connection, trial_id, entry)
        return entry

    def _start_queued(self, connection: Connection, entry: Entry, proposer: Proposer) -> Entry | None:
        """Settings that cannot be trained fail the trial, with the reason."""
        trial_id = self._lock(connection, entry)
        trial = self._database.optuna.get_trial(trial_id)
        try:
            params = proposer.fill_in(trial.system_attrs.get("fixed_params", {}) | trial.params, self._seen)
        except InputError as error:
            self._record_failure(connection, entry, str(error), retry=False)
            return None
        put_params(connection, trial_id, params, self._study.spec.axes.recorded(params))
        settings: dict[str, Any] = {"configuration": configuration_key(params), "work": proposer.cost(params)}
        return self._change(connection, entry, state=State.RUNNING, worker=self._heartbeat.id, **settings)

    def _hints(self, entries: list[Entry]) -> list[Entry]:
        """Trials added by hand steer the sampler, as in any Optuna study, and nothing else."""
        study, minimised = self._study, self._study.spec.objective != "oob_r2"
        hints = []
        for trial in study.added_by_hand() if len(entries) < len(study.trials.ids) else []:
            if trial.state == TrialState.COMPLETE:
                hint = Entry(trial.number, configuration_key(trial.params), State.COMPLETE, None)
                hints.append(
                    replace(hint, loss=trial.value) if minimised else replace(hint, score=trial.value)
                )
        return hints

    def _record_failure(self, connection: Connection, entry: Entry, reason: str, retry: bool) -> None:
        again = retry and entry.failures + 1 < MAX_FAILURES
        state, attributes = (State.WAITING, {}) if again else (State.FAIL, {"failure": reason})
        failure: dict[str, Any] = {"state": state, "failures": entry.failures + 1, "reason": reason}
        with suppress(ClaimLost):
            self._change(connection, entry, attributes, worker=None, **failure)

    def _lock(self, connection: Connection, entry: Entry) -> int:
        if (trial_id := self._study.trials.lock(connection, entry)) is None:
            raise ClaimLost
        return trial_id

    def _change(
        self,
        connection: Connection,
        entry: Entry,
        attributes: Mapping[str, Any] = {},
        stages: Mapping[int, float] = {},
        **changes: Any,
    ) -> Entry:
        """Update the trial, provided that it is still as `entry` has it."""
        trial_id, changed = self._lock(connection, entry), replace(entry, **changes)
        self._study.trials.write(connection, trial_id, changed, entry.optuna_state)
        put_attributes(connection, [(trial_id, name, value) for name, value in attributes.items()])
        put_stages(connection, trial_id, stages)
        return changed
