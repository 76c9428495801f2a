"""Growing a bag in batches of members, and scoring it on the rows that each member did not draw."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ...data.dataset import Dataset
from ...data.errors import InputError
from ..metrics import observed_r2
from ..network.members import Members
from ..network.scaling import Thresholds
from ..settings import RACE_STAGES, Settings
from ..threads import Progress, ThreadPool
from ..training.batches import draw_bags
from ..training.problem import Problem
from ..training.run import Run
from .bag import Bag
from .combine import combine
from .fitted import Fit


@dataclass(frozen=True)
class Bagging:
    settings: Settings
    dataset: Dataset
    members: int
    seed: int
    device: str
    n_jobs: int | None
    thresholds: Thresholds = ()
    precision: np.ndarray | float = 1.0

    def grow(
        self,
        on_progress: Callable[[float], None] | None = None,
        on_stage: Callable[[int, Fit], None] | None = None,
        start: Members | None = None,
    ) -> Fit:
        """Train the bag, or what it lacks beyond `start`.

        At each of `RACE_STAGES`, `on_stage` gets the members so far, with the score expected of them all.
        """
        done = len(start) if start else 0
        progress = Progress((self.members - done) * self.settings.steps, on_progress)
        racing = on_stage and self.device == "cpu"  # a GPU trains a hundred members about as fast as eight
        stages = [size for size in RACE_STAGES if racing and done < size < self.members]
        with ThreadPool(self.n_jobs, progress.tick) as threads:
            problem = self._problem()
            parts = [(start, self._bags(range(done)))] if start else []
            for first, last in pairwise([done, *stages, self.members]):
                run = Run(problem, range(first, last), self._bags(range(first, last)), self.device)
                run.advance(self.settings.steps, threads, progress.add)
                parts.append(run.snapshot(threads))
                groups, counts = zip(*parts, strict=True)
                fit, projected = self._score(Members.join(groups), np.concatenate(counts), threads)
                if on_stage and last < self.members:
                    on_stage(last, replace(fit, oob_score=projected))
        return fit

    def snapshots(self, steps: Iterable[int]) -> Iterator[Fit]:
        members = range(self.members)
        run = Run(self._problem(), members, self._bags(members), self.device)
        for stop in steps:
            if not run.step < stop <= self.settings.steps:
                raise InputError(f"Steps must rise from 1 to at most {self.settings.steps}; {stop} does not.")
            with ThreadPool(self.n_jobs) as threads:
                run.advance(stop, threads)
                fit, _ = self._score(*run.snapshot(threads), threads)
            yield fit

    def _problem(self) -> Problem:
        return Problem(self.settings, self.dataset, self.seed, self.thresholds, self.precision)

    def _bags(self, members: range) -> np.ndarray:
        return draw_bags(self.dataset.arm, self.dataset.cluster, self.seed, members)

    def _score(self, members: Members, counts: np.ndarray, threads: ThreadPool) -> tuple[Fit, float]:
        """The bag so far, and the score expected of the whole, whose mean has less of the members' noise."""
        dataset, x = self.dataset, self.dataset.x

        def out_of_bag(rows: slice) -> tuple[np.ndarray, ...]:
            return combine(members.outcomes(x[rows]), counts[:, rows].T == 0)

        blocks = members.map_blocks(out_of_bag, len(x), threads)
        means, variances, votes = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
        outcomes = members.in_outcome_units(means)
        score = observed_r2(dataset, outcomes)
        between = (dataset.observed(variances) * dataset.weights)[votes > 1] * members.scaler.outcome[1] ** 2
        share = float(between.sum() / max(len(between), 1) / dataset.y[votes > 0].var())
        noise = share * (float(np.mean(1 / votes[votes > 0])) - math.e / self.members)
        return Fit(Bag(members), outcomes, score), score + max(noise, 0)
