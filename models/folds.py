"""What the auxiliary models of inference share: folds that keep clusters whole, and tame features."""

import numpy as np

from ..data.dataset import Dataset

_SAMPLE_ROWS = 20_000


def assign_folds(dataset: Dataset, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Units are dealt out in order of their treated share, so every fold gets both arms."""
    units = np.arange(len(dataset.y)) if dataset.cluster is None else dataset.cluster
    share = np.bincount(units, dataset.treated) / np.bincount(units)
    order = np.lexsort((np.random.default_rng(seed).random(len(share)), share))
    return (np.argsort(order) % n_folds)[units]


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
