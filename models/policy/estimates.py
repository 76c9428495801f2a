"""Means of doubly robust scores, with their intervals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..inference import intervals as inference
from ..inference.aipw import aipw, standard_error
from ..inference.evidence import Evidence
from ..inference.overlap import OverlapError, assess_overlap
from ..nuisance.propensity import POSITIVITY_RATIO

_MIN_COMPARABLE_SHARE = 0.1


class Estimate(inference.Estimate):
    def __str__(self) -> str:
        estimate, low, high = (rounded(value, self.standard_error) for value in (self[0], *self[2:]))
        return f"{estimate} ({low} to {high})" if self.standard_error else estimate


def rounded(value: float, error: float) -> str:
    """With as many decimals as give its standard error two digits."""
    return f"{value:z,.{max(1 - int(np.floor(np.log10(error))), 0)}f}" if error > 0 else f"{value:zg}"


def intervals(table: pd.DataFrame) -> pd.Series:
    """A table of estimates, each as text with its interval."""
    return pd.Series([str(Estimate(*row)) for row in table[list(Estimate._fields)].to_numpy()], table.index)


def table_from_dict(rows: Mapping[str, Mapping[str, float]]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(rows, orient="index")


class Statistic(NamedTuple):
    value: float
    influence: np.ndarray  # each row's contribution to its error
    bias: float = 0.0  # the allowance for confounding that adjustment has left

    def less(self, other: "Statistic") -> "Statistic":
        return Statistic(self.value - other.value, self.influence - other.influence, self.bias - other.bias)


@dataclass(frozen=True)
class Sample:
    """The rows on which rules are judged: those that could have had any arm."""

    rows: np.ndarray  # their places in the evidence's table
    scores: np.ndarray  # (rows, arms), doubly robust
    weights: np.ndarray  # they sum to 1
    units: np.ndarray
    degrees_of_freedom: float
    biases: np.ndarray  # (arms,) the allowance in each arm's mean
    level: float = 0.95
    notes: tuple[str, ...] = ()  # on which rows these are

    @classmethod
    def of(cls, evidence: Evidence, level: float = 0.95) -> Self:
        rows, notes = _comparable_rows(evidence)
        means = aipw(evidence, "ATE", tuple(range(evidence.table.n_arms)), rows)
        weights = evidence.sampling_weights[rows] / evidence.sampling_weights[rows].sum()
        precision = means.degrees_of_freedom, means.influence[0]
        return cls(rows, evidence.scores()[rows], weights, evidence.units[rows], *precision, level, notes)

    def mean(self, values: np.ndarray, among: np.ndarray | None = None) -> Statistic:
        weights = self.weights if among is None else self.weights * among / (self.weights @ among)
        mean = float(weights @ values)
        return Statistic(mean, weights * (values - mean))

    def mix(self, scores: np.ndarray, loadings: np.ndarray, among: np.ndarray | None = None) -> Statistic:
        """The mean of the arms' `scores` times `loadings`, by arm or by row and arm: a rule or contrast."""
        shares = self.weights @ np.broadcast_to(loadings, scores.shape)
        return self.mean((scores * loadings).sum(axis=1), among)._replace(bias=float(shares @ self.biases))

    def estimate(self, statistic: Statistic) -> Estimate:
        error = math.hypot(standard_error(statistic.influence * self._inflation, self.units), statistic.bias)
        margin = inference.critical_value(self.level, self.degrees_of_freedom) * error
        return Estimate(statistic.value, error, statistic.value - margin, statistic.value + margin)

    def table(self, statistics: Mapping[str, Statistic]) -> pd.DataFrame:
        return pd.DataFrame(map(self.estimate, statistics.values()), list(statistics), Estimate._fields)

    @cached_property
    def _inflation(self) -> np.ndarray:
        """A heavy unit drags a mean towards itself, which hides some of its error (the HC2 correction)."""
        return 1 / np.sqrt(1 - np.bincount(self.units, self.weights)[self.units])


def _comparable_rows(evidence: Evidence) -> tuple[np.ndarray, tuple[str, ...]]:
    arms = tuple(range(evidence.table.n_arms))
    if not (overlap := assess_overlap(evidence, "ATE", arms)).is_poor:
        return np.arange(len(evidence.units)), ()
    share = 1 - overlap.violating
    if share < _MIN_COMPARABLE_SHARE:
        raise OverlapError(
            f"Only {share:.0%} of rows could have had any arm, so no rule can be judged on them. "
            "It would take data in which similar rows got different treatments."
        )
    possible = (evidence.chance >= POSITIVITY_RATIO * evidence.shares).all(axis=1)
    note = f"Overlap is poor, so the figures describe the {share:.0%} of rows that could have had any arm."
    return np.flatnonzero(possible & evidence.has_counterparts(arms)), (note,)
