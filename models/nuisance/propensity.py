"""The propensity score: each row's chance of each arm, from a model that never saw the row."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import isotonic_regression

from ...data.dataset import Dataset
from .classifier import class_probabilities
from .folds import cross_fitting_splits
from .sites import find_sites

# A row violates positivity when its chance of an arm is under this fraction of that arm's share of all rows.
# The bar is relative, so that a treatment that is rare for everyone alike passes.
POSITIVITY_RATIO = 0.05
_RAKING_ROUNDS = 20


@dataclass(frozen=True)
class Propensity:
    scores: np.ndarray  # (rows, arms), strictly between 0 and 1
    model: str  # "known", "logistic", "boosted", or "cross-fitted" where format 1 did not record which


def arm_shares(dataset: Dataset) -> np.ndarray:
    return np.bincount(dataset.arm, dataset.weights, dataset.n_arms) / dataset.weights.sum()


def estimate_propensity(dataset: Dataset, seed: int = 0) -> Propensity:
    """The design's own propensity if it is known, and otherwise a cross-fitted one."""
    if dataset.propensity is not None:
        return Propensity(dataset.propensity, "known")
    return Propensity(*_cross_fitted(dataset, dataset.arm, seed))


def estimate_response(dataset: Dataset, seed: int = 0) -> tuple[Propensity, np.ndarray]:
    """For rows of which some lack an outcome: the propensity, and the chance of an outcome under each arm.

    One model gives both, since it predicts the pair of a row's arm and whether its outcome is missing.
    """
    pairs, labels = np.unique(2 * dataset.arm.astype(int) + np.isnan(dataset.y), return_inverse=True)
    joint = np.zeros((len(labels), 2 * dataset.n_arms))
    joint[:, pairs], model = _cross_fitted(dataset, labels, seed)
    scores = joint[:, ::2] + joint[:, 1::2]
    known = dataset.propensity
    return Propensity(scores, model) if known is None else Propensity(known, "known"), joint[:, ::2] / scores


def _cross_fitted(dataset: Dataset, labels: np.ndarray, seed: int) -> tuple[np.ndarray, str]:
    sites = find_sites(dataset)
    strata = sites.codes if sites and sites.varies else None
    units = dataset if strata is None else replace(dataset, cluster=None)
    splits = list(cross_fitting_splits(units, seed))
    scores, model = class_probabilities(dataset.x, labels, dataset.weight, splits, seed)
    scores = _with_violations_marked(scores, labels, units)
    return scores if strata is None else _raked(scores, labels, dataset.weights, strata), model


def _raked(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Iterative proportional fitting: each site gets the intercepts that match its own counts."""
    for _ in range(_RAKING_ROUNDS):
        for label, column in enumerate(scores.T):
            counts = np.bincount(sites, weights * (labels == label))
            column *= (counts / np.bincount(sites, weights * column))[sites]
        scores = scores.clip(1e-6)
        scores /= scores.sum(axis=1, keepdims=True)
    return scores


def _with_violations_marked(scores: np.ndarray, labels: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Penalties keep scores away from 0, which would hide a group that never gets one of the arms.

    So where a long run of rows, in order of score, holds almost none of an arm, the count has the last word
    (isotonic calibration). One unit is added to that count, so that a short run proves nothing.
    """
    weights, marked = dataset.weights, scores.copy()
    unit_weights = np.bincount(dataset.units, weights)
    unit = unit_weights @ unit_weights / unit_weights.sum()
    for arm, share in enumerate(np.bincount(labels, weights) / weights.sum()):
        _, ranks = np.unique(scores[:, arm], return_inverse=True)
        ties = np.bincount(ranks, weights)
        runs = isotonic_regression(np.bincount(ranks, weights * (labels == arm)) / ties, weights=ties)
        rate = (runs.x + unit / np.repeat(runs.weights, np.diff(runs.blocks)))[ranks]
        np.minimum(marked[:, arm], rate, out=marked[:, arm], where=rate < POSITIVITY_RATIO * share)
    return marked / marked.sum(axis=1, keepdims=True)
