"""Folds for cross-fitting, which keep clusters whole."""

from collections.abc import Iterator

import numpy as np

from ...data.dataset import Dataset
from ..sampling import SAMPLE_ROWS, sample_rows

_MAX_TRAINING_ROWS = 100_000

Split = tuple[np.ndarray, np.ndarray]  # training rows, held-out rows


def assign_folds(dataset: Dataset, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Units are dealt out in order of their mean arm, so every fold gets each arm."""
    units = dataset.units
    share = np.bincount(units, dataset.arm) / np.bincount(units)
    order = np.lexsort((np.random.default_rng(seed).random(len(share)), share))
    return (np.argsort(order) % n_folds)[units]


def cross_fitting_splits(dataset: Dataset, seed: int) -> Iterator[Split]:
    """Training and held-out rows: five folds, or two where half of the rows are plenty."""
    folds = assign_folds(dataset, 5 if len(dataset.y) <= SAMPLE_ROWS else 2, seed)
    for fold in np.unique(folds):
        training = np.flatnonzero(folds != fold)
        yield training[sample_rows(len(training), _MAX_TRAINING_ROWS)], np.flatnonzero(folds == fold)
