"""Positivity, or whether the arms' rows are alike enough to compare; and balance after weighting."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ...data.errors import StarnetError
from ..nuisance.propensity import positivity_bounds

MAX_VIOLATING_SHARE = 0.05
_MIN_UNEXPLAINED = 0.04


class OverlapError(StarnetError):
    """The arms have too little in common for any comparison."""


@dataclass(frozen=True)
class Overlap:
    low: float  # below this chance of treatment, a row has almost no treated counterparts
    high: float  # above this one, almost no controls
    violating: float  # the share of the rows in question that lie outside those bounds

    @property
    def is_poor(self) -> bool:
        return self.violating > MAX_VIOLATING_SHARE


def assess_overlap(
    treated: np.ndarray, propensity: np.ndarray, estimand: str, rows: np.ndarray | slice = slice(None)
) -> Overlap:
    """The ATE needs both arms near every one of `rows`; the ATT needs only controls near the treated."""
    low, high = positivity_bounds(treated)
    chances = propensity[rows]
    if estimand == "ATT":
        return Overlap(0.0, high, float((chances[treated[rows]] > high).mean()))
    return Overlap(low, high, float(((chances < low) | (chances > high)).mean()))


def require_some_overlap(treated: np.ndarray, propensity: np.ndarray) -> None:
    unexplained = np.mean((treated - propensity) ** 2) / treated.var()
    if unexplained < _MIN_UNEXPLAINED:
        raise OverlapError(
            f"The covariates predict the treatment almost perfectly (R² {1 - unexplained:.3f}), "
            "so there are no like rows to compare and no average effect can be estimated. It would take data "
            "in which similar rows got different treatments."
        )


def covariate_balance(dataset: Dataset, weights: np.ndarray) -> pd.DataFrame:
    """The arms' difference in each feature, in pooled standard deviations, before and after weighting."""
    treated = dataset.treated
    plain = np.stack([~treated / (~treated).sum(), treated / treated.sum()])
    contrasts = np.stack([plain[1] - plain[0], np.where(treated, weights, -weights)])
    differences = []
    for feature in dataset.x.T:
        values = feature.astype(float)
        variance = np.mean(plain @ values**2 - (plain @ values) ** 2)
        differences.append(contrasts @ values / np.sqrt(max(variance, 1e-12)))
    return pd.DataFrame(differences, index=dataset.schema.feature_names, columns=["before", "after"])
