"""Each arm's expected outcome, from models that never saw the row. No STARNet is among them."""

import numpy as np
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

from ...data.dataset import Dataset
from ..sampling import sample_rows
from .folds import assign_folds
from .learners import boosted_trees, standardised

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
    with threadpool_limits(1):
        for fold in np.unique(folds):
            held_out = folds == fold
            for arm in np.unique(dataset.arm[~held_out]):
                rows = np.flatnonzero(~held_out & (dataset.arm == arm))
                rows = rows[sample_rows(len(rows), _MAX_TRAINING_ROWS)]
                candidates[:, held_out, arm] = _predictions(x[rows], target[rows], x[held_out], seed)
    blends = [*candidates, candidates.mean(axis=0)]
    return centre + spread * min(blends, key=lambda blend: np.mean((target - dataset.observed(blend)) ** 2))


def _predictions(x: np.ndarray, y: np.ndarray, held_out: np.ndarray, seed: int) -> list[np.ndarray]:
    linear = Ridge(alpha=x.shape[1]).fit(x, y).predict(held_out)
    if len(y) < _MIN_BOOSTING_ROWS or x.shape[1] > _MAX_BOOSTING_FEATURES:
        return [linear, linear]
    boosted = boosted_trees(
        60, 8, seed, learning_rate=0.15, min_samples_leaf=10, max_bins=63, early_stopping="auto"
    )
    return [linear, boosted.fit(x, y).predict(held_out)]
