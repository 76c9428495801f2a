"""What a search found: the one object behind `STARNetSearch`, `open_study`, the commands and the report."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
import optuna

from ..data.dataset import Dataset
from ..data.errors import InputError
from ..data.schema import Schema
from ..models.ensembles.fitted import FittedModel
from ..models.inference.analysis import CrossFit
from ..models.nuisance.nuisances import Nuisances
from ..models.policy.decisions import Decisions
from ..models.predictor import effects_of
from .answer import Answer, candidates, read_answer
from .storage.blobs import array_from_bytes
from .storage.record import NUISANCES_BLOB, StudyRecord, model_blob, outcomes_blob

logger = logging.getLogger(__name__)


class Snapshot:
    """A study as it stood when read, or its trial `number` if one is named. Parts load on first use."""

    def __init__(self, record: StudyRecord, number: int | None = None) -> None:
        self._record = record
        self.name, self.spec, self.best = record.name, record.spec, record.entry(number)
        self.candidates = candidates(self.spec, record.entries()) if number is None else []
        self._database_files = record.database.files

    @property
    def files(self) -> list[str]:
        """What no output may overwrite."""
        return [*self._database_files, *self.dataset.input_files]

    @property
    def weights(self) -> dict[int, float]:
        """Each trial's share in the answer, by its number."""
        return self._answer.weights if self._answer else {self.best.number: 1.0}

    @cached_property
    def study(self) -> optuna.Study:
        return self._record.study

    @cached_property
    def dataset(self) -> Dataset:
        return self._record.dataset()

    @property
    def model_bytes(self) -> bytes:
        return self._answer.model if self._answer else self._best_model

    @cached_property
    def estimator(self) -> Any:
        return _loaded(self.model_bytes)

    @cached_property
    def best_estimator(self) -> Any:
        return _loaded(self._best_model)

    @cached_property
    def cross_fit(self) -> CrossFit:
        if self.spec.estimator == "single":
            raise InputError(f"{self.name} trains single networks, which have no out-of-bag rows.")
        dataset = self.dataset
        content = (
            self._answer.outcomes if self._answer else self._record.blob(outcomes_blob(self.best.number))
        )
        outcomes = self._retrained.fit_.oob_outcomes if content is None else array_from_bytes(content)
        observed, unobserved = np.split(outcomes, [len(dataset.y)])
        if dataset.unobserved is not None and not len(unobserved):
            unobserved = self.estimator.fit_.model.predict(dataset.unobserved.x).outcomes
        propensity = self._nuisances.propensity if self._nuisances else None
        return CrossFit(dataset, observed, propensity, unobserved if len(unobserved) else None)

    def detach(self) -> None:
        """Load every part, so that the database may go."""
        for part in ("cross_fit", "study", "_best_model"):
            getattr(self, part)
        del self._record

    @cached_property
    def _answer(self) -> Answer | None:
        if not self.candidates:
            return None
        if (answer := read_answer(self._record, self.candidates)) or not self.spec.blend:
            return answer
        from .objective import TrainingObjective

        return TrainingObjective(self._record).blend(self.candidates)

    @cached_property
    def _best_model(self) -> bytes:
        return self._record.blob(model_blob(self.best.number)) or self._retrained.model_bytes()

    @cached_property
    def _nuisances(self) -> Nuisances | None:
        content = self._record.blob(NUISANCES_BLOB)
        return None if content is None else Nuisances.from_bytes(content)

    @cached_property
    def _retrained(self) -> Any:
        from .objective import TrainingObjective

        self._record.check_release()
        logger.info(f"The model of trial {self.best.number} is not stored. Retraining it from its seed.")
        return TrainingObjective(self._record).estimator(self.best.params).fit_dataset(self.dataset)


def _loaded(content: bytes) -> Any:
    from ..models.estimators import model_from_bytes  # torch is loaded only to predict

    return model_from_bytes(content)


class Results(Decisions):
    """Predictions for new rows, average effects, and these attributes.

    study_ : the plain `optuna.Study`.
    best_estimator_, best_params_, best_score_ : the best trial's bag, its settings and its out-of-bag R².
    trial_weights_ : each trial's share in the answer, by its number.
    oob_outcomes_ : (rows, arms) outcomes of the rows that were given, each from the parts of the model that
        did not train on it. NaN where a row was dropped.
    oob_effect_ : (rows,) the treated outcome less the control's; with more arms, a column for each.
    dataset_ : the encoded rows.
    """

    n_jobs: int | None = -1

    def snapshot(self) -> Snapshot:
        raise NotImplementedError

    @property
    def study_(self) -> optuna.Study:
        return self.snapshot().study

    @property
    def dataset_(self) -> Dataset:
        return self.snapshot().dataset

    @property
    def best_estimator_(self) -> Any:
        return self.snapshot().best_estimator.set_params(n_jobs=self.n_jobs)

    @property
    def best_params_(self) -> dict[str, Any]:
        return dict(self.snapshot().best.params)

    @property
    def best_score_(self) -> float | None:
        return self.snapshot().best.score

    oob_score_ = best_score_

    @property
    def trial_weights_(self) -> dict[int, float]:
        return dict(self.snapshot().weights)

    @property
    def oob_outcomes_(self) -> np.ndarray:
        return self.dataset_.in_input_order(self.cross_fit().oob_outcomes)

    @property
    def oob_effect_(self) -> np.ndarray:
        return effects_of(self.oob_outcomes_)

    def cross_fit(self) -> CrossFit:
        return self.snapshot().cross_fit

    def model_bytes(self) -> bytes:
        return self.snapshot().model_bytes

    def _fitted(self) -> tuple[Schema, FittedModel]:
        return self.snapshot().estimator._fitted()
