"""Means of doubly robust scores, with their intervals."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..inference.aipw import critical_value, standard_error
from ..inference.analysis import CrossFit
from ..inference.overlap import MAX_VIOLATING_SHARE, OverlapError
from ..inference.scores import propensity_floor
from ..nuisance.propensity import POSITIVITY_RATIO, arm_shares

_MIN_COMPARABLE_SHARE = 0.1


class Estimate(NamedTuple):
    estimate: float
    standard_error: float
    low: float
    high: float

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

    def less(self, other: "Statistic") -> "Statistic":
        return Statistic(self.value - other.value, self.influence - other.influence)


@dataclass(frozen=True)
class Sample:
    """The rows on which rules are judged: those that could have had any arm."""

    rows: np.ndarray  # their places in the dataset
    scores: np.ndarray  # (rows, arms), doubly robust
    weights: np.ndarray  # they sum to 1
    units: np.ndarray
    degrees_of_freedom: float
    level: float
    notes: tuple[str, ...]  # on which rows these are

    @classmethod
    def of(cls, fit: CrossFit, level: float = 0.95) -> Self:
        critical_value(level, 1)  # a wrong level is reported before any work
        dataset, (rows, notes) = fit.dataset, _comparable_rows(fit)
        if dataset.unobserved is not None:
            notes.append("The figures describe the rows that have an outcome.")
        weights, units = dataset.weights[rows], dataset.units[rows]
        chances = dataset.observed(
            np.maximum(fit.propensity.scores, propensity_floor(dataset, fit.propensity))
        )
        # Satterthwaite's count: few clusters, or a few heavy weights, leave the error itself uncertain.
        variances = np.bincount(units, weights / chances[rows]) ** 2
        freedom = float(variances.sum() ** 2 / (variances**2).sum() - 1)
        return cls(rows, fit.scores[rows], weights / weights.sum(), units, freedom, level, tuple(notes))

    def mean(self, values: np.ndarray, among: np.ndarray | None = None) -> Statistic:
        weights = self.weights if among is None else self.weights * among / (self.weights @ among)
        mean = float(weights @ values)
        return Statistic(mean, weights * (values - mean))

    def estimate(self, statistic: Statistic) -> Estimate:
        error = standard_error(statistic.influence * self._inflation, self.units)
        margin = critical_value(self.level, self.degrees_of_freedom) * error
        return Estimate(statistic.value, error, statistic.value - margin, statistic.value + margin)

    def table(self, statistics: Mapping[str, Statistic]) -> pd.DataFrame:
        return pd.DataFrame(map(self.estimate, statistics.values()), list(statistics), Estimate._fields)

    @cached_property
    def _inflation(self) -> np.ndarray:
        """A heavy unit drags a mean towards itself, which hides some of its error (the HC2 correction)."""
        return 1 / np.sqrt(1 - np.bincount(self.units, self.weights)[self.units])


def _comparable_rows(fit: CrossFit) -> tuple[np.ndarray, list[str]]:
    dataset = fit.dataset
    comparable = (fit.propensity.scores >= POSITIVITY_RATIO * arm_shares(dataset)).all(axis=1)
    share = np.average(comparable, weights=dataset.weights)
    if fit.propensity.model == "known" or share >= 1 - MAX_VIOLATING_SHARE:
        return np.arange(len(dataset.y)), []
    units = [
        len(np.unique(dataset.units[comparable & (dataset.arm == arm)])) for arm in range(dataset.n_arms)
    ]
    if share < _MIN_COMPARABLE_SHARE or min(units) < 2:
        raise OverlapError(
            f"Only {share:.0%} of rows could have had any arm, so no rule can be judged on them. "
            "It would take data in which similar rows got different treatments."
        )
    note = f"Overlap is poor, so the figures describe the {share:.0%} of rows that could have had any arm."
    return np.flatnonzero(comparable), [note]
