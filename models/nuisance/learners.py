"""The learners behind every auxiliary model, and the features and threads that they run on."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from ..network.scaling import robust_columns
from ..sampling import sample_rows

_ROWS_WORTH_THREADS = 100_000
_thread_pools = cache(ThreadpoolController)


def boosted_trees(trees: int, leaves: int, seed: int, classes: bool = False, **options: Any) -> Any:
    learner = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    return learner(
        max_iter=trees, max_leaf_nodes=leaves, random_state=seed, **{"early_stopping": False} | options
    )


def threads_for(rows: int) -> AbstractContextManager:
    """On small data, threads spend longer waiting for each other than working."""
    return _thread_pools().limit(limits=1 if rows < _ROWS_WORTH_THREADS else None)


def standardised(x: np.ndarray) -> np.ndarray:
    """Features with unit spread, after pulling in far outliers that would dominate a linear model."""
    low, high, centre, _ = robust_columns(x).astype(x.dtype)
    scaled = x.clip(low, high)
    scaled -= centre
    spread = scaled[sample_rows(len(x))].std(axis=0)
    scaled /= np.where(spread > 0, spread, 1)
    return scaled
