"""The R-loss and the doubly robust loss: scores for a model's effects that need no ground truth."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

from ..data.dataset import Dataset
from .doubly_robust import design_factor
from .folds import assign_folds, sample_rows, standardised
from .propensity import estimate_propensity

_FOLDS = 3
_CAUTION = 0.9  # standard errors
_MAX_TRAINING_ROWS = 30_000  # for each arm and fold
_MIN_BOOSTING_ROWS = 60
_MAX_BOOSTING_FEATURES = 500
_PROPENSITY_FLOOR = 0.02  # keeps one row's inverse weight from deciding the doubly robust loss


def cross_fit_nuisances(dataset: Dataset, seed: int = 0) -> np.ndarray:
    """Control outcome, treated outcome and propensity, (rows, 3), from models that never saw the row.

    No STARNet is among those models, so that the losses favour no trial.
    """
    x, y = standardised(dataset.x), dataset.y
    folds = assign_folds(dataset, _FOLDS, seed)
    centre, spread = y.mean(), y.std()
    target = (y - centre) / spread
    candidates = np.zeros((2, len(y), 2))  # model, row, arm
    with threadpool_limits(1):
        for fold in np.unique(folds):
            held_out = folds == fold
            for arm in (0, 1):
                rows = np.flatnonzero(~held_out & (dataset.treated == arm))
                if len(rows):
                    rows = rows[sample_rows(len(rows), _MAX_TRAINING_ROWS)]
                    candidates[:, held_out, arm] = _predictions(x[rows], target[rows], x[held_out], seed)
    blends = [*candidates, candidates.mean(axis=0)]
    outcomes = min(blends, key=lambda blend: np.mean((target - dataset.observed(blend)) ** 2))
    return np.column_stack([centre + spread * outcomes, estimate_propensity(dataset).scores])


def selection_losses(dataset: Dataset, nuisances: np.ndarray, oob_outcomes: np.ndarray) -> dict[str, float]:
    """Losses of the out-of-bag effects, in the outcome's units squared. Lower is better.

    `cautious_r_loss` adds part of the standard error of the R-loss's gain over a constant effect, so that
    variation in the effect has to earn its place.
    """
    effect = oob_outcomes[:, 1] - oob_outcomes[:, 0]
    control, treated, propensity = nuisances.T
    expected = control + propensity * (treated - control)
    r_errors = dataset.y - expected - (dataset.treated - propensity) * effect
    bounded = propensity.clip(_PROPENSITY_FLOOR, 1 - _PROPENSITY_FLOOR)
    weight = np.where(dataset.treated, 1 / bounded, -1 / (1 - bounded))
    dr_errors = treated - control + weight * (dataset.y - dataset.observed(nuisances)) - effect
    r_loss = float(np.nanmean(r_errors**2))
    varying = (dataset.treated - propensity) * (effect - np.nanmean(effect))
    gain_error = 2 * float(np.sqrt(r_loss * np.nanmean(varying**2) / len(effect)))
    if dataset.cluster is not None:
        gain_error *= design_factor(np.nan_to_num(r_errors * varying), dataset.cluster)
    return {
        "r_loss": r_loss,
        "dr_loss": float(np.nanmean(dr_errors**2)),
        "cautious_r_loss": r_loss + _CAUTION * gain_error,
    }


def _predictions(x: np.ndarray, y: np.ndarray, held_out: np.ndarray, seed: int) -> list[np.ndarray]:
    linear = Ridge(alpha=x.shape[1]).fit(x, y).predict(held_out)
    if len(y) < _MIN_BOOSTING_ROWS or x.shape[1] > _MAX_BOOSTING_FEATURES:
        return [linear, linear]
    boosted = HistGradientBoostingRegressor(
        learning_rate=0.15, max_iter=60, max_leaf_nodes=8, min_samples_leaf=10, max_bins=63, random_state=seed
    )
    return [linear, boosted.fit(x, y).predict(held_out)]
