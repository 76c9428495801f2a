"""The noise about a continuous outcome: how its scale varies with the covariates, and its tails."""

import numpy as np
from scipy.special import gammaln

from ..sampling import sample_rows
from ..threads import ThreadPool
from .basis import Basis
from .chain import Regression
from .sampling import Sweeps, row_blocks, run_chains

_TERMS = 6
_SWEEPS = Sweeps(burn_in=8, held_out=12)
_TAILS = (3.0, 5.0, 10.0, np.inf)
_SMALLEST_RESIDUAL, _SMALLEST_VARIANCE = 0.3, 0.2  # of their medians
_POWERS = (0, 1, 2, 2.5, 3, 3.5)  # above 2, since the smallest residual flattens the fit
_SKEW_Z = 2.5


def precision_weights(
    x: np.ndarray, basis: Basis, residual: np.ndarray, folds: np.ndarray, seed: int, threads: ThreadPool
) -> np.ndarray:
    """1 / variance(x), with a mean of 1, from a cross-fitted sum of terms for the log of |residual|.

    The log-variance is the multiple of that fit with the best held-out likelihood; 0 is even noise.
    """
    sizes, ones = np.abs(residual), np.ones(len(residual))
    logs = np.log(sizes + _SMALLEST_RESIDUAL * np.median(sizes) + 1e-9)
    if (spread := logs.std()) < 1e-6:
        return ones
    fixed = np.stack([ones, 0 * ones])[None]
    regression = Regression(
        (logs - logs.mean()) / spread, fixed, np.zeros((1, 2)), np.ones((1, 2)), (_TERMS,), ones, ones
    )
    fitted = np.empty(len(logs))
    for fold, posterior in enumerate(run_chains(basis, regression, folds, _SWEEPS, seed, threads)[0]):
        for rows in row_blocks(folds == fold):
            fitted[rows] = posterior.functions(x[rows], np.zeros((1, len(rows))))[:, 0].mean(axis=0)

    def deviance(variance: np.ndarray) -> float:
        squares = residual**2 / variance
        scale = np.minimum(squares, np.quantile(squares, 0.995)).mean() + 1e-12
        return np.log(scale * variance).mean()

    options = (np.exp(power * spread * fitted) for power in _POWERS)
    precision = 1 / min((option + _SMALLEST_VARIANCE * np.median(option) for option in options), key=deviance)
    return precision / precision.mean()


def tail_weight(residual: np.ndarray) -> float:
    """The degrees of freedom of the Student's t that fits best."""
    sample = residual[sample_rows(len(residual))]
    scales = (np.median(np.abs(sample)) + 1e-12) * np.linspace(1.15, 1.75, 7)
    squares = (sample / scales[:, None]) ** 2

    def likelihood(tail: float) -> float:
        df = min(tail, 100)
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(df) / 2
        return np.max(constant - np.log(scales) - (df + 1) / 2 * np.log1p(squares / df).mean(axis=1))

    return max(_TAILS, key=likelihood)


def is_symmetric(residual: np.ndarray, arm: np.ndarray, tail: float) -> bool:
    """Whether Student's centre agrees with the mean, overall and in each arm (a Hausman test)."""
    if tail == np.inf:
        return True
    scaled = residual / (1.35 * np.median(np.abs(residual)) + 1e-12)
    for part in (scaled, *(scaled[arm == one] for one in np.unique(arm))):
        gaps = part - np.median(part)
        for _ in range(10):
            weights = 1 / (tail + gaps**2)
            gaps = gaps - weights @ gaps / weights.sum()
        difference = gaps - weights * gaps / np.mean(weights * (1 - 2 * weights * gaps**2))
        if abs(gaps.mean()) > _SKEW_Z * difference.std() / np.sqrt(len(part)):
            return False
    return True
