"""The answer of a search: a weighted mean of its leading bags, under the final stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ..final_stage.stage import FinalStage
from ..threads import ThreadPool
from .bag import Bag
from .fitted import Prediction

_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Blend:
    kind: ClassVar[str] = "blend"

    bags: list[Bag]
    weights: np.ndarray
    stage: FinalStage

    def predict(self, x: np.ndarray, n_jobs: int | None = -1, reference: int = 0) -> Prediction:
        networks, variance = pool_bags(self.bags, self.weights, x, n_jobs, reference)

        def block(start: int) -> Prediction:
            rows = slice(start, start + _BLOCK_ROWS)
            return Prediction(*self.stage.predict(x[rows], networks[rows], variance[rows], reference))

        with ThreadPool(n_jobs) as threads:
            return Prediction.join(threads.map(block, range(0, max(len(x), 1), _BLOCK_ROWS)))

    def describe(self) -> dict[str, Any]:
        return {
            "bags": [bag.describe() for bag in self.bags],
            "weights": self.weights,
            "stage": self.stage.describe(),
        }

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self:
        bags = [Bag.from_description(bag) for bag in parts["bags"]]
        return cls(bags, parts["weights"], FinalStage.from_description(parts["stage"]))


def pool_bags(
    bags: Sequence[Bag], weights: np.ndarray, x: np.ndarray, n_jobs: int | None, reference: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The bags' mean outcomes, and the variance between all members of the gaps from arm `reference`."""
    outcomes, spreads = map(
        np.array, zip(*(bag.mean_and_spread(x, n_jobs, reference) for bag in bags), strict=True)
    )
    means = np.tensordot(weights, outcomes, 1)
    outcomes -= means
    squares = np.nan_to_num(spreads) ** 2 + (outcomes - outcomes[..., [reference]]) ** 2
    return means, np.tensordot(weights, squares, 1)
