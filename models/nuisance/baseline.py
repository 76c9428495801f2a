"""A cross-fitted correction to the outcome model's baseline, for average effects alone.

The bias of a doubly robust estimate is the product of two errors, the outcome model's and the propensity's.
Boosted trees pick up the sharp rules that networks blur, and ridge regression what a small table taught them
too little of.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import lsq_linear
from sklearn.linear_model import RidgeCV

from ...data.dataset import Dataset
from ..sampling import sample_rows
from .classifier import quantile_codes
from .folds import Split, cross_fitting_splits
from .learners import boosted_trees, for_each_fold, in_blocks, standardised
from .sites import demeaned

_MIN_ROWS = 20
_MIN_BOOSTING_ROWS = 200
_MAX_RIDGE_FEATURES = 300
_MAX_RIDGE_CELLS = 2_000_000
_MAX_STRETCH = 2


def corrected_outcomes(dataset: Dataset, outcomes: np.ndarray, sites: np.ndarray | None) -> np.ndarray:
    """`outcomes` with one amount added to all of a row's arms. Rows whose `y` is NaN only receive it."""
    observed = ~np.isnan(dataset.y)
    weights, residual = dataset.weights * observed, np.nan_to_num(dataset.y - dataset.observed(outcomes))
    # Learning within arms and sites keeps the effect, and the sites' levels, out of the baseline.
    cells = dataset.arm.astype(np.int64) + (0 if sites is None else dataset.n_arms * sites)
    target = demeaned(residual, cells, weights)
    correction = np.zeros(len(target))
    if observed.sum() >= _MIN_ROWS and (scale := np.abs(target[observed]).mean()) > 0:
        units = dataset if sites is None else replace(dataset, cluster=None)
        baseline = outcomes.mean(axis=1)
        learnt = scale * _held_out_predictions(units, target / scale, cells)
        # The last column lets a baseline be stretched, or shrunk as far as a constant.
        columns = np.column_stack([learnt, baseline - baseline.mean()])
        root = np.sqrt(weights) / scale
        design = demeaned(columns, cells, weights) * root[:, None]
        bounds = [0, 0, -1], [_MAX_STRETCH, _MAX_STRETCH, 1]
        correction = columns @ lsq_linear(design, target * root, bounds, method="bvls").x
    if sites is not None:
        left = demeaned(residual - correction, dataset.arm, weights)
        return outcomes + (correction + left - demeaned(left, sites, weights))[:, None]
    return outcomes + correction[:, None]


def _held_out_predictions(dataset: Dataset, target: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(rows, 2): of ridge regression and of boosted trees."""
    (count, width), observed = dataset.x.shape, ~np.isnan(dataset.y)
    predictions = np.zeros((count, 2))
    x, codes = standardised(dataset.x), quantile_codes(dataset.x)

    def fit(split: Split) -> None:
        training, held_out = split
        rows = training[observed[training]]
        if len(rows) >= _MIN_BOOSTING_ROWS:
            boosted = boosted_trees(int(np.clip(np.sqrt(count), 20, 100)), 6, 0, learning_rate=0.15)
            boosted.fit(codes[rows], target[rows], None if dataset.weight is None else dataset.weight[rows])
            predictions[held_out, 1] = in_blocks(boosted.predict, codes, held_out)
        if len(rows) > 2 and width <= _MAX_RIDGE_FEATURES:
            rows = rows[sample_rows(len(rows), _MAX_RIDGE_CELLS // width)]
            weights = dataset.weights[rows]
            ridge = RidgeCV(len(rows) * np.logspace(-4, 1, 6), fit_intercept=False)
            ridge.fit(demeaned(x[rows].astype(float), cells[rows], weights), target[rows], weights)
            predictions[held_out, 0] = (x @ ridge.coef_.astype(x.dtype))[held_out]

    # Folds of their own, so that this model's errors and the propensity's share as little as possible.
    for_each_fold(fit, cross_fitting_splits(dataset, 2), count)
    return predictions
