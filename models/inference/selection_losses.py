"""The R-loss and the doubly robust loss: scores for a model's effects that need no ground truth.

R-loss: the mean of (Y - m - (T - e) τ)², as in `r_learner.py`. DR loss: the mean of (Γ - τ)², where Γ is the
row's AIPW score, as in `aipw.py`.
"""

import numpy as np

from ...data.dataset import Dataset
from ..nuisance.nuisances import Nuisances
from .aipw import design_factor
from .r_learner import Residuals

_CAUTION = 0.9  # standard errors
_PROPENSITY_FLOOR = 0.02  # keeps one row's inverse weight from deciding the doubly robust loss


def selection_losses(dataset: Dataset, nuisances: Nuisances, oob_outcomes: np.ndarray) -> dict[str, float]:
    """Losses of the out-of-bag effects, in the outcome's units squared. Lower is better.

    `cautious_r_loss` adds part of the standard error of the R-loss's gain over a constant effect, so that
    variation in the effect has to earn its place.
    """
    effect = oob_outcomes[:, 1] - oob_outcomes[:, 0]
    (control, treated), propensity = nuisances.outcomes.T, nuisances.propensity.scores[:, 1]
    residuals = Residuals.of(dataset.y, dataset.treated, nuisances.outcomes, propensity)
    r_errors = residuals.errors(effect)
    bounded = propensity.clip(_PROPENSITY_FLOOR, 1 - _PROPENSITY_FLOOR)
    weight = np.where(dataset.treated, 1 / bounded, -1 / (1 - bounded))
    dr_errors = treated - control + weight * (dataset.y - dataset.observed(nuisances.outcomes)) - effect
    r_loss = float(np.nanmean(r_errors**2))
    varying = residuals.treatment * (effect - np.nanmean(effect))
    gain_error = 2 * float(np.sqrt(r_loss * np.nanmean(varying**2) / len(effect)))
    if dataset.cluster is not None:
        gain_error *= design_factor(np.nan_to_num(r_errors * varying), dataset.cluster)
    return {
        "r_loss": r_loss,
        "dr_loss": float(np.nanmean(dr_errors**2)),
        "cautious_r_loss": r_loss + _CAUTION * gain_error,
    }
