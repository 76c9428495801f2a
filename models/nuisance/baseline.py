"""A second look at what the bag left unexplained, for average effects alone.

The bias of a doubly robust estimate is the product of two errors, the outcome model's and the propensity's.
Smooth networks blur the sharp rules by which treatments are often assigned; trees pick up what they miss.
"""

import numpy as np

from ...data.dataset import Dataset
from .folds import cross_fitting_splits
from .learners import boosted_trees, threads_for

_MIN_ROWS = 200


def baseline_correction(dataset: Dataset, residual: np.ndarray, seed: int = 0) -> np.ndarray:
    """What to add to both of each row's outcomes: cross-fitted boosting, shrunk to the part that predicts."""
    correction = np.zeros(len(residual))
    if len(residual) < _MIN_ROWS or not residual.any():
        return correction
    boosted = boosted_trees(int(np.clip(np.sqrt(len(residual)), 20, 100)), 6, seed)
    scale = np.abs(residual).mean()  # boosting keeps its gradients in float32
    with threads_for(len(residual)):
        # Folds of their own, so that this model's errors and the propensity's share as little as possible.
        for training, held_out in cross_fitting_splits(dataset, seed + 2):
            boosted.fit(dataset.x[training], (residual[training] - residual[training].mean()) / scale)
            correction[held_out] = scale * boosted.predict(dataset.x[held_out])
    size = correction @ correction
    return correction * np.clip(correction @ residual / size, 0, 1) if size else correction
