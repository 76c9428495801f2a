"""Drawing a bag's effects towards a constant, where the data do not confirm how much they vary."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from ...data.dataset import Dataset
from ..inference.aipw import design_factor
from ..inference.r_learner import Residuals

NEGLIGIBLE_SPREAD = 0.045  # of the outcome's standard deviation
_DOUBTED, _CONFIRMED = 1.5, 2.5  # standard errors by which the variation stands out from noise
_SMALLEST_RISK = 1e-7


@dataclass(frozen=True)
class Tempering:
    """A blend of the bag's outcomes with those of a constant effect: in log-odds, for a binary outcome."""

    kept: float  # the bag's part in the blend
    constant: float
    treated_share: float  # the mix of the two outcomes that stays as it is

    def apply(self, outcomes: np.ndarray, binary: bool) -> np.ndarray:
        share = self.treated_share
        scores = _scores(outcomes, binary)
        flat = (scores * [1 - share, share]).sum(axis=1, keepdims=True)
        flat = flat + self.constant * np.array([-share, 1 - share])
        return self.kept * outcomes + (1 - self.kept) * (expit(flat) if binary else flat)


def fit_tempering(dataset: Dataset, oob_outcomes: np.ndarray, propensity: np.ndarray) -> Tempering | None:
    """None where the effects' spread is negligible, or the out-of-bag rows confirm it."""
    binary, seen = dataset.schema.binary, np.isfinite(oob_outcomes).all(axis=1)
    outcomes, share = oob_outcomes[seen], float(dataset.treated.mean())
    # Log-odds matter little, and stray far, where a risk is near 0 or 1.
    weights = (outcomes * (1 - outcomes)).mean(axis=1) + _SMALLEST_RISK if binary else None
    constant = float(np.average(np.diff(_scores(outcomes, binary))[:, 0], weights=weights))
    varying = np.diff(outcomes - Tempering(0, constant, share).apply(outcomes, binary))[:, 0]
    negligible = NEGLIGIBLE_SPREAD * dataset.y.std()
    if varying.std() <= negligible:
        return None
    residuals = Residuals.of(dataset.y[seen], dataset.treated[seen], outcomes, propensity[seen])
    claimed = residuals.regressor(varying, np.zeros(len(varying), int))
    residual = (dataset.y - dataset.observed(oob_outcomes))[seen]
    # One noise level for all rows: each row's own would let a single extreme effect discredit the rest.
    error = residual.std() * np.linalg.norm(claimed)
    if dataset.cluster is not None:
        error *= design_factor(claimed * residual, dataset.cluster[seen])
    trust = (claimed @ (claimed + residual) / error - _DOUBTED) / (_CONFIRMED - _DOUBTED)
    kept = float(max(trust, negligible / varying.std()))
    return Tempering(kept, constant, share) if kept < 1 else None


def _scores(outcomes: np.ndarray, binary: bool) -> np.ndarray:
    return logit(outcomes.clip(_SMALLEST_RISK, 1 - _SMALLEST_RISK)) if binary else outcomes
