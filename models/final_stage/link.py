"""The scale on which the final stage adds its terms."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from ...data.dataset import Dataset

_MOSTLY_ZERO = 0.4
_MARGIN = 0.1  # of the mean's distance to each end: how near a network's prediction may come to it


@dataclass(frozen=True)
class Link:
    """Scores are (outcome - centre) / unit or, if `logistic`, the log-odds of outcome / unit."""

    logistic: bool
    centre: float
    unit: float

    @classmethod
    def choose(cls, dataset: Dataset, outcomes: np.ndarray) -> Self:
        """Logistic for a binary outcome, and for one that is mostly zero, as a share of a large value."""
        y = dataset.y
        mean = float(np.average(y, weights=dataset.weights))
        if dataset.schema.binary:
            return cls(True, mean, 1.0)
        if y.min() == 0 and np.mean(y == 0) > _MOSTLY_ZERO:
            return cls(True, mean, float(max(np.quantile(y[y > 0], 0.9), 2 * outcomes.max(), 2 * mean)))
        return cls(False, mean, float(max(np.std(y - dataset.observed(outcomes)), 1e-6 * y.std())))

    def scores(self, outcomes: np.ndarray) -> np.ndarray:
        if not self.logistic:
            return (outcomes - self.centre) / self.unit
        return logit((_MARGIN * self.centre + (1 - _MARGIN) * outcomes.clip(0, self.unit)) / self.unit)

    def outcomes(self, scores: np.ndarray) -> np.ndarray:
        return self.unit * expit(scores) if self.logistic else self.centre + self.unit * scores
