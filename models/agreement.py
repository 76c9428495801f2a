"""How well a score that can be computed on training rows agrees with an error that cannot."""

from typing import NamedTuple

import numpy as np
from scipy import stats

MIN_POINTS = 4  # Fisher's interval divides by n - 3


class Correlation(NamedTuple):
    """r with its 95% interval; all NaN for too few points or a constant series."""

    r: float = np.nan
    low: float = np.nan
    high: float = np.nan


def pearson(x: np.ndarray, y: np.ndarray) -> Correlation:
    if not can_correlate(x, y):
        return Correlation()
    result = stats.pearsonr(x, y)
    return Correlation(float(result.statistic), *map(float, result.confidence_interval()))


def spearman(x: np.ndarray, y: np.ndarray) -> Correlation:
    """The interval is Fisher's, with Bonett and Wright's larger variance for ranks."""
    if not can_correlate(x, y):
        return Correlation()
    r = float(stats.spearmanr(x, y).statistic)
    margin = stats.norm.ppf(0.975) * np.sqrt((1 + r**2 / 2) / (len(x) - 3))
    with np.errstate(divide="ignore"):  # a perfect r has an interval of no width
        low, high = np.tanh(np.arctanh(r) + np.array([-margin, margin]))
    return Correlation(r, float(low), float(high))


def can_correlate(x: np.ndarray, y: np.ndarray) -> bool:
    return bool(len(x) >= MIN_POINTS and np.ptp(x) > 0 and np.ptp(y) > 0)


def regret(chosen: float, results: np.ndarray, higher_is_better: bool) -> float:
    """How much worse a choice is than the best of `results`."""
    return float(np.max(results) - chosen if higher_is_better else chosen - np.min(results))
