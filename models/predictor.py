"""Predicting from a raw table: what estimators, searches and stored studies share."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from ..data.encoding.encoder import as_frame
from ..data.errors import InputError
from ..data.io.files import PathLike, replacing
from ..data.schema import Schema
from .ensembles.fitted import FittedModel, Prediction


class Predictor:
    n_jobs: int | None = 1

    def potential_outcomes(self, X: Any) -> np.ndarray:
        """(rows, arms): the expected outcome, or its probability, under each arm, the control first."""
        return self._predict(X).outcomes

    def effect(self, X: Any) -> np.ndarray:
        """Each row's treated outcome less its control outcome. For the training rows, see `oob_effect_`."""
        outcomes = self.potential_outcomes(X)
        return outcomes[:, 1] - outcomes[:, 0]

    def predict(self, X: Any) -> np.ndarray:
        """`effect`, under the name that pipelines call."""
        return self.effect(X)

    def effect_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """(low, high) for the mean effect among rows like each one."""
        table = self.predict_table(X, level)
        if "effect_low" not in table:
            raise InputError("Intervals come from the spread between a bag's members. Train more than one.")
        return table["effect_low"].to_numpy(copy=True), table["effect_high"].to_numpy(copy=True)

    def predict_table(self, X: Any, level: float = 0.95) -> pd.DataFrame:
        """Both outcomes, the effect and, where the model has one, its interval, with the index of `X`."""
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        outcomes, effect_sd = self._predict(X)
        effect = outcomes[:, 1] - outcomes[:, 0]
        columns = {"outcome_control": outcomes[:, 0], "outcome_treated": outcomes[:, 1], "effect": effect}
        if not (len(effect) and np.isnan(effect_sd).all()):
            reach = NormalDist().inv_cdf((1 + level) / 2) * effect_sd[:, 1]
            limit = 1 if self._fitted()[0].binary else np.inf
            columns["effect_low"] = np.maximum(effect - reach, -limit)
            columns["effect_high"] = np.minimum(effect + reach, limit)
        return pd.DataFrame(columns, index=as_frame(X).index)

    def save(self, path: PathLike) -> None:
        """Write the model file, for `starnet.models.load_model` and `starnet predict`."""
        with replacing(path) as scratch:
            scratch.write_bytes(self.model_bytes())

    def model_bytes(self) -> bytes:
        """The content of the model file."""
        raise NotImplementedError

    def _fitted(self) -> tuple[Schema, FittedModel]:
        raise NotImplementedError

    def _predict(self, X: Any) -> Prediction:
        schema, model = self._fitted()
        return model.predict(schema.encode(X), self.n_jobs)
