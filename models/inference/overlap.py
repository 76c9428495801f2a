"""Positivity, or whether the arms' rows are alike enough to compare; and balance after weighting."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...data.encoding.columns import NumberColumn
from ...data.errors import StarnetError
from ..nuisance.propensity import POSITIVITY_RATIO
from .evidence import ALL, Arms, Evidence, Rows

MAX_VIOLATING_SHARE = 0.05
_MIN_UNEXPLAINED = 0.04


class OverlapError(StarnetError):
    """The arms have too little in common for any comparison."""


@dataclass(frozen=True)
class Overlap:
    violating: float  # the share of the population with almost no chance of one of the arms
    in_one_arm_sites: float  # the part of that whose site lacks the arm altogether

    @property
    def is_poor(self) -> bool:
        return self.violating > MAX_VIOLATING_SHARE


def assess_overlap(evidence: Evidence, estimand: str, arms: Arms, rows: Rows = ALL) -> Overlap:
    """The ATE needs every arm near every one of `rows`; the ATT needs only the others near the treated."""
    relative, weights = (
        evidence.chance[rows][:, arms] / evidence.shares[list(arms)],
        evidence.sampling_weights[rows],
    )
    if estimand == "ATT":
        weights = weights * (evidence.table.arm[rows] == arms[0])
        relative[:, 0] = evidence.chance[rows, arms[0]] / evidence.propensity.scores[rows, arms[0]]
    alone = ~evidence.has_counterparts(arms, rows)
    violating = alone | (relative < POSITIVITY_RATIO).any(axis=1)
    return Overlap(*(float(weights @ part / (weights.sum() or 1)) for part in (violating, alone)))


def require_some_overlap(evidence: Evidence, arms: Arms, rows: Rows = ALL) -> None:
    compared = evidence.in_arms(arms, rows)
    chances, own = evidence.chance[rows][compared][:, arms], evidence.table.arm[rows][compared, None] == arms
    errors = (own - chances / chances.sum(axis=1, keepdims=True)) ** 2
    if (unexplained := errors.mean() / own.var(axis=0).mean()) < _MIN_UNEXPLAINED:
        raise OverlapError(
            f"The covariates predict the treatment almost perfectly (R² {1 - unexplained:.3f}), "
            "so there are no like rows to compare and no average effect can be estimated. It would take data "
            "in which similar rows got different treatments."
        )


def covariate_balance(evidence: Evidence, estimand: str, arms: Arms) -> pd.DataFrame:
    """Each feature's mean in the two arms, and their standardised difference, before and after weighting.

    A number's means are in its own units (a date's in days since 1970), over the rows that have it.
    """
    table, members = evidence.table, np.stack([evidence.in_arms((arm,)) for arm in arms])
    weights = np.vstack(
        [members * evidence.sampling_weights, members * evidence.weighting(estimand, arms)[1]]
    )
    weights /= weights.sum(axis=1, keepdims=True)
    means = np.stack([np.einsum("i,ij->j", row, table.x) for row in weights])
    squares = np.einsum("i,ij,ij->j", weights[:2].mean(axis=0), table.x, table.x)
    spread = np.sqrt((squares - np.mean(means[:2] ** 2, axis=0)).clip(1e-12))
    differences = (means[::2] - means[1::2]) / spread
    for column, block in table.schema.encoder.blocks():
        if isinstance(column, NumberColumn):
            present = (1 - means[:, block.start + 1]).clip(1e-12) if column.has_missing else 1
            means[:, block.start] = column.centre + column.scale * means[:, block.start] / present
    numbers = np.vstack([means[:2], differences[:1], means[2:], differences[1:]]).T
    names = ["treated", "control", "before", "treated_weighted", "control_weighted", "after"]
    return pd.DataFrame(numbers, pd.Index(table.schema.feature_names, name="feature"), names)
