"""The R-loss and the doubly robust loss: scores for a model's effects that need no ground truth.

With the study's nuisances μ and e, and a model's outcomes f, for each arm a:

    R-loss  = mean of (Y - Σ e_a μ_a - (f_A - Σ e_a f_a))², Robinson's residual: see `r_learner.py`
    DR loss = mean of ((Γ_a - Γ_0) - (f_a - f_0))², with the AIPW scores Γ_a = μ_a + [A = a] (Y - μ_a) / e_a
"""

import numpy as np

from ...data.dataset import Dataset
from ..nuisance.nuisances import Nuisances

_PROPENSITY_FLOOR = 0.04  # of an equal share: keeps one row's inverse weight from deciding the DR loss


def selection_losses(dataset: Dataset, nuisances: Nuisances, oob_outcomes: np.ndarray) -> dict[str, float]:
    """In the outcome's units squared. Lower is better."""
    propensity, seen = nuisances.propensity.scores, np.isfinite(oob_outcomes[:, 0])
    gaps = nuisances.outcomes - oob_outcomes
    r_errors = dataset.y - dataset.observed(oob_outcomes) - (propensity * gaps).sum(axis=1)
    chance = dataset.observed(propensity).clip(_PROPENSITY_FLOOR / dataset.n_arms)
    gaps[np.arange(len(gaps)), dataset.arm] += (dataset.y - dataset.observed(nuisances.outcomes)) / chance
    squares = {"r_loss": r_errors**2, "dr_loss": np.mean((gaps[:, 1:] - gaps[:, :1]) ** 2, axis=1)}
    return {
        name: float(np.average(rows[seen], weights=dataset.weights[seen])) for name, rows in squares.items()
    }
