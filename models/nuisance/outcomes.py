"""Each arm's expected outcome, from models that never saw the row. No STARNet is among them."""

from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from ...data.dataset import Dataset
from ..sampling import sample_rows
from .folds import assign_folds
from .learners import boosted_trees, for_each_fold, in_blocks, standardised

_FOLDS = 3
_MAX_TRAINING_ROWS = 30_000  # for each arm and fold
_MIN_BOOSTING_ROWS = 60
_MAX_BOOSTING_FEATURES = 500


def estimate_outcomes(dataset: Dataset, seed: int) -> np.ndarray:
    """(rows, arms): a T-learner by ridge regression, boosted trees or their mean, whichever fits best."""
    x, y = standardised(dataset.x), dataset.y
    folds = assign_folds(dataset, _FOLDS, seed)
    centre, spread = y.mean(), y.std()
    target = (y - centre) / spread
    candidates = np.zeros((2, len(y), dataset.n_arms))  # model, row, arm

    def fit(fold: int) -> None:
        held_out, training = np.flatnonzero(folds == fold), folds != fold
        for arm in np.unique(dataset.arm[training]):
            rows = np.flatnonzero(training & (dataset.arm == arm))
            rows = rows[sample_rows(len(rows), _MAX_TRAINING_ROWS)]
            weight = None if dataset.weight is None else dataset.weight[rows]
            candidates[:, held_out, arm] = [
                in_blocks(learner.fit(x[rows], target[rows], sample_weight=weight).predict, x, held_out)
                for learner in _learners(len(rows), x.shape[1], seed)
            ]

    for_each_fold(fit, np.unique(folds), len(y))
    blends = [*candidates, candidates.mean(axis=0)]
    return centre + spread * min(
        blends, key=lambda blend: dataset.weights @ (target - dataset.observed(blend)) ** 2
    )


def _learners(rows: int, features: int, seed: int) -> list[Any]:
    linear = Ridge(alpha=features)
    if rows < _MIN_BOOSTING_ROWS or features > _MAX_BOOSTING_FEATURES:
        return [linear]
    trees = int(min(np.sqrt(rows), 60))
    return [linear, boosted_trees(trees, 8, seed, learning_rate=0.2, min_samples_leaf=10, max_bins=63)]
