"""The answer of a search: a weighted mean of its leading bags, under the final stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ...data.dataset import Dataset
from ..final_stage.stage import FinalStage
from ..metrics import observed_r2
from ..settings import blend_margin
from ..threads import ThreadPool
from .bag import Bag
from .fitted import Fit, Prediction

_SMALLEST_WEIGHT = 0.03  # of the largest: a lighter bag is not worth its time in predicting
_BLOCK_ROWS = 1024
# With this many rows, members agree so well that a few predict as well as all of them, and far sooner.
_MANY_ROWS, _ENOUGH_MEMBERS = 50_000, 24


@dataclass(frozen=True)
class Blend:
    kind: ClassVar[str] = "blend"

    bags: list[Bag]
    weights: np.ndarray
    stage: FinalStage

    def predict(self, x: np.ndarray, n_jobs: int | None = -1, reference: int = 0) -> Prediction:
        outcomes, spreads = map(
            np.array, zip(*(bag.mean_and_spread(x, n_jobs, reference) for bag in self.bags), strict=True)
        )
        networks = np.tensordot(self.weights, outcomes, 1)
        outcomes -= networks
        variance = np.tensordot(
            self.weights, np.nan_to_num(spreads) ** 2 + (outcomes - outcomes[..., [reference]]) ** 2, 1
        )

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


def blend_weights(scores: np.ndarray, units: int) -> np.ndarray:
    """Exponential weights, exp(-n (loss / least loss - 1) / 8), from out-of-bag R²: a tempered likelihood."""
    weights = np.exp((scores - scores.max()) / blend_margin(scores.max(), units))
    weights[weights < _SMALLEST_WEIGHT] = 0
    return weights / weights.sum()


def mean_outcomes(dataset: Dataset, oob_outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of (bags, rows, arms). A row that was in every member's bag gets its arm's mean."""
    arm_means = np.bincount(dataset.arm, dataset.y) / np.bincount(dataset.arm)
    totals = np.tensordot(weights, np.isfinite(oob_outcomes), 1)
    return np.where(
        totals > 0, np.tensordot(weights, np.nan_to_num(oob_outcomes), 1) / totals.clip(1e-12), arm_means
    )


def fit_blend(
    dataset: Dataset, fits: Mapping[int, Fit], propensity: np.ndarray, seed: int, n_jobs: int | None
) -> tuple[Fit, dict[int, float]]:
    """The blend of bags that were fitted to `dataset`, and the weights of those that it uses."""
    from ..final_stage.fit import fit_final_stage  # numba is loaded only to train

    all_weights = blend_weights(np.array([fit.oob_score for fit in fits.values()]), dataset.units.max() + 1)
    used = {key: float(weight) for key, weight in zip(fits, all_weights, strict=True) if weight}
    weights = np.array(list(used.values()))
    networks = mean_outcomes(dataset, np.array([fits[key].oob_outcomes for key in used]), weights)
    with ThreadPool(n_jobs) as threads:
        stage, outcomes = fit_final_stage(dataset, networks, propensity, seed, threads)
    bags: list[Any] = [fits[key].model for key in used]
    if len(dataset.y) > _MANY_ROWS:
        bags = [Bag(bag.members.first(_ENOUGH_MEMBERS)) for bag in bags]
    return Fit(Blend(bags, weights, stage), outcomes, observed_r2(dataset, outcomes)), used
