"""What the auxiliary models of inference share: folds that keep clusters whole, and tame features."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from ..data.dataset import Dataset

_SAMPLE_ROWS = 20_000
_MAX_TRAINING_ROWS = 200_000
_ROWS_WORTH_THREADS = 100_000
_thread_pools = cache(ThreadpoolController)


def threads_for(rows: int) -> AbstractContextManager:
    """On small data, threads spend longer waiting for each other than working."""
    return _thread_pools().limit(limits=1 if rows < _ROWS_WORTH_THREADS else None)


def assign_folds(dataset: Dataset, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Units are dealt out in order of their treated share, so every fold gets both arms."""
    units = np.arange(len(dataset.y)) if dataset.cluster is None else dataset.cluster
    share = np.bincount(units, dataset.treated) / np.bincount(units)
    order = np.lexsort((np.random.default_rng(seed).random(len(share)), share))
    return (np.argsort(order) % n_folds)[units]


def cross_fitting_splits(dataset: Dataset, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Training and held-out rows: five folds, or two where half of the rows are plenty."""
    folds = assign_folds(dataset, 5 if len(dataset.y) <= _SAMPLE_ROWS else 2, seed)
    for fold in np.unique(folds):
        training = np.flatnonzero(folds != fold)
        yield training[sample_rows(len(training), _MAX_TRAINING_ROWS)], np.flatnonzero(folds == fold)


def sample_rows(rows: int, limit: int = _SAMPLE_ROWS) -> np.ndarray:
    """All the rows, or a fixed random sample of them, in order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:limit])


def standardised(x: np.ndarray) -> np.ndarray:
    """Features with unit spread, after pulling in far outliers that would dominate a linear model."""
    sample = x[sample_rows(len(x))]
    low, high = np.quantile(sample, [0.01, 0.99], axis=0)
    reach = np.where(high > low, high - low, 1)  # a rare indicator keeps its two values
    bounds = (low - reach).astype(x.dtype), (high + reach).astype(x.dtype)
    sample = sample.clip(*bounds)
    spread = sample.std(axis=0)
    scaled = x.clip(*bounds)
    scaled -= sample.mean(axis=0)
    scaled /= np.where(spread > 0, spread, 1)
    return scaled
