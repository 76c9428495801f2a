"""A fitted bag: the mean of its members, with their spread as the uncertainty of an effect."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ..network.members import Members
from ..threads import ThreadPool
from .combine import combine
from .fitted import Prediction
from .tempering import Tempering


@dataclass(frozen=True)
class Bag:
    kind: ClassVar[str] = "bag"

    members: Members
    loose: Members | None = None  # members under `settings.loosened`, which only widen the intervals
    tempering: Tempering | None = None

    def predict(self, x: np.ndarray, n_jobs: int | None = -1, reference: int = 0) -> Prediction:
        members = self.members

        def predict_block(rows: slice) -> Prediction:
            means, variances, _ = combine(members.outcomes(x[rows]), reference=reference)
            free = means
            if self.loose is not None:
                free, loose_variances, _ = combine(self.loose.outcomes(x[rows]), reference=reference)
                variances = np.maximum(variances, loose_variances)
            outcomes = members.in_outcome_units(means)
            if self.tempering is not None:
                outcomes = self.tempering.apply(outcomes, members.network.binary)
            shrinkage = members.in_outcome_units(free) - outcomes
            spread = np.sqrt(variances) * members.scaler.outcome[1]
            return Prediction(outcomes, np.hypot(spread, shrinkage - shrinkage[:, [reference]]))

        with ThreadPool(n_jobs) as threads:
            return Prediction.join(members.map_blocks(predict_block, len(x), threads))

    def describe(self) -> dict[str, Any]:
        return {
            "members": self.members.describe(),
            "loose": self.loose and self.loose.describe(),
            "tempering": self.tempering and asdict(self.tempering),
        }

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self:
        loose = Members.from_description(parts["loose"]) if parts["loose"] else None
        tempering = parts["tempering"] and Tempering(**parts["tempering"])
        return cls(Members.from_description(parts["members"]), loose, tempering)
