"""Each row's chance of treatment, predicted by a model that never saw the row or its cluster."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from ...data.dataset import Dataset, two_arm_chances
from .folds import cross_fitting_splits
from .learners import boosted_trees, standardised, threads_for

# A row violates positivity when its chance of an arm is under this fraction of that arm's share of all rows.
# The bar is relative, so that a treatment that is rare for everyone alike passes.
POSITIVITY_RATIO = 0.05
_MIN_BOOSTING_ARM = 40
_INVERSE_PENALTIES = (1e-4, 3e-3, 3e-2, 0.3, 10.0)
_FLOOR = 1e-6


@dataclass(frozen=True)
class Propensity:
    scores: np.ndarray  # (rows, arms), strictly between 0 and 1
    model: str  # "known", "logistic", "boosted", or "cross-fitted" where format 1 did not record which


def positivity_bounds(treated: np.ndarray) -> tuple[float, float]:
    share = float(treated.mean())
    return POSITIVITY_RATIO * share, 1 - POSITIVITY_RATIO * (1 - share)


def estimate_propensity(dataset: Dataset, seed: int = 0) -> Propensity:
    """The design's own propensity if known; else logistic or boosted, whichever has the lower log-loss."""
    if dataset.propensity is not None:
        return Propensity(dataset.propensity, "known")
    treated = dataset.treated
    x = standardised(dataset.x)
    candidates: dict[tuple[str, float], np.ndarray] = {}
    with threads_for(len(x)), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an unfinished fit just loses on log-loss
        for training, held_out in cross_fitting_splits(dataset, seed):
            for name, scores in _predictions(x[training], treated[training], x[held_out], seed):
                candidates.setdefault(name, np.full(len(x), np.nan))[held_out] = scores.clip(
                    _FLOOR, 1 - _FLOOR
                )
    losses = {name: -np.log(np.where(treated, p, 1 - p)).mean() for name, p in candidates.items()}
    best = min((name for name in losses if np.isfinite(losses[name])), key=losses.__getitem__)
    return Propensity(two_arm_chances(_with_holes_marked(candidates[best], dataset)), best[0])


def _with_holes_marked(scores: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Penalties keep scores away from 0 and 1, which would hide a group that never gets one of the arms.

    So where a long run of rows, in order of score, holds almost none of an arm, the count has the last word.
    One unit is added to that count, so that a short run proves nothing.
    """
    treated = dataset.treated
    _, ranks, ties = np.unique(scores, return_inverse=True, return_counts=True)
    runs = isotonic_regression(np.bincount(ranks, treated) / ties, weights=ties)
    rate, length = runs.x[ranks], np.repeat(runs.weights, np.diff(runs.blocks))[ranks]
    doubt = (1 if dataset.cluster is None else np.bincount(dataset.cluster)[dataset.cluster].mean()) / length
    low, high = positivity_bounds(treated)
    scores = np.where(rate + doubt < low, np.minimum(scores, rate + doubt), scores)
    return np.where(rate - doubt > high, np.maximum(scores, rate - doubt), scores)


def _predictions(
    x: np.ndarray, treated: np.ndarray, held_out: np.ndarray, seed: int
) -> Iterator[tuple[tuple[str, float], np.ndarray]]:
    smaller_arm = min(treated.sum(), (~treated).sum())
    yield ("logistic", 0.0), np.full(len(held_out), treated.mean())
    if smaller_arm == 0:
        return
    logistic = LogisticRegression(warm_start=True, tol=1e-3)
    for inverse_penalty in _INVERSE_PENALTIES:
        logistic.set_params(C=inverse_penalty).fit(x, treated)
        yield ("logistic", inverse_penalty), logistic.predict_proba(held_out)[:, 1].astype(float)
    if smaller_arm >= _MIN_BOOSTING_ARM:
        leaves = int(np.clip(np.sqrt(len(x)) / 10, 4, 16))
        stopping: dict[str, Any] = {
            "early_stopping": True,
            "validation_fraction": 0.15,
            "n_iter_no_change": 8,
        }
        boosted = boosted_trees(300, leaves, seed, True, learning_rate=0.2, l2_regularization=5.0, **stopping)
        yield ("boosted", 0.0), boosted.fit(x, treated).predict_proba(held_out)[:, 1]
