"""A fitted bag: the mean of its members, with their spread as the uncertainty of an effect."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ..network.members import Members
from ..threads import ThreadPool
from .combine import combine
from .fitted import Prediction


@dataclass(frozen=True)
class Bag:
    kind: ClassVar[str] = "bag"

    members: Members

    def predict(self, x: np.ndarray, n_jobs: int | None = -1, reference: int = 0) -> Prediction:
        prediction, settings = self.mean_and_spread(x, n_jobs, reference), self.members.network.settings
        if settings.head_penalty:  # it makes members agree on an effect that the data leave in doubt
            prediction.effect_sd[:] = np.nan
        return prediction

    def mean_and_spread(self, x: np.ndarray, n_jobs: int | None, reference: int) -> Prediction:
        members = self.members

        def block(rows: slice) -> Prediction:
            means, variances, _ = combine(members.outcomes(x[rows]), reference=reference)
            return Prediction(members.in_outcome_units(means), np.sqrt(variances) * members.scaler.outcome[1])

        with ThreadPool(n_jobs) as threads:
            return Prediction.join(members.map_blocks(block, len(x), threads))

    def describe(self) -> dict[str, Any]:
        return {"members": self.members.describe()}

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self:
        return cls(Members.from_description(parts["members"]))
