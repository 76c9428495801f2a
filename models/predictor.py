"""Predicting from a raw table: what estimators, searches and stored studies share."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from ..data.errors import InputError
from ..data.io.files import PathLike, replacing
from ..data.schema import Schema
from .ensembles.fitted import FittedModel, Prediction


def effects_of(outcomes: np.ndarray) -> np.ndarray:
    """Each arm's outcome less the control's: (rows,) with two arms, and else (rows, arms - 1)."""
    effects = outcomes[:, 1:] - outcomes[:, :1]
    return effects[:, 0] if effects.shape[1] == 1 else effects


class Predictor:
    n_jobs: int | None = 1

    @property
    def arms_(self) -> list[str]:
        """The arms' labels, the control first."""
        return list(self._fitted()[0].arms)

    @property
    def n_features_in_(self) -> int:
        """The number of columns of `X` in training."""
        return self._fitted()[0].encoder.n_inputs

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names. As in scikit-learn, there is no such attribute where they had none."""
        if (names := self._fitted()[0].encoder.input_names) is None:
            raise AttributeError("This model has no feature_names_in_: the columns of X had no names.")
        return np.array(names, dtype=object)

    def potential_outcomes(self, X: Any) -> np.ndarray:
        """(rows, arms): the expected outcome, or its probability, under each arm, the control first."""
        return self._predict(X).outcomes

    def effect(self, X: Any, arm: object = None, *, against: object = None) -> np.ndarray:
        """Each row's outcome under `arm`, less that under the control or `against`.

        With two arms, `arm` may be left out. For the training rows, see `oob_effect_`.
        """
        treated, reference = self._contrast(arm, against)
        outcomes = self.potential_outcomes(X)
        return outcomes[:, treated] - outcomes[:, reference]

    def predict(self, X: Any) -> np.ndarray:
        """`effect`, under the name that pipelines call. With more than two arms, a column for each."""
        return effects_of(self.potential_outcomes(X))

    def effect_interval(
        self, X: Any, level: float = 0.95, *, arm: object = None, against: object = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """(low, high) for the mean effect among rows like each one."""
        treated, reference = self._contrast(arm, against)
        prediction = self._predict(X, reference)
        if (interval := self._interval(prediction, treated, reference, level)) is None:
            raise InputError(
                "This model has no intervals: it is one network, is boosted, or has a head_penalty, which "
                "makes its members agree. Use STARNetSearch, or a bag without that penalty."
            )
        return interval

    def predict_table(self, X: Any, level: float = 0.95) -> pd.DataFrame:
        """Each arm's outcome, and its effect with any interval, with the index of `X`."""
        prediction, labels = self._predict(X), self._fitted()[0].arms
        outcomes, two = prediction.outcomes, len(labels) == 2
        names = ("control", "treated") if two else labels
        columns = {f"outcome_{name}": values for name, values in zip(names, outcomes.T, strict=True)}
        for arm, label in list(enumerate(labels))[1:]:
            name = "effect" if two else f"effect_{label}"
            columns[name] = outcomes[:, arm] - outcomes[:, 0]
            if (interval := self._interval(prediction, arm, 0, level)) is not None:
                columns[f"{name}_low"], columns[f"{name}_high"] = interval
        return pd.DataFrame(columns, index=self._fitted()[0].encoder.frame(X).index)

    def save(self, path: PathLike) -> None:
        """Write the model file, for `starnet.models.load_model` and `starnet predict`."""
        with replacing(path) as scratch:
            scratch.write_bytes(self.model_bytes())

    def model_bytes(self) -> bytes:
        """The content of the model file."""
        raise NotImplementedError

    def _fitted(self) -> tuple[Schema, FittedModel]:
        raise NotImplementedError

    def _predict(self, X: Any, reference: int = 0) -> Prediction:
        schema, model = self._fitted()
        return model.predict(schema.encode(X), self.n_jobs, reference)

    def _contrast(self, arm: object, against: object) -> tuple[int, int]:
        schema = self._fitted()[0]
        return schema.arm_number(arm), 0 if against is None else schema.arm_number(against)

    def _interval(
        self, prediction: Prediction, arm: int, reference: int, level: float
    ) -> tuple[np.ndarray, np.ndarray] | None:
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        outcomes, effect_sd = prediction
        if len(outcomes) and np.isnan(effect_sd).all():
            return None
        effect = outcomes[:, arm] - outcomes[:, reference]
        reach = NormalDist().inv_cdf((1 + level) / 2) * effect_sd[:, arm]
        limit = 1 if self._fitted()[0].binary else np.inf
        return np.maximum(effect - reach, -limit), np.minimum(effect + reach, limit)
