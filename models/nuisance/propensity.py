"""The propensity score: each row's chance of each arm, from a model that never saw the row."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from ...data.dataset import Dataset
from .classifier import class_probabilities
from .folds import cross_fitting_splits

# A row violates positivity when its chance of an arm is under this fraction of that arm's share of all rows.
# The bar is relative, so that a treatment that is rare for everyone alike passes.
POSITIVITY_RATIO = 0.05


@dataclass(frozen=True)
class Propensity:
    scores: np.ndarray  # (rows, arms), strictly between 0 and 1
    model: str  # "known", "logistic", "boosted", or "cross-fitted" where format 1 did not record which


def positivity_bounds(treated: np.ndarray) -> tuple[float, float]:
    share = float(treated.mean())
    return POSITIVITY_RATIO * share, 1 - POSITIVITY_RATIO * (1 - share)


def arm_shares(dataset: Dataset) -> np.ndarray:
    return np.bincount(dataset.arm, dataset.weights, dataset.n_arms) / dataset.weights.sum()


def estimate_propensity(dataset: Dataset, seed: int = 0) -> Propensity:
    """The design's own propensity if it is known, and otherwise a cross-fitted one."""
    if dataset.propensity is not None:
        return Propensity(dataset.propensity, "known")
    splits = list(cross_fitting_splits(dataset, seed))
    scores, model = class_probabilities(dataset.x, dataset.arm, dataset.weight, splits, seed)
    return Propensity(_with_violations_marked(scores, dataset), model)


def _with_violations_marked(scores: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Penalties keep scores away from 0, which would hide a group that never gets one of the arms.

    So where a long run of rows, in order of score, holds almost none of an arm, the count has the last word
    (isotonic calibration). One unit is added to that count, so that a short run proves nothing.
    """
    weights, marked = dataset.weights, scores.copy()
    unit_weights = np.bincount(dataset.units, weights)
    unit = unit_weights @ unit_weights / unit_weights.sum()
    for arm, share in enumerate(arm_shares(dataset)):
        _, ranks = np.unique(scores[:, arm], return_inverse=True)
        ties = np.bincount(ranks, weights)
        runs = isotonic_regression(np.bincount(ranks, weights * (dataset.arm == arm)) / ties, weights=ties)
        rate = (runs.x + unit / np.repeat(runs.weights, np.diff(runs.blocks)))[ranks]
        np.minimum(marked[:, arm], rate, out=marked[:, arm], where=rate < POSITIVITY_RATIO * share)
    return marked / marked.sum(axis=1, keepdims=True)
