"""Intervals for arms' means and their contrasts, which hold with few events too.

Each mean gets a score interval, whose variance is the one that would hold at the limit (Wilson 1927), with
Laud's (2017) skewness correction on the side where that variance shrinks. Contrasts combine the limits by the
method of variance estimates recovery, MOVER (Newcombe; Donner and Zou 2012 for ratios). For an outcome with
no atom, these are Wald's interval for a difference and Fieller's for a ratio.
Source: the manuals of the R packages ratesci and pairwiseCI.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ...data.errors import InputError
from ..sampling import sample_rows

SCALES = {"difference": "difference", "ratio": "ratio", "odds_ratio": "odds ratio"}
_ATOM_SHARE = 0.25


class Estimate(NamedTuple):
    estimate: float
    standard_error: float
    low: float
    high: float


@dataclass(frozen=True)
class Atom:
    """A value that many outcomes share, such as no purchase. The others are events.

    If events come at a changing rate with a fixed law of sizes, an outcome whose mean lies m from the atom
    has the variance m (size - m), where size = E[y²] / E[y]. For a binary outcome that is p (1 - p).
    """

    value: float
    sizes: tuple[float, float]  # of the events that come or go as the mean falls, and as it rises
    bounds: tuple[float, float]  # of any mean

    @classmethod
    def of(cls, y: np.ndarray) -> "Atom | None":
        values, counts = np.unique(y[sample_rows(len(y))], return_counts=True)
        if counts.max() < max(2, _ATOM_SHARE * counts.sum()):
            return None
        value = float(values[counts.argmax()])
        sides = y[y < value] - value, y[y > value] - value
        sizes = [float(side @ side / side.sum()) for side in sides if len(side)]
        binary = np.isin(y, (0, 1)).all()
        bounds = -np.inf if len(sides[0]) else value, np.inf if len(sides[1]) else value
        return cls(value, (sizes[0], sizes[-1]), (0, 1) if binary else bounds)


@dataclass(frozen=True)
class Means:
    """Adjusted means of some arms over one population, with all that their intervals need."""

    estimand: str
    estimates: np.ndarray  # (arms,)
    influence: np.ndarray  # (1 + units, arms): the allowance for bias, then each unit's part in the error
    units: np.ndarray  # which units those are
    degrees_of_freedom: float
    effective_rows: np.ndarray  # (arms,) independent, equally weighted rows that would be as precise
    atom: Atom | None
    note: str | None = None

    @property
    def covariance(self) -> np.ndarray:
        return self.influence.T @ self.influence

    def limits(self, level: float) -> np.ndarray:
        """(arms, 2): each mean's lower and upper limit."""
        z, variance = critical_value(level, self.degrees_of_freedom), np.diag(self.covariance)[:, None]
        direction, means = np.array([-1, 1]), self.estimates[:, None]
        if self.atom is None:
            return means + direction * z * np.sqrt(variance)
        share = 1 / self.effective_rows[:, None]
        slope = direction * share * (np.array(self.atom.sizes) - 2 * (means - self.atom.value))
        # An arm whose events are small ones cannot lose variance faster than it would by losing them all.
        slope = np.maximum(slope, -variance / np.abs(means - self.atom.value).clip(1e-300))
        skew = max(z**2 - 1, 0) / 6 * (-slope).clip(0)
        # The larger root of (d - skew)² = z² (variance + slope d - share d²).
        a, b, c = 1 + z**2 * share, skew + z**2 * slope / 2, skew**2 - z**2 * variance
        reach = (b + np.sqrt((b**2 - a * c).clip(0))) / a
        return (means + direction * reach.clip(0)).clip(*self.atom.bounds)

    def each(self, level: float) -> list[Estimate]:
        numbers = np.column_stack([self.estimates, np.sqrt(np.diag(self.covariance)), self.limits(level)])
        return [Estimate(*row) for row in numbers.tolist()]

    def gradient(self, scale: str) -> np.ndarray:
        """Of the first arm's contrast with the second: the difference, or the logarithm of a ratio."""
        means = self.estimates
        with np.errstate(divide="ignore"):
            return (
                np.array([1, -1])
                / {"difference": 1, "ratio": means, "odds_ratio": means * (1 - means)}[scale]
            )

    def contrast(self, scale: str, level: float) -> Estimate:
        """The first arm against the second. A ratio's standard error is by the delta method."""
        errors = np.sqrt(np.diag(self.covariance))
        rho = float(np.clip(self.covariance[0, 1] / errors.prod(), -1, 1)) if errors.all() else 0.0
        points = np.column_stack([self.estimates, self.limits(level)])
        with np.errstate(divide="ignore", invalid="ignore"):
            error = float(np.linalg.norm(self.influence @ self.gradient(scale)))
            if scale == "odds_ratio":
                points = points / (1 - points).clip(1e-12)
            (a, a_low, a_high), (b, b_low, b_high) = points
            if scale == "difference":
                low = a - b - _combined(a - a_low, b_high - b, rho)
                high = a - b + _combined(a_high - a, b - b_low, rho)
                return Estimate(float(a - b), error, float(low), float(high))
            low = _least_ratio(a, a - a_low, b, b_high - b, rho)
            high = 1 / _least_ratio(b, b - b_low, a, a_high - a, rho)
            return Estimate(float(a / b), float(a / b * error), float(low), float(high))


def critical_value(level: float, degrees_of_freedom: float) -> float:
    return float(stdtrit(max(degrees_of_freedom, 1), (1 + simultaneous(level, 1)) / 2))


def simultaneous(level: float, comparisons: int) -> float:
    """Šidák's level for each of several intervals, so that all hold together with a chance of `level`."""
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.95, not {level}.")
    return level ** (1 / comparisons)


def satterthwaite(weights: np.ndarray) -> float:
    """Degrees of freedom from each unit's weight: few or uneven units leave the error itself uncertain."""
    return float(np.sum(weights**2) ** 2 / np.sum(weights**4) - 1)


def _combined(first: float, second: float, rho: float) -> float:
    return np.sqrt(max(first**2 + second**2 - 2 * rho * first * second, 0))


def _least_ratio(a: float, below: float, b: float, above: float, rho: float) -> float:
    """The smaller root of (a - r b)² = below² + r² above² - 2 rho r below above, and at least 0."""
    middle, last = a * b - rho * below * above, a**2 - below**2
    if a - below <= 0:
        return np.float64(0)
    return last / (middle + np.sqrt(max(middle**2 - (b**2 - above**2) * last, 0)))
