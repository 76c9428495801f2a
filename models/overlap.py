"""Whether treated and control rows are alike enough to compare, and how alike weighting makes them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.errors import StarnetError

# A row is stranded when its chance of an arm is under this fraction of that arm's share of all rows.
# The bar is relative, so that a treatment that is rare for everyone alike passes.
STRANDED_RATIO = 0.05
MAX_STRANDED_SHARE = 0.05
_MIN_UNEXPLAINED = 0.04


class OverlapError(StarnetError):
    """The arms have too little in common for any comparison."""


@dataclass(frozen=True)
class Overlap:
    low: float  # below this chance of treatment, a row has almost no treated counterparts
    high: float  # above this one, almost no controls
    stranded: float  # the share of the rows in question that lie outside those bounds

    @property
    def is_poor(self) -> bool:
        return self.stranded > MAX_STRANDED_SHARE


def stranded_bounds(treated: np.ndarray) -> tuple[float, float]:
    share = float(treated.mean())
    return STRANDED_RATIO * share, 1 - STRANDED_RATIO * (1 - share)


def assess_overlap(
    treated: np.ndarray, propensity: np.ndarray, estimand: str, rows: np.ndarray | slice = slice(None)
) -> Overlap:
    """The ATE needs both arms near every one of `rows`; the ATT needs only controls near the treated."""
    low, high = stranded_bounds(treated)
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
