"""Augmented inverse propensity weighting (AIPW), the doubly robust estimator, with weights normalised by arm.

    estimate = Σ p (μ1 - μ0) + Σ_treated w (Y - μ1) - Σ_control w (Y - μ0)

p is a row's share of the target population and w its weight in its arm. The ATO weights by overlap.
Source: Robins et al. (1994), as set out under "Average Treatment Effects" in grf's REFERENCE.md.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ...data.dataset import Dataset
from ...data.errors import InputError
from ..nuisance.propensity import POSITIVITY_RATIO, Propensity
from .r_learner import Residuals

ESTIMANDS = {
    "ATE": "average effect",
    "ATT": "average effect on the treated",
    "ATO": "average effect where the arms overlap",
}


@dataclass(frozen=True)
class AverageEffect:
    estimand: str  # a key of ESTIMANDS: what was estimated, which is not always what was asked for
    estimate: float
    standard_error: float
    low: float
    high: float
    level: float = 0.95
    note: str | None = None  # why the estimand differs from the one asked for

    def __str__(self) -> str:
        line = (
            f"{ESTIMANDS[self.estimand].capitalize()} ({self.estimand}): {self.estimate:.4g}, "
            f"{self.level:.0%} interval {self.low:.4g} to {self.high:.4g}"
        )
        return f"{line}\n{self.note}" if self.note else line


@dataclass(frozen=True)
class Evidence:
    """What inference on a contrast needs of each row. No prediction was fitted to its own row or cluster."""

    y: np.ndarray
    treated: np.ndarray
    outcomes: np.ndarray  # (rows, 2): control, treated
    propensity: np.ndarray
    units: np.ndarray  # independent units: clusters, or else the rows themselves
    smallest_chance: tuple[float, float]  # by arm; caps the weights

    @classmethod
    def gather(cls, dataset: Dataset, oob_outcomes: np.ndarray, propensity: Propensity) -> "Evidence":
        y, treated = dataset.y, dataset.treated
        # A row that was in every bag gets its arm's mean; the propensity alone then adjusts for it.
        outcomes = np.where(np.isfinite(oob_outcomes), oob_outcomes, [y[~treated].mean(), y[treated].mean()])
        floor = 0.0 if propensity.model == "known" else POSITIVITY_RATIO / 2
        floors = floor * (~treated).mean(), floor * treated.mean()
        return cls(y, treated, outcomes, propensity.scores[:, 1], dataset.units, floors)

    def subset(self, rows: np.ndarray | slice) -> "Evidence":
        arrays = (self.y, self.treated, self.outcomes, self.propensity, self.units)
        y, treated, outcomes, propensity, units = (array[rows] for array in arrays)
        return Evidence(y, treated, outcomes, propensity, units, self.smallest_chance)

    @property
    def effect(self) -> np.ndarray:
        return self.outcomes[:, 1] - self.outcomes[:, 0]

    @property
    def residual(self) -> np.ndarray:
        return self.y - np.where(self.treated, self.outcomes[:, 1], self.outcomes[:, 0])

    @property
    def residuals(self) -> Residuals:
        return Residuals.of(self.y, self.treated, self.outcomes, self.propensity)

    @property
    def has_both_arms(self) -> bool:
        """Whether each arm has the two units that a standard error needs."""
        return all(arm.any() and np.ptp(self.units[arm]) > 0 for arm in (self.treated, ~self.treated))

    def weights(self, estimand: str) -> np.ndarray:
        """Weights that make each arm resemble the estimand's population. They sum to 1 in each arm."""
        e, treated = self.propensity, self.treated
        if estimand == "ATO":
            raw = np.abs(treated - e)
        else:
            raw = 1 / np.where(
                treated, e.clip(self.smallest_chance[1]), (1 - e).clip(self.smallest_chance[0])
            )
            if estimand == "ATT":
                raw = np.where(treated, 1, e * raw)
        return raw / np.where(treated, raw[treated].sum(), raw[~treated].sum())

    def population(self, estimand: str) -> np.ndarray:
        """Each row's share of the estimand's population, in the form least hurt by a wrong propensity."""
        shares = {
            "ATE": np.ones(len(self.y)),
            "ATT": self.treated.astype(float),
            "ATO": (self.treated - self.propensity) ** 2,
        }[estimand]
        return shares / shares.sum()


def aipw(evidence: Evidence, estimand: str, level: float = 0.95) -> AverageEffect:
    population, weights = evidence.population(estimand), evidence.weights(estimand)
    effect, residual = evidence.effect, evidence.residual
    estimate = float(population @ effect)
    influence = population * (effect - estimate)
    for sign, arm in ((1, evidence.treated), (-1, ~evidence.treated)):
        correction = float(weights[arm] @ residual[arm])
        estimate += sign * correction
        # A heavy unit drags the mean towards itself and so hides its own error; leaving it out undoes that.
        leverage = np.bincount(evidence.units[arm], weights[arm])[evidence.units[arm]]
        influence[arm] += sign * weights[arm] * (residual[arm] - correction) / np.sqrt(1 - leverage)
    error = standard_error(influence, evidence.units)
    margin = critical_value(level, _degrees_of_freedom(evidence, weights)) * error
    return AverageEffect(estimand, estimate, error, estimate - margin, estimate + margin, level)


def standard_error(influence: np.ndarray, units: np.ndarray) -> float:
    """From each row's contribution to an estimate's error; rows of one unit err together."""
    return float(np.linalg.norm(np.bincount(units, influence)))


def design_factor(influence: np.ndarray, units: np.ndarray) -> float:
    """How many times larger a standard error is for rows that err together than for independent ones."""
    return standard_error(influence, units) / float(np.linalg.norm(influence)) if influence.any() else 1.0


def critical_value(level: float, degrees_of_freedom: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.95, not {level}.")
    return float(stdtrit(max(degrees_of_freedom, 1), (1 + level) / 2))


def _degrees_of_freedom(evidence: Evidence, weights: np.ndarray) -> float:
    """Satterthwaite's count: few clusters, or a few heavy weights, leave the error itself uncertain."""
    variances = np.bincount(evidence.units, weights) ** 2
    return float(variances.sum() ** 2 / (variances**2).sum() - 1)
