"""STARNets boosted by AdaBoost.R2."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ...data.dataset import Dataset
from ..metrics import observed_r2
from ..network.members import Members
from ..threads import Progress, ThreadPool
from ..training.problem import Problem
from ..training.run import Run
from .adaboost import boost, weighted_median
from .fitted import Fit, Prediction


@dataclass(frozen=True)
class Boosted:
    kind: ClassVar[str] = "boosted"

    members: Members
    weights: np.ndarray

    def predict(self, x: np.ndarray, n_jobs: int | None = -1, reference: int = 0) -> Prediction:
        """Boosted members differ by design, so their spread is no measure of uncertainty."""
        with ThreadPool(n_jobs) as threads:
            outcomes = self.medians(x, threads)
        return Prediction(outcomes, np.full(outcomes.shape, np.nan))

    def medians(self, x: np.ndarray, threads: ThreadPool, voting: np.ndarray | None = None) -> np.ndarray:
        """Each outcome's weighted median over the members that `voting` (rows, members) allows."""

        def block(rows: slice) -> np.ndarray:
            weights = self.weights if voting is None else self.weights * voting[rows, None]
            return weighted_median(self.members.outcomes(x[rows]).astype(float), weights)

        return self.members.in_outcome_units(np.concatenate(self.members.map_blocks(block, len(x), threads)))

    def describe(self) -> dict[str, Any]:
        return {"members": self.members.describe(), "weights": self.weights}

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self:
        return cls(Members.from_description(parts["members"]), parts["weights"])


def fit_boosted(
    problem: Problem,
    dataset: Dataset,
    rounds: int,
    device: str,
    n_jobs: int | None,
    on_progress: Callable[[float], None] | None,
) -> Fit:
    progress = Progress(rounds * problem.settings.steps, on_progress)
    with ThreadPool(n_jobs, progress.tick) as threads:

        def fit(number: int, counts: np.ndarray) -> tuple[Members, np.ndarray]:
            run = Run(problem, range(number, number + 1), counts[None], device)
            run.advance(problem.settings.steps, threads, progress.add)
            member, _ = run.snapshot(threads)
            return member, dataset.observed(Boosted(member, np.ones(1)).medians(dataset.x, threads))

        rng = np.random.default_rng(problem.seed)
        members, drawn, weights = zip(*boost(fit, dataset.y, dataset.arm, rounds, rng), strict=True)
        model = Boosted(Members.join(members), np.array(weights))
        outcomes = model.medians(dataset.x, threads, voting=~np.column_stack(drawn))
    return Fit(model, outcomes, observed_r2(dataset, outcomes))
