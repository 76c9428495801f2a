"""One trial: train a configuration, score it, and gather what is recorded beside the score."""

import dataclasses
import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from sqlalchemy import Connection

from ..models.ensembles.bagging import Bagging
from ..models.ensembles.blending import fit_blend
from ..models.ensembles.fitted import Fit
from ..models.estimators import BaggedSTARNet, BlendedSTARNet, BoostedSTARNet, STARNet, model_from_bytes
from ..models.final_stage.thresholds import find_thresholds
from ..models.inference.selection_losses import selection_losses
from ..models.metrics import metrics_on_test_rows, observed_r2
from ..models.network.members import Members
from ..models.nuisance.nuisances import Nuisances
from ..models.settings import training_work
from .answer import Answer, candidates, read_answer, store_answer
from .storage.blobs import array_from_bytes, array_to_bytes, read_blob, write_blob
from .storage.record import NUISANCES_BLOB, StudyRecord, model_blob, outcomes_blob, partial_blobs
from .strategy.space import Params
from .trial import Entry, Leg, Result, State


class _Stopped(Exception):
    def __init__(self, state: State, members: int, fit: Fit) -> None:
        self.state, self.members, self.fit = state, members, fit


class TrainingObjective:
    def __init__(self, study: StudyRecord, device: str = "cpu", n_jobs: int = -1) -> None:
        self._study, self._spec, self._dataset = study, study.spec, study.dataset()
        self._device, self._n_jobs = device, n_jobs

    def estimator(self, params: Params) -> Any:
        """A trial's estimator, not yet fitted."""
        spec = self._spec
        options: dict[str, Any] = dataclasses.asdict(spec.settings(params)) | {
            "device": self._device,
            "random_state": spec.seed,
        }
        if spec.estimator == "single":
            return STARNet(**options)
        ensemble = BaggedSTARNet if spec.estimator == "bagged" else BoostedSTARNet
        return ensemble(**options, n_members=spec.members, n_jobs=self._n_jobs)

    def cost(self, params: Params, members: int | None = None) -> float:
        members = members or (1 if self._spec.estimator == "single" else self._spec.members)
        return training_work(self._spec.settings(params), self._dataset, members)

    def __call__(
        self, leg: Leg, on_progress: Callable[[float], None], should_prune: Callable[[int, float], bool]
    ) -> Result:
        def on_stage(members: int, fit: Fit) -> None:
            if should_prune(members, self._score(fit)):
                raise _Stopped(State.PRUNED, members, fit)
            if members == leg.pause_at:
                raise _Stopped(State.WAITING, members, fit)

        model = self.estimator(leg.entry.params)
        entry, dataset, started = leg.entry, self._dataset, time.perf_counter()
        state, members = State.COMPLETE, None
        try:
            if self._spec.estimator == "bagged":
                fit = self._bagging(model).grow(on_progress, on_stage, self._stored_members(entry))
            else:
                fit = model.fit_dataset(dataset, on_progress).fit_
        except _Stopped as stop:
            state, members, fit = stop.state, stop.members, stop.fit
        seconds = time.perf_counter() - started + (entry.seconds or 0.0)
        # The dashboard sorts only columns that are always numbers.
        figures = metrics_on_test_rows(fit.model, dataset, self._n_jobs) | self._losses(fit)
        attributes = {name: float(value) for name, value in figures.items() if math.isfinite(value)}
        work = self.cost(entry.params, members if state == State.PRUNED else None)
        result = Result(state, self._score(fit), work, seconds, attributes)
        if state == State.PRUNED or not self._spec.keep_models:
            return result
        outcomes = None if fit.oob_outcomes is None else array_to_bytes(fit.oob_outcomes)
        content = model.adopt(dataset.schema, fit, dataset if state == State.COMPLETE else None).model_bytes()
        return dataclasses.replace(result, model=content, outcomes=outcomes, members=members or entry.members)

    def conclude(self) -> None:
        """Store the study's answer, so that reading it takes no fitting."""
        among = candidates(self._spec, self._study.entries())
        if self._spec.blend and among and read_answer(self._study, among) is None:
            self.blend(among)

    def blend(self, among: list[Entry]) -> Answer:
        """Fit the answer from those of the candidates whose members are stored, and store it."""
        dataset, fits, best = self._dataset, {}, self._study.best()
        params = {entry.number: entry.params for entry in [*among, best]}

        def bagging(number: int) -> Bagging:
            return self._bagging(self.estimator(params[number]))

        for entry in among:
            whole = model_blob(entry.number), outcomes_blob(entry.number)
            model, outcomes = map(
                self._study.blob, partial_blobs(entry.number) if entry.state == State.PRUNED else whole
            )
            if model and outcomes:
                fits[entry.number] = Fit(
                    model_from_bytes(model).fit_.model, array_from_bytes(outcomes), entry.score
                )
        if best.number not in fits:  # as in a copy of a study
            fits[best.number] = bagging(best.number).grow()
        propensity, seed = self._nuisances.propensity.scores, self._spec.seed
        fit, weights = fit_blend(dataset, fits, bagging, propensity, seed, self._n_jobs)
        parts: list[Any] = [fit.oob_outcomes]
        if dataset.unobserved is not None:
            parts.append(fit.model.predict(dataset.unobserved.x, self._n_jobs).outcomes)
        content = BlendedSTARNet().adopt(dataset.schema, fit, dataset).model_bytes()
        answer = Answer(weights, content, array_to_bytes(np.concatenate(parts)))
        scores = {"oob_r2": self._score(fit), **metrics_on_test_rows(fit.model, dataset, self._n_jobs)}
        store_answer(self._study, among, answer, scores)
        return answer

    def _bagging(self, model: BaggedSTARNet) -> Bagging:
        return model.bagging(self._dataset, self._thresholds if model.jumps else ())

    def _stored_members(self, entry: Entry) -> Members | None:
        if not entry.members or (content := self._study.blob(partial_blobs(entry.number)[0])) is None:
            return None
        members = model_from_bytes(content).fit_.model.members
        return members if len(members) == entry.members else None  # or some diverged, and bags would shift

    def _score(self, fit: Fit) -> float:
        if fit.oob_score is not None:
            return fit.oob_score
        # A single network saw every row, so this is no basis for choosing.
        return observed_r2(self._dataset, fit.model.predict(self._dataset.x, self._n_jobs).outcomes)

    def _losses(self, fit: Fit) -> dict[str, float]:
        if not self._spec.selection_losses or fit.oob_outcomes is None:
            return {}
        return selection_losses(self._dataset, self._nuisances, fit.oob_outcomes)

    @cached_property
    def _nuisances(self) -> Nuisances:
        def fit() -> bytes:
            return Nuisances.fit(self._dataset, self._spec.seed).to_bytes()

        return Nuisances.from_bytes(self._once_for_the_study(NUISANCES_BLOB, fit))

    @cached_property
    def _thresholds(self) -> np.ndarray:
        def find() -> bytes:
            propensity = self._nuisances.propensity.scores
            return array_to_bytes(find_thresholds(self._dataset, propensity, self._spec.seed, self._n_jobs))

        return array_from_bytes(self._once_for_the_study("thresholds", find))

    def _once_for_the_study(self, name: str, fit: Callable[[], bytes]) -> bytes:
        """The first worker to need a fit stores it, and every trial of the study rests on that one."""
        study = self._study
        if (content := study.blob(name)) is not None:
            return content
        fitted = fit()

        def store_unless_stored(connection: Connection) -> bytes:
            if (first := read_blob(connection, study.id, name)) is not None:
                return first
            write_blob(connection, study.id, name, fitted)
            return fitted

        return study.database.write(store_unless_stored, lock=study.id)
