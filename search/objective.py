"""One trial: train a configuration, score it, and gather what is recorded beside the score."""

import dataclasses
import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from sqlalchemy import Connection

from ..models.estimators import BaggedSTARNet, BoostedSTARNet, STARNet
from ..models.inference.selection_losses import selection_losses
from ..models.metrics import holdout_metrics, observed_r2
from ..models.nuisance.nuisances import Nuisances
from ..models.settings import training_work
from .storage.blobs import array_to_bytes, read_blob, write_blob
from .storage.record import NUISANCES_BLOB, StudyRecord
from .strategy.space import Params
from .strategy.spec import Spec
from .trial import Result, State


def build_estimator(spec: Spec, params: Params, device: str = "cpu", n_jobs: int = -1) -> Any:
    options = dataclasses.asdict(spec.settings(params))
    options.update(device=device, random_state=spec.seed)
    if spec.estimator == "single":
        return STARNet(**options)
    ensemble = BaggedSTARNet if spec.estimator == "bagged" else BoostedSTARNet
    return ensemble(**options, n_members=spec.members, n_jobs=n_jobs)


class _Pruned(Exception):
    def __init__(self, members: int, score: float) -> None:
        self.members, self.score = members, score


class TrainingObjective:
    def __init__(self, study: StudyRecord, device: str = "cpu", n_jobs: int = -1) -> None:
        self._study, self._spec, self._dataset = study, study.spec, study.dataset()
        self._device, self._n_jobs = device, n_jobs

    def cost(self, params: Params, members: int | None = None) -> float:
        members = members or (1 if self._spec.estimator == "single" else self._spec.members)
        return training_work(self._spec.settings(params), self._dataset, members)

    def __call__(
        self, params: Params, on_progress: Callable[[float], None], should_prune: Callable[[int, float], bool]
    ) -> Result:
        def on_stage(members: int, score: float) -> None:
            if math.isfinite(score) and should_prune(members, score):
                raise _Pruned(members, score)

        started = time.perf_counter()
        model = build_estimator(self._spec, params, self._device, self._n_jobs)
        racing = {"on_stage": on_stage} if self._spec.estimator == "bagged" else {}
        try:
            model.fit_dataset(self._dataset, on_progress=on_progress, **racing)
        except _Pruned as stop:
            work = self.cost(params, stop.members)
            return Result(State.PRUNED, stop.score, work, time.perf_counter() - started)
        seconds = time.perf_counter() - started
        losses = self._losses(model)
        if (
            self._spec.temper
            and model.temper(self._dataset, self._nuisances.propensity.scores[:, 1]).fit_.model.tempering
        ):
            # Ties go by the untempered loss, or a trial would gain by noise that is then taken from it.
            losses = self._losses(model) | {"cautious_r_loss": losses["cautious_r_loss"]}
        stored = self._stored(model) if self._spec.keep_models else {}
        # The dashboard sorts only columns that are always numbers.
        figures = self._test_metrics(model) | losses
        attributes = {name: float(value) for name, value in figures.items() if math.isfinite(value)}
        effect_loss = attributes["cautious_r_loss"] if self._spec.break_ties else None
        score, work = self._score(model), self.cost(params)
        return Result(State.COMPLETE, score, work, seconds, attributes, effect_loss=effect_loss, **stored)

    def _score(self, model: Any) -> float:
        if self._spec.estimator != "single":
            return model.oob_score_
        # It saw every row, so this is no basis for choosing.
        return observed_r2(self._dataset, model.fit_.model.predict(self._dataset.x, self._n_jobs).outcomes)

    def _test_metrics(self, model: Any) -> dict[str, float]:
        if (test := self._dataset.test) is None:
            return {}
        metrics = holdout_metrics(model.fit_.model.predict(test.x, self._n_jobs).outcomes, test)
        return {f"test_{name}": value for name, value in metrics.items()}

    def _losses(self, model: Any) -> dict[str, float]:
        if not self._spec.selection_losses or self._spec.estimator == "single":
            return {}
        return selection_losses(self._dataset, self._nuisances, model.fit_.oob_outcomes)

    def _stored(self, model: Any) -> dict[str, Any]:
        single = self._spec.estimator == "single"
        outcomes = None if single else array_to_bytes(model.fit_.oob_outcomes)
        return {"model": model.model_bytes(), "outcomes": outcomes}

    @cached_property
    def _nuisances(self) -> Nuisances:
        """The first worker to need them fits them, and every trial of the study is judged on that fit."""
        study = self._study
        if (content := study.blob(NUISANCES_BLOB)) is not None:
            return Nuisances.from_bytes(content)
        fitted = Nuisances.fit(self._dataset, self._spec.seed).to_bytes()

        def store_unless_stored(connection: Connection) -> bytes:
            if (first := read_blob(connection, study.id, NUISANCES_BLOB)) is not None:
                return first
            write_blob(connection, study.id, NUISANCES_BLOB, fitted)
            return fitted

        return Nuisances.from_bytes(study.database.write(store_unless_stored, lock=study.id))
