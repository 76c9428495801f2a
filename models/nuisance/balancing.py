"""Entropy balancing: the least change to inverse propensity weights that makes an arm match a population.

    v ∝ v0 exp(λ·φ(x)),  where λ minimises  log Σ v0 exp(λ·(φ - mean φ)) + |λ|² Σ v0² / 2

The penalty trades imbalance against variance as if the part of the outcome that the model missed were a
combination of the basis φ with as much variance as the noise.
Source: Hainmueller (2012), as set out in the documentation of WeightIt's `method_ebal`.
"""

from itertools import combinations

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from ..sampling import sample_rows
from .learners import standardised

_MAX_CELLS = 30_000_000
_MAX_FUNCTIONS = 250
_HARMONICS = 8
_BINS = 8
_CANDIDATES = 12  # features that get curves and products
_PROGNOSIS_SCALE = 3


def balancing_basis(x: np.ndarray, prognosis: np.ndarray, propensity: np.ndarray) -> np.ndarray:
    """(rows, functions) with a total variance of 1: the prognostic score, and then each feature's line, the
    cosines of its rank, and products of those. Smooth functions of relevant features have most variance."""
    rows, x = sample_rows(len(x)), standardised(x)
    relevance = _relevance(x[rows], np.column_stack([prognosis[rows], propensity[rows]]))
    leading = np.argsort(-relevance)[:_CANDIDATES]
    # A term is a product of (feature, harmonic) factors. Harmonic 0 is the feature itself.
    terms: list[tuple[tuple[int, int], ...]] = [((feature, 0),) for feature in range(x.shape[1])]
    harmonics, ranks = {}, {}
    for feature in leading:
        levels, counts = np.unique(x[rows, feature], return_counts=True)
        harmonics[feature] = range(1, min(len(levels), _HARMONICS + 1))
        middles = (counts.cumsum() - counts / 2) / len(rows)
        ranks[feature] = middles.astype(np.float32)[levels[:-1].searchsorted(x[:, feature])]
        terms += [((feature, k),) for k in harmonics[feature] if len(levels) > 2]
    for a, b in combinations(leading, 2):
        terms += [((a, j), (b, k)) for j in harmonics[a][:2] for k in harmonics[b][:2]]
    scales = np.array([np.prod([relevance[feature] / max(k, 1) for feature, k in term]) for term in terms])
    chosen = np.argsort(-scales, kind="stable")[: min(_MAX_FUNCTIONS, _MAX_CELLS // len(x))]

    basis = np.ones((len(x), 1 + len(chosen)), np.float32, order="F")
    basis[:, 0] = _unit(prognosis)
    for column, index in zip(basis.T[1:], chosen, strict=True):
        for feature, k in terms[index]:
            column *= _unit(np.cos(np.float32(np.pi * k) * ranks[feature])) if k else x[:, feature]
        column[:] = _unit(column)
    scales = np.r_[_PROGNOSIS_SCALE, scales[chosen]]
    basis *= (scales / np.linalg.norm(scales)).astype(np.float32)
    return basis


def balanced(basis: np.ndarray, weights: np.ndarray, target: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """An arm's weights, tilted so that its mean of `basis` nears `target`. Strata keep their totals."""
    totals, penalty = np.bincount(strata, weights), weights @ weights
    basis = (basis - target.astype(basis.dtype)).astype(float)
    # Steps are scaled by the Hessian at 0, which leaves the optimiser a few iterations' work.
    sample = sample_rows(len(basis))
    rooted = basis[sample] * np.sqrt(weights[sample] / weights[sample].sum())[:, None]
    curvature, axes = np.linalg.eigh(rooted.T @ rooted)
    axes /= np.sqrt(curvature.clip(0) + penalty)

    def tilted(step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raw = weights * np.exp((basis @ (axes @ step)).clip(-50, 50))
        ratios = np.bincount(strata, raw).clip(1e-300) / totals.clip(1e-300)
        return raw / ratios[strata], ratios

    def dual(step: np.ndarray) -> tuple[float, np.ndarray]:
        (shares, ratios), slopes = tilted(step), axes @ step
        value = totals @ np.log(ratios) + penalty * (slopes @ slopes) / 2
        return value, (shares @ basis + penalty * slopes) @ axes

    options = {"gtol": np.sqrt(penalty) / 1000, "ftol": 0, "maxiter": 100}
    return tilted(minimize(dual, np.zeros(len(axes)), jac=True, method="L-BFGS-B", options=options).x)[0]


def effective_parameters(basis: np.ndarray, y: np.ndarray) -> float:
    """The degrees of freedom of the ridge regression that generalised cross-validation chooses."""
    basis, y = basis - basis.mean(axis=0, dtype=float), y - y.mean()
    spectrum, axes = np.linalg.eigh(basis.T @ basis)
    spectrum, penalties = spectrum.clip(1e-6), np.geomspace(1e-3, 10 * len(y), 40)[:, None]
    kept = spectrum / (spectrum + penalties)
    errors = y @ y - (kept * (2 - kept)) @ ((y @ basis @ axes) ** 2 / spectrum)
    freedom = kept.sum(axis=1)
    scores = np.where(freedom < len(y) / 2, errors / (len(y) - freedom) ** 2, np.inf)
    return float(freedom[scores.argmin()])


def _relevance(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each feature, the fourth root of its correlation ratios with the prognosis and the propensity."""
    targets = np.column_stack([_unit(target) for target in targets.T])
    shares = np.r_[1, np.full(targets.shape[1] - 1, 1 / (targets.shape[1] - 1))]
    explained = np.full(x.shape[1], 1e-9)
    for feature, values in enumerate(x.T):
        bins = (ndtr(values) * _BINS).astype(int)
        sums = np.array([np.bincount(bins, target) for target in targets.T])
        explained[feature] += shares @ sums**2 @ (1 / np.bincount(bins).clip(1)) / len(x)
    return (explained / explained.max()) ** 0.25


def _unit(values: np.ndarray) -> np.ndarray:
    """Centred, with unit variance; or 0, where all that varies is rounding."""
    spread = values.std()
    return (values - values.mean()) / (spread if spread > 1e-6 * np.abs(values).max() else np.inf)
