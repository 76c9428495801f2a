"""Robinson's decomposition, on which the R-learner and its tests rest.

With m(x) = E[Y | x], e(x) = P(T = 1 | x) and the effect τ(x): Y - m(x) = (T - e(x)) τ(x) + noise.
Source: Robinson (1988) and Nie and Wager (2017), as set out under "Orthogonalization" in grf's REFERENCE.md.
"""

from typing import NamedTuple

import numpy as np


class Residuals(NamedTuple):
    treatment: np.ndarray  # T - e(x)
    outcome: np.ndarray  # Y - m(x)

    @classmethod
    def of(
        cls, y: np.ndarray, treated: np.ndarray, outcomes: np.ndarray, propensity: np.ndarray
    ) -> "Residuals":
        """From the two arms' expected `outcomes` and the chance of treatment."""
        control, other = outcomes.T
        return cls(treated - propensity, y - (control + propensity * (other - control)))

    def errors(self, effect: np.ndarray) -> np.ndarray:
        """Their mean square is the R-loss."""
        return self.outcome - self.treatment * effect

    def regressor(self, effect: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """(T - e)(τ - mean τ), with each stratum's mean weighted by (T - e)²."""
        information = self.treatment**2
        means = np.bincount(strata, information * effect) / np.bincount(strata, information)
        return self.treatment * (effect - means[strata])
