"""Means of doubly robust scores, with their intervals."""

import math
from collections.abc import Iterable, Mapping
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
    loadings: np.ndarray | float = 0.0  # on the scores, by arm or by row and arm, if it is a mean of them

    def less(self, other: "Statistic") -> "Statistic":
        return Statistic(
            self.value - other.value, self.influence - other.influence, self.loadings - other.loadings
        )


@dataclass(frozen=True)
class Sample:
    """The rows on which rules are judged: those that could have had any arm."""

    rows: np.ndarray  # their places in the evidence's table
    scores: np.ndarray  # (rows, arms), doubly robust
    weights: np.ndarray  # they sum to 1
    units: np.ndarray
    degrees_of_freedom: float
    chances: np.ndarray  # (rows, arms)
    biases: np.ndarray  # (arms,) the allowance in each arm's mean for confounding that adjustment has left
    skew: float = 0.0  # the residuals' third moment over their second
    drift: float = 0.0  # a further error, where the rule that is judged stands in for another
    level: float = 0.95
    notes: tuple[str, ...] = ()  # on which rows these are

    @classmethod
    def of(cls, evidence: Evidence, level: float = 0.95) -> Self:
        rows, notes = _comparable_rows(evidence)
        means = aipw(evidence, "ATE", tuple(range(evidence.table.n_arms)), rows)
        squares = evidence.residual[rows] ** 2
        return cls(
            rows,
            evidence.scores()[rows],
            evidence.sampling_weights[rows] / evidence.sampling_weights[rows].sum(),
            evidence.units[rows],
            means.degrees_of_freedom,
            np.maximum(evidence.chance[rows], POSITIVITY_RATIO * evidence.shares),
            means.influence[0],
            float(squares @ evidence.residual[rows] / (squares.sum() or 1)),
            level=level,
            notes=notes,
        )

    def mean(self, scores: np.ndarray, loadings: np.ndarray, among: np.ndarray | None = None) -> Statistic:
        """Of the arms' `scores` times `loadings`, which are a rule or a contrast, in all rows or some."""
        values, emphasis = (
            (scores * loadings).sum(axis=1),
            1 if among is None else among / (self.weights @ among),
        )
        mean = float(self.weights @ (emphasis * values))
        influence = self.weights * emphasis * (values - mean)
        return Statistic(mean, influence, loadings if among is None else loadings * np.c_[emphasis])

    def estimate(self, statistic: Statistic) -> Estimate:
        """With rare events, a mean that is too low has too small an error as well. So on the side where the
        variance grows, the limit is that of a score interval: d² = z² (variance + slope d).
        """
        slope = bias = 0.0
        if np.any(statistic.loadings):
            shares = self.weights[:, None] * statistic.loadings
            steps = shares / self.chances  # how far a unit of one row's outcome moves the statistic
            slope = self.skew * float(np.vdot(shares * steps, steps) / np.vdot(shares, steps))
            bias = float((shares @ self.biases).sum())
        error = math.hypot(
            standard_error(statistic.influence * self._inflation, self.units), bias, self.drift
        )
        z = inference.critical_value(self.level, self.degrees_of_freedom)
        below, above = (
            shift + math.hypot(shift, z * error)
            for shift in (max(side * slope, 0) * z**2 / 2 for side in (-1, 1))
        )
        return Estimate(statistic.value, error, statistic.value - below, statistic.value + above)

    def table(self, statistics: Iterable[tuple[str, Statistic]]) -> pd.DataFrame:
        rows = {name: self.estimate(statistic) for name, statistic in statistics}
        return pd.DataFrame(rows.values(), list(rows), Estimate._fields)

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
