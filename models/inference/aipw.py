"""Augmented inverse propensity weighting (AIPW), the doubly robust estimator, with weights normalised by arm.

    mean(a) = Σ p μ(a) + Σ_{arm a} v (Y - μ(a))

p is a row's share of the target population, and v its balanced weight in its arm.
Sources: Robins et al. (1994), as set out under "Average Treatment Effects" in grf's REFERENCE.md; and for the
ATO among several arms, the overlap weights of Li and Li (2019), as in the R package PSweight.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .evidence import ALL, Arms, Evidence, Rows
from .intervals import SCALES, Means, satterthwaite
from .intervals import critical_value as critical_value
from .overlap import OverlapError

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
    note: str | None = None  # why the estimand differs from the one asked for, or what went unadjusted
    scale: str = "difference"

    def __str__(self) -> str:
        estimate, low, high = map(significant, (self.estimate, self.low, self.high))
        name = f"{ESTIMANDS[self.estimand].capitalize()} ({self.estimand})"
        name += "" if self.scale == "difference" else f", {SCALES[self.scale]}"
        line = f"{name}: {estimate}, {100 * self.level:.4g}% interval {low} to {high}"
        return f"{line}\n{self.note}" if self.note else line

    def _repr_html_(self) -> str:
        cells = {name: value for name, value in vars(self).items() if value is not None}
        return pd.DataFrame([cells]).to_html(index=False, float_format=significant)


def significant(value: float) -> str:
    """Four significant digits, or all those before the point, and never an exponent."""
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return np.format_float_positional(value + 0.0, precision=4, fractional=False, trim="-")


def aipw(evidence: Evidence, estimand: str, arms: Arms, rows: Rows = ALL) -> Means:
    population, weights = evidence.weighting(estimand, arms, rows)
    codes, units = pd.factorize(evidence.units[rows])
    outcomes, residual, prognosis = evidence.outcomes[rows], evidence.residual[rows], evidence.prognosis[rows]
    estimates, effective_rows = np.empty((2, len(arms)))
    influence = np.empty((1 + len(units), len(arms)))
    unlearnt = _unlearnt_share(evidence.model_error, prognosis, population)
    apart = together = 0.0
    for column, arm in enumerate(arms):
        member = evidence.in_arms((arm,), rows)
        own = weights * member
        leverage = np.bincount(codes, own)
        if np.count_nonzero(leverage) < 2:
            raise OverlapError("There are too few treated or control rows to compare.")
        plug_in, correction = population @ outcomes[:, arm], own @ residual
        estimates[column], effective_rows[column] = plug_in + correction, 1 / (own @ own)
        errors = own * (residual - correction)
        unit_errors = np.bincount(codes, errors)
        apart, together = apart + float(errors @ errors), together + float(unit_errors @ unit_errors)
        # A heavy unit drags the mean towards itself and so hides its own error; leaving it out undoes that.
        influence[1:, column] = unit_errors / np.sqrt((1 - leverage).clip(1e-12))
        influence[1:, column] += np.bincount(codes, population * (outcomes[:, arm] - plug_in))
        unadjusted = np.average(prognosis, weights=evidence.sampling_weights[rows] * member)
        influence[0, column] = unlearnt * (population @ prognosis - unadjusted)
    effective_rows /= max(together / apart, 1) if apart else 1
    if evidence.atom is not None:
        estimates = estimates.clip(*evidence.atom.bounds)
    freedom = satterthwaite(np.bincount(codes, weights))
    return Means(estimand, estimates, influence, units, freedom, effective_rows, evidence.atom)


def _unlearnt_share(model_error: float, prognosis: np.ndarray, population: np.ndarray) -> float:
    """The share of the true prognostic score's variance that the outcome model has missed.

    Where treatment follows that score, adjusting for a noisy copy of it leaves about this share of the
    confounding, as with any covariate measured with error. That much counts towards the standard error.
    """
    learnt = population @ (prognosis - population @ prognosis) ** 2
    return model_error / (model_error + learnt) if model_error else 0.0


def standard_error(influence: np.ndarray, units: np.ndarray) -> float:
    """From each row's contribution to an estimate's error; rows of one unit err together."""
    return float(np.linalg.norm(np.bincount(units, influence)))
