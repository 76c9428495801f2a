"""The bag of format 1, which may have been tempered and may have loose members. Nothing trains one now."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from .bag import Bag
from .fitted import Prediction

_SMALLEST_RISK = 1e-7


@dataclass(frozen=True)
class TemperedBag:
    kind: ClassVar[str] = "tempered bag"

    bag: Bag
    loose: Bag | None  # members under weaker penalties, which only widen the intervals
    tempering: dict[str, float] | None  # the arguments of `_tempered`

    def predict(self, x: np.ndarray, n_jobs: int | None = -1, reference: int = 0) -> Prediction:
        outcomes, spread = own = self.bag.mean_and_spread(x, n_jobs, reference)
        free, free_spread = self.loose.mean_and_spread(x, n_jobs, reference) if self.loose else own
        if self.tempering:
            outcomes = self._tempered(outcomes, **self.tempering)
        shrinkage = free - outcomes
        return Prediction(
            outcomes, np.hypot(np.maximum(spread, free_spread), shrinkage - shrinkage[:, [reference]])
        )

    def _tempered(
        self, outcomes: np.ndarray, kept: float, constant: float, treated_share: float
    ) -> np.ndarray:
        """A mixture of `outcomes` with those of a constant effect: in log-odds, for a binary outcome."""
        binary = self.bag.members.network.binary
        scores = logit(outcomes.clip(_SMALLEST_RISK, 1 - _SMALLEST_RISK)) if binary else outcomes
        flat = (scores @ [1 - treated_share, treated_share])[:, None] + constant * (
            np.arange(2) - treated_share
        )
        return kept * outcomes + (1 - kept) * (expit(flat) if binary else flat)

    def describe(self) -> dict[str, Any]:
        return {
            "bag": self.bag.describe(),
            "loose": self.loose and self.loose.describe(),
            "tempering": self.tempering,
        }

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self:
        loose = Bag.from_description(parts["loose"]) if parts["loose"] else None
        return cls(Bag.from_description(parts["bag"]), loose, parts["tempering"])
