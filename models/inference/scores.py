"""Doubly robust (AIPW) scores: for each row and arm, a value whose expectation is that arm's mean outcome.

    Γ(a) = μ(a, x) + 1{A = a} (Y - μ(a, x)) / e(a, x)

Source: Robins et al. (1994), as set out under "Average Treatment Effects" in grf's REFERENCE.md.
"""

import numpy as np

from ...data.dataset import Dataset
from ..nuisance.propensity import POSITIVITY_RATIO, Propensity, arm_shares


def doubly_robust_scores(dataset: Dataset, outcomes: np.ndarray, propensity: Propensity) -> np.ndarray:
    """(rows, arms), from (rows, arms) `outcomes` that were not fitted to their own rows.

    Average them with `dataset.weights`, and sum their errors within `dataset.units`.
    """
    scores = filled_outcomes(dataset, outcomes)
    chances = np.maximum(propensity.scores, propensity_floor(dataset, propensity))
    errors = (dataset.y - dataset.observed(scores)) / dataset.observed(chances)
    scores[np.arange(len(scores)), dataset.arm] += errors
    return scores


def filled_outcomes(dataset: Dataset, outcomes: np.ndarray) -> np.ndarray:
    """A row that was in every bag gets its arm's mean; the propensity alone then adjusts for it."""
    totals = np.bincount(dataset.arm, dataset.weights * dataset.y, dataset.n_arms)
    return np.where(np.isfinite(outcomes), outcomes, totals / np.bincount(dataset.arm, dataset.weights))


def propensity_floor(dataset: Dataset, propensity: Propensity) -> np.ndarray:
    """By arm. It caps the weights from an estimated propensity."""
    return arm_shares(dataset) * (0.0 if propensity.model == "known" else POSITIVITY_RATIO / 2)
