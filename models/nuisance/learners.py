"""The learners behind every auxiliary model, and the features and threads that they run on."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import joblib
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from ..network.scaling import robust_columns
from ..sampling import sample_rows

Fold = TypeVar("Fold")

_ROWS_WORTH_THREADS = 100_000
_BLOCK_ROWS = 8192
_thread_pools = cache(ThreadpoolController)


def boosted_trees(trees: int, leaves: int, seed: int, classes: bool = False, **options: Any) -> Any:
    learner = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    return learner(
        max_iter=trees, max_leaf_nodes=leaves, random_state=seed, **{"early_stopping": False} | options
    )


def for_each_fold(fit: Callable[[Fold], None], folds: Iterable[Fold], rows: int) -> None:
    """On a large table, each fold has a thread.

    The learners' own threads spin while they wait for each other, which is very slow on a busy machine.
    """

    def fit_alone(fold: Fold) -> None:
        with _thread_pools().select(user_api="openmp").limit(limits=1):  # this limit is one thread's own
            fit(fold)

    blas = _thread_pools().select(user_api="blas").info()  # a worker limits it to its share of the cores
    cores = min([joblib.cpu_count(), *(pool["num_threads"] for pool in blas)])
    with _thread_pools().limit(limits=1), ThreadPoolExecutor(cores) as threads:
        list((map if rows < _ROWS_WORTH_THREADS else threads.map)(fit_alone, folds))


def in_blocks(predict: Callable[[np.ndarray], np.ndarray], x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Predictions for some rows. Every tree reads every row, so blocks that fit the cache are quicker."""
    return np.concatenate([predict(x[block]) for block in np.array_split(rows, len(rows) // _BLOCK_ROWS + 1)])


def standardised(x: np.ndarray) -> np.ndarray:
    """Features with unit spread, after pulling in far outliers that would dominate a linear model."""
    low, high, centre, _ = robust_columns(x).astype(x.dtype)
    scaled = x.clip(low, high)
    scaled -= centre
    spread = scaled[sample_rows(len(x))].std(axis=0)
    scaled /= np.where(spread > 0, spread, 1)
    return scaled
