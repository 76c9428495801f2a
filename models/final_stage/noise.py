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
_SMALLEST_VARIANCE = 0.05  # of the mean variance
_SKEW_Z = 2.5


def precision_weights(
    x: np.ndarray, basis: Basis, residual: np.ndarray, folds: np.ndarray, seed: int, threads: ThreadPool
) -> np.ndarray:
    """1 / variance(x), with a mean of 1, from a cross-fitted sum of terms for the root of |residual|.

    The variance is the power of that fit with the best held-out likelihood; the power 0 is even noise.
    """
    root, ones = np.sqrt(np.abs(residual)), np.ones(len(residual))
    if (spread := root.std()) < 1e-6:
        return ones
    fixed = np.stack([ones, 0 * ones])[None]
    regression = Regression(
        (root - root.mean()) / spread, fixed, np.zeros((1, 2)), np.ones((1, 2)), (_TERMS,), ones, ones
    )
    fitted = np.empty(len(root))
    for fold, posterior in enumerate(run_chains(basis, regression, folds, _SWEEPS, seed, threads)[0]):
        for rows in row_blocks(folds == fold):
            fitted[rows] = posterior.functions(x[rows], np.zeros((1, len(rows))))[:, 0].mean(axis=0)
    scale = (1 + fitted * spread / root.mean()).clip(0.4)
    squares = np.minimum(residual**2, np.quantile(residual**2, 0.995)) + 1e-12
    options = (scale**power / np.mean(scale**power) + _SMALLEST_VARIANCE for power in range(5))
    precision = 1 / min(
        options, key=lambda variance: np.log(np.mean(squares / variance)) + np.log(variance).mean()
    )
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
