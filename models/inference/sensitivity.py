"""How strong a confounder missing from the table would have to be to overturn an average effect.

A confounder that explains a share `a` of the outcome's unexplained variance, and a share `b` of the variance
that the weights would have had with it, moves the estimate by at most sqrt(a * b / (1 - b)) * S, where S² is
the product of the residuals' and the weights' mean squares. The robustness value is the a = b that reaches 0.
"""

from dataclasses import dataclass

import numpy as np

from ...data.dataset import Dataset
from ..nuisance.learners import standardised
from ..sampling import sample_rows
from .aipw import AverageEffect, Evidence

_MAX_FEATURES = 1_000


@dataclass(frozen=True)
class Benchmark:
    """A measured covariate's strength: the shares of the remaining variance that it explains, linearly."""

    covariate: str
    outcome: float
    treatment: float

    @property
    def strength(self) -> float:
        """The equal share of both that would bias the estimate as much as a hidden twin of this covariate.

        The twin explains the same amounts, but out of the less that is left, so its shares are larger.
        """
        outcome, treatment = (min(share / (1 - share), 1 - 1e-9) for share in (self.outcome, self.treatment))
        return _equal_share(np.sqrt(outcome * treatment / (1 - treatment)))


@dataclass(frozen=True)
class Sensitivity:
    to_erase: float  # the share that could move the estimate to zero
    to_blur: float  # the share that could move the interval's near end to zero; 0 if it holds zero already
    benchmark: Benchmark | None  # the strongest measured confounder


def assess_sensitivity(dataset: Dataset, evidence: Evidence, effect: AverageEffect) -> Sensitivity:
    weights = evidence.weights(effect.estimand)
    scale = max(float(np.sqrt(np.sum(evidence.residual**2) * np.sum(weights**2))), np.finfo(float).tiny)
    near_end = max(effect.low, -effect.high, 0)
    return Sensitivity(
        _equal_share(abs(effect.estimate) / scale),
        _equal_share(near_end / scale),
        _strongest_covariate(dataset),
    )


def _equal_share(bias: float) -> float:
    """The solution of share² / (1 - share) = bias²."""
    return float(2 * bias / (bias + np.hypot(bias, 2)))


def _strongest_covariate(dataset: Dataset) -> Benchmark | None:
    rows = sample_rows(len(dataset.y))
    if dataset.x.shape[1] > min(_MAX_FEATURES, len(rows) / 5):
        return None
    x, treated = standardised(dataset.x[rows]).astype(float), dataset.treated[rows].astype(float)
    names, blocks = zip(*((c.name, block) for c, block in dataset.schema.encoder.blocks()), strict=True)
    on_outcome = _partial_r2(np.column_stack([x, treated]), dataset.y[rows], blocks)
    benchmarks = map(Benchmark, names, on_outcome, _partial_r2(x, treated, blocks))
    return max(benchmarks, key=lambda benchmark: benchmark.strength)


def _partial_r2(x: np.ndarray, y: np.ndarray, blocks: tuple[slice, ...]) -> list[float]:
    """For each block of features, the share of the squared error without it that it removes."""
    x, y = x - x.mean(axis=0), y - y.mean()
    inverse = np.linalg.inv(x.T @ x + 1e-4 * np.eye(x.shape[1]))  # one-hot blocks are collinear
    slopes = inverse @ (x.T @ y)
    error = np.sum((y - x @ slopes) ** 2) + 1e-9 * (y @ y) + np.finfo(float).tiny
    gains = [slopes[block] @ np.linalg.solve(inverse[block, block], slopes[block]) for block in blocks]
    return [float(gain / (gain + error)) for gain in gains]
