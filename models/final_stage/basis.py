"""The factors from which terms are made: curves and steps of one binned covariate."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..sampling import sample_rows

FACTORS = 3  # the most in a term
NONE = -1  # in place of a factor's covariate and shape

_KNOTS = np.array([0.12, 0.3, 0.5, 0.7, 0.88])  # quantiles
# Lines, parabolas, exponentials, hinges, sigmoids, bumps and waves. Steps have the rest of the prior.
FAMILY_SIZES = (1, 1, 2, 10, 10, 10, 4)
FAMILY_PRIOR = (0.25, 0.05, 0.04, 0.1, 0.1, 0.1, 0.06)
CURVES = sum(FAMILY_SIZES)


class Draw(NamedTuple):
    """The terms that are on at one step of a chain."""

    fixed: np.ndarray  # (parts, 2)
    parts: np.ndarray  # (terms,)
    factors: np.ndarray  # (terms, FACTORS, 2): covariate and shape
    coefficients: np.ndarray


class Basis:
    """Shape `s` of a covariate is a curve if s < CURVES, and else a step up or down at one of its edges."""

    def __init__(self, x: np.ndarray, most_bins: int) -> None:
        sample = np.sort(x[sample_rows(len(x))].T.astype(float), axis=1)
        self.edges = [_edges(values, most_bins) for values in sample]
        self.bins = np.array([np.searchsorted(*pair) for pair in zip(self.edges, x.T, strict=True)], np.uint8)
        self.sizes = np.array([len(edges) + 1 for edges in self.edges])
        self.curves = np.zeros((len(sample), most_bins, CURVES))
        self.prior = np.zeros((len(sample), CURVES + 2 * most_bins))
        for values, edges, curves, prior in zip(sample, self.edges, self.curves, self.prior, strict=True):
            ends = np.r_[0, np.searchsorted(values, edges, "right"), len(values)]
            shares = np.diff(ends) / len(values)
            if len(edges) > 1:
                means = np.add.reduceat(values, ends[:-1]) / np.diff(ends)
                curves[: len(means)] = _curves(means, shares)
                prior[:CURVES] = np.repeat(np.divide(FAMILY_PRIOR, FAMILY_SIZES), FAMILY_SIZES)
            # A step is as likely as the rows beside it are many.
            beside = np.repeat(shares[1:] + shares[:-1], 2)
            prior[CURVES : CURVES + len(beside)] = (1 - prior.sum()) * beside / max(beside.sum(), 1e-9)

    def values(self, covariate: int, shape: int) -> np.ndarray:
        """A factor's value in each bin."""
        if shape < CURVES:
            return self.curves[covariate, :, shape]
        edge, down = divmod(shape - CURVES, 2)
        return ((np.arange(self.curves.shape[1]) > edge) != down).astype(float)


def _edges(ordered: np.ndarray, most_bins: int) -> np.ndarray:
    """Between neighbouring values, at quantiles that are closer in the tails."""
    distinct = np.unique(ordered)
    above = np.arange(1, len(distinct))
    if len(distinct) > most_bins:
        even = np.arange(1, most_bins) / most_bins
        ranks = (0.6 * even + 0.2 * (1 - np.cos(np.pi * even))) * len(ordered)
        above = np.unique(np.searchsorted(distinct, ordered[ranks.astype(int)]).clip(1))
    return distinct[above - 1] / 2 + distinct[above] / 2


def _curves(means: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(bins, CURVES), each with the spread of a step at the median."""
    reached = shares.cumsum()
    low, high = means[np.searchsorted(reached, [0.01, 0.99])]
    reach = (high - low) / 2 or np.ptp(means)
    z = means.clip(low - reach, high + reach)  # a stray value must not decide a slope
    z = z - shares @ z
    z = z[:, None] / np.sqrt(shares @ z**2)
    gaps = z - z[np.searchsorted(reached, _KNOTS), 0]
    tame = z.clip(-3, 3)
    curves = np.hstack(
        [
            z,
            tame**2,
            np.exp(tame * [0.7, -0.7]),
            *(np.maximum(side * gaps, 0) for side in (1, -1)),
            *(expit(side * gaps) for side in (3, -3)),
            *(np.exp(-((gaps / width) ** 2) / 2) for width in (0.5, 1.0)),
            np.sin(z * [1, 2]),
            np.cos(z * [1, 2]),
        ]
    )
    spread = np.sqrt(shares @ (curves - shares @ curves) ** 2)
    return curves / np.where(spread > 1e-6, 2 * spread, np.inf)
